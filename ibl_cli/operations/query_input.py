"""Reading of queries, and their validation against the cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ibl_cli.data.cases import Cases
from ibl_cli.data.column_names import require_name_index
from ibl_cli.data.io.inline_queries import parse_inline_queries
from ibl_cli.data.io.sources import TableSource, iter_query_blocks, read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.queries import Queries, build_queries
from ibl_cli.data.table import Table
from ibl_cli.distance.factory import check_metric_input
from ibl_cli.distance.local_similarity import find_string_compared_columns
from ibl_cli.errors import UsageError, format_list
from ibl_cli.model.model import Model
from ibl_cli.runtime.context import emit_warning, format_option
lazy from ibl_cli.forecasting.parameters import ForecastParameters

QUERY_BLOCK_CELLS = 1_000_000  # Queries are read in blocks of about this many cells, which bounds the memory use.


@dataclass(frozen=True, eq=False)
class QuerySource:
    """The origin of the queries. Exactly one of `source` and `inline_queries` must be given.

    Attributes
    ----------
    source
        A file, a data frame, or a table that the program has built.
    inline_queries
        One text for each query, such as "beds=3,sqft=1500".
    read_options
        How to parse the cells.
    is_inline
        Whether to validate `source` as strictly as `inline_queries`, because the user wrote its values by hand.
    """

    source: TableSource | Table | None
    inline_queries: Sequence[str] | None
    read_options: ReadOptions
    is_inline: bool = False

    def __post_init__(self) -> None:
        has_source = self.source is not None
        if has_source != bool(self.inline_queries):
            return
        alternatives = f"as a file or a table, or with {format_option('query', 'COL=VALUE,...')}"
        if has_source:
            raise UsageError(f"give the queries in just one way: {alternatives}")
        raise UsageError(f"give the queries {alternatives}")

    def with_dialect_of(self, cases: Cases) -> Self:
        """Return a copy that is read in the CSV dialect of `cases`, unless the queries show a different one."""
        return replace(self, read_options=replace(self.read_options, default_dialect=cases.dialect))

    def read_blocks(self, block_cell_count: int = QUERY_BLOCK_CELLS) -> Iterator[Table]:
        """Return the queries as tables of about `block_cell_count` cells. Inline queries form a single table."""
        if self.source is None or isinstance(self.source, Table) or self.is_inline:
            return iter([self.read_table()])
        return iter_query_blocks(self.source, self.read_options, block_cell_count)

    def read_table(self) -> Table:
        """Return all the queries as one table."""
        if self.source is None:
            return parse_inline_queries(self.inline_queries or (), self.read_options)
        if isinstance(self.source, Table):
            return self.source
        table = read_table(self.source, self.read_options, as_queries=True)
        return replace(table, is_inline=self.is_inline)


def build_model_queries(model: Model, table: Table, allow_absent_columns: bool) -> Queries:
    """Return the rows of `table` as validated queries in the feature columns of `model`.

    A model of series needs only the columns of the time and the key, since the others are often unknown in advance.
    """
    if model.forecast and not allow_absent_columns:
        allow_absent_columns = _check_series_columns(model.cases, model.forecast, table)
    return build_validated_queries(
        model.cases,
        model.settings.metric,
        table,
        allow_absent_columns,
        owner_name="the model",
        open_vocabulary_indices=find_string_compared_columns(model.case_index.distance),
    )


def _check_series_columns(cases: Cases, forecast: ForecastParameters, table: Table) -> bool:
    """Return whether `table` has the time and the key of the series. If so, warn about absent covariates in use."""
    layout = forecast.layout
    is_absent = [table.find_column_index(column.name) is None for column in cases.columns]
    if any(is_absent[index] for index in layout.identifying_indices):
        return False
    absent_names = [repr(cases.columns[index].name) for index in layout.covariate_indices if is_absent[index]]
    if absent_names and (forecast.covariate_weight or forecast.ensemble_weight is not None):
        emit_warning(f"{table.source} lacks {format_list(absent_names)}, so the predictions do without")
    return True


def build_validated_queries(
    cases: Cases,
    metric: str,
    table: Table,
    allow_absent_columns: bool,
    owner_name: str = "the distance",
    open_vocabulary_indices: Sequence[int] = (),
) -> Queries:
    """Encode the rows of `table` in the feature columns of `cases`, and check that `metric` accepts the values.

    A file may have extra columns. An inline query may only name columns of `cases`, and the error for any other says
    that `owner_name` lacks it. In the features at `open_vocabulary_indices`, an unseen category causes no warning.
    """
    if table.is_inline:
        valid_names = _list_column_names(cases)
        for column_name in table.column_names:
            require_name_index(column_name, valid_names, owner_name)
    queries = build_queries(
        table, cases.columns, partial=allow_absent_columns, open_vocabulary_indices=open_vocabulary_indices
    )
    check_metric_input(metric, cases.columns, queries.values, table)
    return queries


def _list_column_names(cases: Cases) -> list[str]:
    """Return the distinct names of the features, the target, the ID, the row weights and the stored text columns."""
    names = [column.name for column in cases.columns]
    if cases.target:
        names.append(cases.target.name)
    names += [name for name in (cases.id_name, cases.weights_name) if name]
    if cases.cell_table:
        names += cases.cell_table.column_names
    return list(dict.fromkeys(names))
