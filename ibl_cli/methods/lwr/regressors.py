"""The input variables of a local regression: the raw values of the columns that the distance uses.

A regressor is a numeric column, or the 0/1 indicator of one category. The terms of a polynomial are the regressors,
followed at degree 2 by the squares and pairwise products of the numeric ones. The intercept is not counted as a term.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.columns import Column, select_frequent_categories
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.distance.vector_metrics import HaversineDistance
from ibl_cli.neighbors.case_index import CaseIndex

MAX_ONE_HOT_LEVELS = 100  # Per column. Less frequent categories have no indicator, and share the intercept.


class IndicatorGroup(NamedTuple):
    """The indicators of one categorical column.

    Attributes
    ----------
    column_index : int
        The column's index in `Cases.columns`.
    term_slice : slice
        The indicators' positions among the terms.
    levels : (indicators,) array
        The category code of each indicator, ascending.
    """

    column_index: int
    term_slice: slice
    levels: FloatArray


@dataclass(frozen=True, eq=False)
class Regressors:
    """The numeric regressors, followed by the indicators. A column that is constant in training has no regressor.

    Attributes
    ----------
    case_index : CaseIndex
        The training cases and their distance.
    numeric_column_indices : (numeric regressors,) array
        The column of each numeric regressor.
    indicator_levels : (indicators, 2) array
        The column index and the category code of each indicator.
    inverse_scales : (regressors,) array
        1 / standard deviation for a numeric regressor, and 1 for an indicator.
    solver_cache : dict
        The `NormalEquationsSolver` of each degree for which one has been built.
    """

    case_index: CaseIndex
    numeric_column_indices: IntArray
    indicator_levels: IntArray
    inverse_scales: FloatArray
    solver_cache: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def from_case_index(cls, case_index: CaseIndex) -> Regressors:
        """Return the regressors for the columns that `case_index.distance` uses."""
        numeric_column_indices = []
        inverse_scales = []
        indicator_levels = []
        for column_index in np.unique(case_index.distance.column_indices):
            column = case_index.cases.columns[column_index]
            values = case_index.cases.values[:, column_index]
            if column.is_categorical:
                indicator_levels += [(column_index, level) for level in _select_indicator_levels(column, values)]
            elif inverse_scale := compute_inverse_scale(values, "standard"):
                numeric_column_indices.append(column_index)
                inverse_scales.append(inverse_scale)
        return cls(
            case_index=case_index,
            numeric_column_indices=np.array(numeric_column_indices, np.intp),
            indicator_levels=np.array(indicator_levels, np.intp).reshape(-1, 2),
            inverse_scales=np.append(inverse_scales, np.ones(len(indicator_levels))),
        )

    def __len__(self) -> int:
        return len(self.inverse_scales)

    @property
    def numeric_count(self) -> int:
        """The number of numeric regressors."""
        return len(self.numeric_column_indices)

    def count_terms(self, degree: int) -> int:
        """Return the number of terms in a polynomial of `degree` 0, 1 or 2."""
        if degree == 0:
            return 0
        if degree == 1:
            return len(self)
        return len(self) + self.numeric_count * (self.numeric_count + 1) // 2

    @cached_property
    def product_indices(self) -> tuple[IntArray, ...]:
        """Two arrays with the indices of the left and the right factor of each quadratic term."""
        return np.triu_indices(self.numeric_count)

    def append_products(self, linear_terms: FloatArray) -> FloatArray:
        """Return (queries, regressors) `linear_terms` with a column appended for each quadratic term."""
        left, right = self.product_indices
        return np.hstack([linear_terms, linear_terms[:, left] * linear_terms[:, right]])

    def list_numeric_terms(self, degree: int) -> list[tuple[int, str]]:
        """Return the index and the name of each term of a polynomial of `degree` that is not an indicator."""
        columns = self.case_index.cases.columns
        names = [columns[column_index].name for column_index in self.numeric_column_indices]
        terms = list(enumerate(names))
        if degree == 2:
            for term_index, (left, right) in enumerate(zip(*self.product_indices, strict=True), len(self)):
                product_name = f"{names[left]}^2" if left == right else f"{names[left]}*{names[right]}"
                terms.append((term_index, product_name))
        return terms

    def list_categorical_terms(self) -> list[tuple[slice, str]]:
        """Return, for each categorical column, the slice of its indicators among the terms, and its name."""
        columns = self.case_index.cases.columns
        return [(group.term_slice, columns[group.column_index].name) for group in self.indicator_groups]

    def encode_queries(self, values: FloatArray) -> FloatArray:
        """Convert (queries, columns) `values` to (regressors, queries); a missing value or unseen category is NaN."""
        columns = self.case_index.cases.columns
        column_indices, levels = self.indicator_levels.T
        codes = values.T[column_indices]
        level_counts = np.array([len(columns[column_index].levels) for column_index in column_indices])
        indicators = np.where(codes < level_counts[:, None], codes == levels[:, None], np.nan)
        return np.concatenate([values.T[self.numeric_column_indices], indicators])

    def fill_design_matrix(self, point_indices: IntArray, out: FloatArray) -> None:
        """Write the regressors of the unique points at (queries, neighbors) `point_indices` into `out`.

        `out` is (regressors, queries, neighbors). A missing category is 0 in all indicators of its column.
        """
        for regressor_index, column_index in enumerate(self.numeric_column_indices):
            self._values_by_column[column_index].take(point_indices, out=out[regressor_index], mode="clip")
        for column_index, term_slice, levels in self.indicator_groups:
            codes = self._values_by_column[column_index].take(point_indices)
            np.equal(codes, levels[:, None, None], out=out[term_slice])

    def wrap_longitudes(self, differences: FloatArray) -> None:
        """Under the haversine distance, wrap the longitudes in (regressors, ...) `differences` to ±180°, in place."""
        distance = self.case_index.distance
        if isinstance(distance, HaversineDistance):
            longitude_index = np.flatnonzero(self.numeric_column_indices == distance.column_indices[1])
            differences[longitude_index] -= 360 * np.round(differences[longitude_index] / 360)

    @cached_property
    def indices_with_missing(self) -> IntArray:
        """The indices of the numeric regressors that are missing in at least one case."""
        return np.flatnonzero([np.isnan(self._values_by_column[index]).any() for index in self.numeric_column_indices])

    @cached_property
    def indicator_groups(self) -> list[IndicatorGroup]:
        """The indicators, grouped by column."""
        column_indices, levels = self.indicator_levels.T
        unique_column_indices, starts, counts = np.unique(column_indices, return_index=True, return_counts=True)
        groups = []
        for column_index, start, stop in zip(unique_column_indices, starts, starts + counts, strict=True):
            term_slice = slice(self.numeric_count + start, self.numeric_count + stop)
            groups.append(IndicatorGroup(column_index, term_slice, levels[start:stop].astype(float)))
        return groups

    @cached_property
    def unique_point_values(self) -> FloatArray:
        """The (unique points, columns) rows of `Cases.values`, one for each unique point."""
        values = self.case_index.cases.values
        unique_points = self.case_index.unique_points
        return values if unique_points is None else values[unique_points.first_case_indices]

    @cached_property
    def _values_by_column(self) -> FloatArray:
        return np.ascontiguousarray(self.unique_point_values.T)


def _select_indicator_levels(column: Column, values: FloatArray) -> list[int]:
    """Return the category codes of `column` that get an indicator, ascending."""
    levels = select_frequent_categories(column, values, MAX_ONE_HOT_LEVELS)
    # With at most two categories and no missing value, one indicator is collinear with the intercept and the other.
    if len(levels) <= 2 and np.isin(values, levels).all():
        levels = levels[1:]
    return sorted(levels)
