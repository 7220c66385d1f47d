"""The warnings that prediction and retrieval both give about queries without close neighbors."""

from collections.abc import Iterable

from ibl_cli.data.cases import Cases
from ibl_cli.errors import format_count, format_list
from ibl_cli.runtime.context import emit_warning, format_option


def describe_prior(cases: Cases) -> str:
    """Name the prediction that an empty query gets from `cases`."""
    return "the most frequent class" if cases.classes else "the mean"


def warn_about_empty_queries(query_count: int, fallback: str) -> None:
    """Warn that `query_count` queries, if any, had no usable value. `fallback` names the result that they got."""
    if query_count:
        emit_warning(f"{format_count(query_count, 'query', 'queries')} had no value to compare, and got {fallback}")


def warn_about_unmatched_queries(query_count: int) -> None:
    """Warn that no case passed the filters for `query_count` queries, if any."""
    if query_count:
        emit_warning(f"for {format_count(query_count, 'query', 'queries')}, no case passes {format_option('where')}")


def warn_about_out_of_range_queries(query_count: int, column_indices: Iterable[int], cases: Cases) -> None:
    """Warn that `query_count` queries, if any, lay far outside the range of `cases` in `column_indices`."""
    if query_count:
        column_names = format_list(repr(cases.columns[column_index].name) for column_index in sorted(column_indices))
        count_text = format_count(query_count, "query", "queries")
        emit_warning(f"{count_text} lay far outside the range of the cases, in {column_names}")
