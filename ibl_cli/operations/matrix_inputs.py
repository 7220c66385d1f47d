"""The inputs of a distance matrix: its options, its cases and queries, and the distance between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pyarrow as pa

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.cases import Cases
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions, split_names
from ibl_cli.data.output_table import OutputTable, list_quantity_names, select_input_columns
from ibl_cli.data.parse.column_parser import resolve_declared_columns
from ibl_cli.data.parse.vectors import is_vector_column
from ibl_cli.data.queries import Queries
from ibl_cli.data.row_order import sort_cases
from ibl_cli.data.rules.id_detection import find_id_columns
from ibl_cli.data.rules.reference_columns import read_reference_columns
from ibl_cli.data.strings import trim_cells
from ibl_cli.data.table import Table
from ibl_cli.data.target_column import parse_target
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.factory import build_distance, check_metric_input
from ibl_cli.errors import DataError, UsageError, format_list, require_integer
from ibl_cli.matrix.pairwise_distances import MatrixAxis, PairwiseDistances, get_similarity_formula
from ibl_cli.operations.query_input import QuerySource, build_validated_queries
from ibl_cli.runtime.context import emit_info, emit_warning, format_option, track_progress
from ibl_cli.settings.grid import OptionGrid, build_single_settings, expand_option_grid
from ibl_cli.settings.model_settings import Settings
lazy from ibl_cli.model.fitting import fit_distance

DEFAULT_COMPARED_METRICS = ["euclidean", "manhattan", "cosine", "gower"]
DEFAULT_METRIC_EXPLANATIONS = {
    "euclidean": "the default for numbers",
    "gower": "the default unless all columns are numeric",
}
CONFLICTING_OPTIONS = {
    "compare": ("squared", "similarity", "nearest", "radius", "order"),
    "nearest": ("order",),
    "radius": ("order",),
    "squared": ("similarity",),
}
MIN_LABEL_DISTINCT_FRACTION = 0.5  # With fewer distinct cells per row, a column of text holds categories, not names.
MAX_LISTED_COLUMNS = 15  # A warning truncates a longer list of the columns that a distance uses.


@dataclass(frozen=True, eq=False)
class MatrixOptions:
    """The options of `distance_matrix`.

    Attributes
    ----------
    option_grid
        The values of each distance option that the user set. Only `compare` accepts several values.
    query_source
        The rows of the matrix, or None to compare the cases with each other.
    partial, squared, similarity, nearest, radius, keep, order, compare, seed
        The options of the same names.
    """

    option_grid: OptionGrid
    query_source: QuerySource | None = None
    partial: bool = False
    squared: bool = False
    similarity: bool = False
    nearest: int | None = None
    radius: float | None = None
    keep: tuple[str, ...] = ()
    order: str = "file"
    compare: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_integer("nearest", self.nearest, 1)
        if self.radius is not None and not (isinstance(self.radius, Real) and self.radius >= 0):
            raise UsageError(f"{format_option('radius')} requires a distance of at least 0, got {self.radius!r}")
        object.__setattr__(self, "keep", split_names(self.keep))
        if self.keep and not self.lists_neighbors:
            raise UsageError(
                f"{format_option('keep')} requires {format_option('nearest')} or {format_option('radius')}"
            )
        if self.order not in ("file", "cluster"):
            raise UsageError(f"{format_option('order')} requires 'file' or 'cluster', got {self.order!r}")
        self._check_conflicts()

    @property
    def lists_neighbors(self) -> bool:
        """Whether the result is a list of pairs instead of a matrix."""
        return self.nearest is not None or self.radius is not None

    def _check_conflicts(self) -> None:
        """Raise UsageError if two mutually exclusive options are set."""
        is_set = {
            "compare": self.compare,
            "nearest": self.nearest is not None,
            "radius": self.radius is not None,
            "squared": self.squared,
            "similarity": self.similarity,
            "order": self.order == "cluster",
        }
        for name, other_names in CONFLICTING_OPTIONS.items():
            for other_name in other_names:
                if is_set[name] and is_set[other_name]:
                    other = format_option("order", "cluster") if other_name == "order" else format_option(other_name)
                    raise UsageError(f"{format_option(name)} cannot be combined with {other}")
        if self.compare and self.query_source:
            raise UsageError(f"{format_option('compare')} cannot be combined with queries")

    def build_settings_grid(self, is_all_numeric: bool) -> list[Settings]:
        """Return the settings of each distance to compare or, without `compare`, those of the single distance.

        `is_all_numeric` states whether every feature is numeric, which determines the default metric.
        """
        option_grid = {"metric": self._get_default_metrics(is_all_numeric)} | self.option_grid
        if self.compare:
            return expand_option_grid(option_grid, self.seed)
        return [build_single_settings(option_grid, self.seed, format_option("compare"))]

    def _get_default_metrics(self, is_all_numeric: bool) -> list[str]:
        if "p" in self.option_grid:
            return ["minkowski"]
        if self.compare:
            return DEFAULT_COMPARED_METRICS
        return ["euclidean" if is_all_numeric else "gower"]


def read_matrix_inputs(
    source: TableSource,
    read_options: ReadOptions,
    roles: ColumnRoles,
    matrix_options: MatrixOptions,
    keep_target: bool = False,
) -> tuple[Cases, list[Settings], OutputTable]:
    """Return the cases of `source`, the settings of each distance of `matrix_options`, and the cases' kept columns.

    The target column is never a feature. The cases have it as their target only if the distance is supervised, if
    metrics are compared, or with `keep_target`, which a plot sets in order to color the rows.
    """
    # The default metrics are unsupervised, so this check does not depend on the column types.
    first_settings = matrix_options.build_settings_grid(is_all_numeric=False)[0]
    supervised_option = _format_supervised_option(matrix_options, first_settings)
    if supervised_option and roles.target is None:
        raise UsageError(f"{supervised_option} requires {format_option('target')}")
    if not supervised_option and roles.target is not None:
        roles = replace(roles, target=None, reserved=(roles.target,))

    with track_progress("Reading"):
        table = read_table(source, read_options)
        kept_indices = list(dict.fromkeys(map(table.require_column_index, matrix_options.keep)))
        roles = _reserve_kept_names(table, roles, kept_indices)
        cases = build_cases(table, roles, keep_unlabeled=not matrix_options.compare)
        if keep_target and roles.reserved:
            cases = _attach_reserved_target(cases, table, roles)
    # The coordinates of a vector have another scale than a price or a year beside it.
    is_all_numeric = {column.column_type for column in cases.columns} in ({"numeric"}, {"vector"})
    settings_grid = matrix_options.build_settings_grid(is_all_numeric)
    for settings in settings_grid:
        check_metric_input(settings.metric, cases.columns, cases.values, table, cases.source_row_indices)
    kept_columns = select_input_columns(table, list_quantity_names(cases), kept_indices)
    return cases, settings_grid, kept_columns.take_rows(cases.source_row_indices)


def _reserve_kept_names(table: Table, roles: ColumnRoles, kept_indices: list[int]) -> ColumnRoles:
    """Return `roles`, with no feature for a kept column that only names the vectors of `table`, as a title does.

    Such a column is text with mostly distinct cells, to which `roles` give no type or role, and which is no ID.
    """
    if roles.columns or not kept_indices:
        return roles
    vector_indices = {index for index in range(len(table.columns)) if is_vector_column(table, index)}
    if not vector_indices - set(map(table.require_column_index, roles.ignore)):
        return roles
    excluded_indices = {*vector_indices, *resolve_declared_columns(table, roles)}
    if roles.id is None:
        excluded_indices.update(find_id_columns(table, kept_indices))
    label_names = []
    for column_index in sorted(set(kept_indices) - excluded_indices):
        [column], values = read_reference_columns(table, [column_index])
        if column.is_categorical and len(np.unique(values)) > MIN_LABEL_DISTINCT_FRACTION * len(table):
            label_names.append(column.name)
    return replace(roles, reserved=(*roles.reserved, *label_names))


def read_matrix_queries(cases: Cases, settings: Settings, matrix_options: MatrixOptions) -> Queries | None:
    """Return the queries of `matrix_options`, encoded like `cases`, or None if there is no source of queries."""
    if not matrix_options.query_source:
        return None
    table = matrix_options.query_source.with_dialect_of(cases).read_table()
    return build_validated_queries(cases, settings.metric, table, matrix_options.partial)


def select_query_columns(queries: Queries, cases: Cases, names: Sequence[str]) -> OutputTable:
    """Return those of the columns `names` that `queries` have, for output."""
    table = queries.require_table()
    column_indices = [index for index in dict.fromkeys(map(table.find_column_index, names)) if index is not None]
    return select_input_columns(table, list_quantity_names(cases), column_indices)


def _format_supervised_option(matrix_options: MatrixOptions, settings: Settings) -> str | None:
    """Format the option that requires a target for an error message, or return None if no option does."""
    if matrix_options.compare:
        return format_option("compare")
    option_name = settings.supervised_distance_option
    return None if option_name is None else format_option(option_name, getattr(settings, option_name))


def _attach_reserved_target(cases: Cases, table: Table, roles: ColumnRoles) -> Cases:
    """Return `cases` with the reserved column as their target, or warn and return them unchanged if it is invalid."""
    column_index = table.require_column_index(roles.reserved[0])
    try:
        declared_column = resolve_declared_columns(table, roles).get(column_index)
        target, targets = parse_target(table, column_index, declared_column, roles.task)
    except DataError as error:
        emit_warning(f"the plot is not colored by target: {error}")
        return cases
    return replace(cases, target=target, targets=targets[cases.source_row_indices])


def build_pairwise_distances(
    cases: Cases, settings: Settings, queries: Queries | None, matrix_options: MatrixOptions
) -> PairwiseDistances:
    """Return the matrix that `matrix_options` request, and emit warnings that name its metric, columns and quantity."""
    pairs = embed_matrix_axes(cases, settings, queries)
    if matrix_options.similarity:
        pairs = replace(pairs, quantity=get_similarity_formula(settings))
    elif matrix_options.squared:
        pairs = replace(pairs, quantity="squared")

    description = f"{settings.metric} distance"
    if "metric" not in matrix_options.option_grid and settings.metric in DEFAULT_METRIC_EXPLANATIONS:
        description += f" ({DEFAULT_METRIC_EXPLANATIONS[settings.metric]})"
    column_indices = cases.sort_by_input_order(set(pairs.distance.column_indices))
    column_names = (cases.columns[column_index].name for column_index in column_indices)
    emit_info(f"{description} over {format_list(column_names, MAX_LISTED_COLUMNS)}")
    vector_names = [column.name for column in cases.columns if column.column_type == "vector"]
    if vector_names and len(vector_names) < len(cases.columns) and "metric" not in matrix_options.option_grid:
        emit_warning(
            f"other columns count beside the vectors; {format_option('columns', vector_names[0])} compares one alone"
        )
    if matrix_options.similarity:
        emit_info(f"similarity is {pairs.quantity}")
    return pairs


def embed_matrix_axes(cases: Cases, settings: Settings, queries: Queries | None = None) -> PairwiseDistances:
    """Build the distance of `settings`, and embed `cases` and any `queries` in it as the axes of a matrix.

    The queries are labeled by the cases' ID column if they have it, and are otherwise numbered from 1.
    """
    distance = _build_matrix_distance(cases, settings)
    case_axis = MatrixAxis(cases.id_name or "id", cases.ids, distance.embed_rows(cases.values))
    if queries is None:
        return PairwiseDistances(distance, case_axis)
    query_table = queries.require_table()
    query_points = distance.embed_rows(queries.values, queries.is_column_absent)
    id_column_index = None if cases.id_name is None else query_table.find_column_index(cases.id_name)
    if id_column_index is None:
        query_axis = MatrixAxis("query", pa.array(np.arange(1, len(queries) + 1)), query_points)
    else:
        query_axis = MatrixAxis(case_axis.id_name, trim_cells(query_table.text_columns[id_column_index]), query_points)
    return PairwiseDistances(distance, case_axis, query_axis)


def _build_matrix_distance(cases: Cases, settings: Settings) -> Distance:
    """Return the distance of `settings`. A supervised one is fitted to only those `cases` that have a target value."""
    if not settings.supervised_distance_option:
        return build_distance(cases, settings)
    labeled_cases = cases.require_labeled()
    has_target = ~np.isnan(labeled_cases.targets)
    if not has_target.any():
        raise DataError(f"the target column {labeled_cases.target.name!r} is empty, so no distance can be learned")
    return fit_distance(sort_cases(labeled_cases.take_rows(has_target)), settings)
