"""Counts over the queries of a prediction run, and the warnings about them."""

from dataclasses import dataclass

from ibl_cli.data.cases import Cases
from ibl_cli.operations.prediction.query_scoring import QueryScore
from ibl_cli.operations.query_warnings import (
    describe_prior,
    warn_about_empty_queries,
    warn_about_out_of_range_queries,
    warn_about_unmatched_queries,
)


@dataclass(frozen=True, eq=False)
class RunStatistics:
    """Counts over one block of queries. Adding the statistics of all blocks gives those of the run.

    Attributes
    ----------
    query_count
        The number of queries, including blank rows.
    empty_count
        The queries without a value in any column that the distance uses.
    unmatched_count
        The queries for which no case passes the filters.
    out_of_range_count
        The queries with a value far outside the range of the cases.
    out_of_range_column_indices
        The features in which those values occur.
    score
        None if the queries lack the target column, or if any block has an invalid target or row weight.
    """

    query_count: int = 0
    empty_count: int = 0
    unmatched_count: int = 0
    out_of_range_count: int = 0
    out_of_range_column_indices: frozenset[int] = frozenset()
    score: QueryScore | None = None

    def __add__(self, other: RunStatistics) -> RunStatistics:
        if not self.query_count:  # The initial value has no score, which must not discard that of `other`.
            return other
        return RunStatistics(
            query_count=self.query_count + other.query_count,
            empty_count=self.empty_count + other.empty_count,
            unmatched_count=self.unmatched_count + other.unmatched_count,
            out_of_range_count=self.out_of_range_count + other.out_of_range_count,
            out_of_range_column_indices=self.out_of_range_column_indices | other.out_of_range_column_indices,
            score=self.score + other.score if self.score and other.score else None,
        )


def emit_run_warnings(statistics: RunStatistics, cases: Cases) -> None:
    """Warn about the queries that were empty, matched no case, or lay far outside the range of `cases`."""
    warn_about_empty_queries(statistics.empty_count, describe_prior(cases))
    warn_about_unmatched_queries(statistics.unmatched_count)
    warn_about_out_of_range_queries(statistics.out_of_range_count, statistics.out_of_range_column_indices, cases)
