"""Main effects, which are functions of one column, and the bases from which they are fitted.

A basis is a `MainEffect` too: its outputs are the basis functions, so `evaluate_rows` returns the column's block of a
design matrix. `combine_basis_functions` turns bases and fitted coefficients into the effects that a model stores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import select_frequent_categories
from ibl_cli.distance.components import compute_lookup_indices
from ibl_cli.records import stored

PERIODIC_SEGMENT_COUNT = 96  # The number of linear segments that approximate a periodic function.


@stored("Effect", "column_index:column level_count:levels knots coefficients:amounts")
@dataclass(frozen=True, eq=False)
class MainEffect:
    """A vector-valued function of one column: piecewise linear for a number, or a table for a category.

    Attributes
    ----------
    column_index
        The column that the effect reads.
    level_count
        The number of levels of a categorical column; None for a numeric one.
    knots : (knots,)
        For a numeric column, ascending values between which the effect is linear, and beyond which it is constant.
        For a categorical column, the level codes that have their own coefficients.
    coefficients : (knots + 1, outputs)
        The effect at each knot. The last row is for a missing number, or for all other categories.
    """

    column_index: int
    level_count: int | None
    knots: FloatArray
    coefficients: FloatArray

    def evaluate_rows(self, values: FloatArray) -> FloatArray:
        """Return the (rows, outputs) effect for (rows, columns) `values`."""
        if self.level_count is not None:
            return self.coefficients.take(self.find_coefficient_indices(values), axis=0)
        # A position is a fractional index into `coefficients`. `fmin` replaces NaN by the index of the last row.
        positions = np.fmin(np.interp(values[:, self.column_index], *self._knot_positions), len(self.knots))
        segment_indices = positions.astype(np.intp)
        outputs = self._segment_differences.take(segment_indices, axis=0)
        outputs *= (positions - segment_indices)[:, None]
        outputs += self.coefficients.take(segment_indices, axis=0)
        return outputs

    def find_coefficient_indices(self, values: FloatArray) -> IntArray:
        """Return the (rows,) index into `coefficients` for (rows, columns) `values`, by the column's category.

        In a numeric column, the knots are integer codes, and a value must equal one to get its index.
        """
        column_values = values[:, self.column_index]
        default_index = len(self.knots)
        if self.level_count is None:
            indices = np.searchsorted(self.knots, column_values)
            return np.where(self.knots.take(indices, mode="clip") == column_values, indices, default_index)
        index_by_level = np.full(self.level_count + 2, default_index)  # Each level, then unseen, then missing.
        index_by_level[self.knots.astype(np.intp)] = np.arange(len(self.knots))
        return index_by_level[compute_lookup_indices(column_values, self.level_count)]

    @cached_property
    def _knot_positions(self) -> FloatArray:
        """The knots and their indices, as two rows.

        The last knot is repeated, because `np.interp` does not propagate NaN if it has only one point.
        """
        knot_indices = np.arange(len(self.knots))
        return np.stack([self.knots, knot_indices])[:, np.append(knot_indices, -1)]

    @cached_property
    def _segment_differences(self) -> FloatArray:
        """The difference from each row of `coefficients` to the next; 0 for the last."""
        return np.diff(self.coefficients, axis=0, append=self.coefficients[-1:])


def make_categorical_effect(
    sample: Cases, column_index: int, integer_codes: FloatArray | None, max_level_count: int | None = None
) -> MainEffect | None:
    """Return an effect with zero outputs that has a knot for each category of a column of `sample`.

    A categorical column is limited to its `max_level_count` most frequent levels. A numeric column has its
    `integer_codes` as categories; return None if it has none.
    """
    column = sample.columns[column_index]
    if column.is_categorical:
        level_count = len(column.levels)
        codes = compute_lookup_indices(sample.values[:, column_index], level_count)
        knots = select_frequent_categories(column, codes, max_level_count).astype(float)
        return MainEffect(column_index, level_count, knots, np.empty((len(knots) + 1, 0)))
    if integer_codes is None:
        return None
    return MainEffect(column_index, None, integer_codes, np.empty((len(integer_codes) + 1, 0)))


def make_one_hot_basis(effect: MainEffect) -> MainEffect:
    """Return the basis with one indicator for each knot of the categorical `effect`."""
    return replace(effect, coefficients=np.eye(len(effect.knots) + 1, len(effect.knots)))


def make_fourier_basis(column_index: int, phases: FloatArray, order: int) -> MainEffect:
    """Return the basis cos(2 pi j x) / j, sin(2 pi j x) / j for j = 1, ..., `order`, of a phase x in [0, 1].

    Across an interval that contains none of the training `phases`, each function is interpolated linearly, because
    no data would constrain its oscillation there. All functions are 0 for a missing phase.
    """
    knots = np.linspace(0, 1, PERIODIC_SEGMENT_COUNT + 1)
    nearest_knot_indices = np.round(phases[~np.isnan(phases)] * PERIODIC_SEGMENT_COUNT) % PERIODIC_SEGMENT_COUNT
    observed_knots = np.unique(nearest_knot_indices / PERIODIC_SEGMENT_COUNT)
    if not len(observed_knots):
        observed_knots = knots[:-1]
    frequencies = np.arange(1, order + 1)[:, None]
    harmonics = np.exp(2j * np.pi * frequencies * observed_knots) / frequencies
    interpolated = np.column_stack([np.interp(knots, observed_knots, harmonic, period=1) for harmonic in harmonics])
    cosines_and_sines = interpolated.view(float)  # The real and imaginary parts alternate.
    return MainEffect(column_index, None, knots, np.vstack([cosines_and_sines, np.zeros(2 * order)]))


def compute_ramp_basis(values: FloatArray, knots: FloatArray) -> FloatArray:
    """Return the (values, knots - 1) linear spline basis whose function j rises from 0 at knot j to 1 at knot j + 1."""
    return (np.clip(values[:, None], knots[:-1], knots[1:]) - knots[:-1]) / np.diff(knots)


def find_basis_indices(bases: Sequence[MainEffect]) -> IntArray:
    """Return, for each feature of the concatenated `bases`, the index of the basis that it belongs to."""
    return np.repeat(np.arange(len(bases)), [basis.coefficients.shape[1] for basis in bases])


def combine_basis_functions(
    bases: Sequence[MainEffect], feature_means: np.ndarray, coefficients: FloatArray, output_scale: float = 1.0
) -> tuple[MainEffect, ...]:
    """Return one effect per basis, such that their sum is (features - feature_means) @ coefficients * output_scale.

    `features` are the concatenated outputs of the `bases`, and `coefficients` has the shape (features, outputs).
    """
    basis_indices = find_basis_indices(bases)
    effects = []
    for basis_index, basis in enumerate(bases):
        is_in_basis = basis_indices == basis_index
        centered_basis = basis.coefficients - feature_means[is_in_basis]
        effects.append(replace(basis, coefficients=centered_basis @ coefficients[is_in_basis] * output_scale))
    return tuple(effects)
