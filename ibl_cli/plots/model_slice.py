"""A slice of a model's feature space: one or two features vary along axes, and the others are fixed or absent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.columns import format_value
from ibl_cli.data.queries import Queries
from ibl_cli.data.row_order import sample_rows
from ibl_cli.data.table import Table
from ibl_cli.errors import format_list
from ibl_cli.inference.submodels import Submodel, SubmodelCache
from ibl_cli.methods.rbf.centers import compute_fill_values
from ibl_cli.model.model import Model
from ibl_cli.neighbors.query_budget import compute_query_budget
from ibl_cli.plots.axis_selection import (
    check_feature_axis,
    encode_user_values,
    merge_query_values,
    select_axis_columns,
)
from ibl_cli.plots.feature_axis import FeatureAxis
from ibl_cli.plots.style import MAX_SCATTER_POINTS, SAMPLE_SEED

MIN_QUERY_BUDGET = 300  # A plot may predict this many grid points, however expensive they are.


@dataclass(frozen=True, eq=False)
class ModelSlice:
    """The part of a model's feature space that a plot shows.

    Attributes
    ----------
    model
        The model that predicts: the user's, or that of `submodel`.
    feature_axes
        The x axis, and the y axis if there is one.
    fixed_values
        (features,) the values of the features that are not on an axis, with NaN for an absent one.
    submodel
        Set if `model` was fitted without the absent features.
    required_rows
        The cases that are drawn even if the others are sampled.
    """

    model: Model
    feature_axes: tuple[FeatureAxis, ...]
    fixed_values: FloatArray
    submodel: Submodel | None = None
    required_rows: IntArray = field(default_factory=lambda: np.zeros(0, np.intp))

    @cached_property
    def cases(self) -> LabeledCases:
        """The cases of `model`. Raises DataError if they have no target."""
        return self.model.cases.require_labeled()

    @property
    def calibration_model(self) -> Model:
        """The model from which to calibrate a prediction interval."""
        return self.submodel.calibration_model if self.submodel else self.model

    @property
    def axis_column_indices(self) -> list[int]:
        """The index of the feature on each axis."""
        return [axis.column_index for axis in self.feature_axes]

    @cached_property
    def is_off_axis(self) -> BoolArray:
        """(features,) whether each feature is on no axis."""
        return ~np.isin(np.arange(len(self.fixed_values)), self.axis_column_indices)

    @cached_property
    def absent_columns(self) -> BoolArray:
        """(features,) whether each feature is omitted from the queries, as in a partial query."""
        return self.is_off_axis & np.isnan(self.fixed_values)

    @cached_property
    def fixed_columns(self) -> BoolArray:
        """(features,) whether each feature has one of `fixed_values` in every query."""
        return self.is_off_axis & ~self.absent_columns

    @cached_property
    def query_budget(self) -> int:
        """The number of grid points that are affordable to predict. Absent features cause ties, which lower it."""
        return max(compute_query_budget(self.model.case_index, self.absent_columns), MIN_QUERY_BUDGET)

    @cached_property
    def plotted_rows(self) -> IntArray:
        """The ascending indices of the cases to draw: those within the axes' limits, or a sample of them."""
        is_visible = np.ones(len(self.model.cases), bool)
        for axis in self.feature_axes:
            low, high = axis.limits
            is_visible &= (low <= axis.case_values) & (axis.case_values <= high)
        visible_rows = np.flatnonzero(is_visible)
        sampled_rows = visible_rows[sample_rows(len(visible_rows), MAX_SCATTER_POINTS, SAMPLE_SEED)]
        return np.union1d(sampled_rows, np.intersect1d(visible_rows, self.required_rows))

    def make_grid_queries(self, step_count: int) -> Queries:
        """Return a grid of queries with `step_count` steps on each continuous axis. The first axis varies fastest."""
        return self.make_queries(np.meshgrid(*(axis.make_grid(step_count) for axis in self.feature_axes)))

    def make_queries(self, coordinates: Sequence[FloatArray]) -> Queries:
        """Return the queries at `coordinates`, which hold one array for each axis, all of the same size."""
        values = np.tile(self.fixed_values, (coordinates[0].size, 1))
        for axis, axis_values in zip(self.feature_axes, coordinates, strict=True):
            values[:, axis.column_index] = axis_values.ravel()
        return Queries(values, self.absent_columns)

    def format_caption(self) -> str:
        """Return a subtitle that states how many cases are drawn, and which features are fixed or absent."""
        cases = self.model.cases
        sample_text = "" if len(self.plotted_rows) == len(cases) else f"{len(self.plotted_rows):,} of "
        sentences = [f"Dots: {sample_text}{len(cases):,} cases."]

        assignments = []
        for column_index in np.flatnonzero(self.fixed_columns):
            column = cases.columns[column_index]
            assignments.append(f"{column.name} = {format_value(column, self.fixed_values[column_index])}")
        if assignments:
            sentences.append(f"At {format_list(assignments, max_items=6)}.")

        used_names = {cases.columns[column_index].name for column_index in np.flatnonzero(~self.absent_columns)}
        all_columns = self.submodel.parent_cases.columns if self.submodel else cases.columns
        absent_names = [column.name for column in all_columns if column.name not in used_names]
        if absent_names:
            sentences.append(f"Left out: {format_list(absent_names, max_items=4)}.")
        return " ".join(sentences)


def make_model_slice(
    model: Model, axis_names: list[str | None], fixed_table: Table | None, query_table: Table | None = None
) -> ModelSlice:
    """Return the slice of `model` along the features `axis_names`. An axis whose name is None is chosen automatically.

    The one row of `fixed_table`, and the queries in `query_table`, fix other features. The remaining ones are absent,
    as in a partial query. If the model has no submodel for that, and omitting features would change the scale of its
    distances, they are fixed at their mean or mode instead.
    """
    columns = model.cases.columns
    fixed_values = np.full(len(columns), np.nan) if fixed_table is None else encode_user_values(fixed_table, columns)[0]
    query_values = np.empty((0, len(columns))) if query_table is None else encode_user_values(query_table, columns)
    axis_indices = select_axis_columns(model, axis_names, fixed_values, query_values)
    fixed_values = merge_query_values(columns, axis_indices, fixed_values, query_values)
    feature_axes = _make_feature_axes(model.cases, axis_indices, query_values)
    for axis in feature_axes:
        check_feature_axis(axis)

    # All queries of the slice lack the same features, so any one of them determines the submodel.
    model_slice = ModelSlice(model, feature_axes, fixed_values)
    example_query = model_slice.make_grid_queries(1).take_rows(slice(1))
    [(_, submodel)] = SubmodelCache.from_model(model).route_queries(example_query)
    if submodel:
        axis_indices = np.searchsorted(submodel.column_indices, axis_indices).tolist()
        query_values = submodel.project_queries(Queries(query_values, model_slice.absent_columns)).values
        feature_axes = _make_feature_axes(submodel.model.cases, axis_indices, query_values)
        return ModelSlice(submodel.model, feature_axes, submodel.project_queries(example_query).values[0], submodel)
    if model.case_index.distance.supports_missing and model.method.is_lazy:
        return model_slice
    filled_values = np.where(np.isnan(fixed_values), compute_fill_values(model.case_index), fixed_values)
    return ModelSlice(model, feature_axes, filled_values)


def _make_feature_axes(cases: Cases, column_indices: list[int], query_values: FloatArray) -> tuple[FeatureAxis, ...]:
    return tuple(FeatureAxis(j, cases.columns[j], cases.values[:, j], query_values[:, j]) for j in column_indices)
