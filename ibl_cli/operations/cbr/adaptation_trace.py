"""The explanation of a proposal: the cases that it comes from, and how each operator adapted their solutions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.output_table import OutputTable, append_columns
from ibl_cli.data.table import Table
from ibl_cli.explanation.common_words import build_common_word_columns
from ibl_cli.methods.cbr.adaptation import AdaptationOperator
from ibl_cli.methods.cbr.reuse import CbrPredictor, ReuseResult
from ibl_cli.number_formatting import format_number


@dataclass(frozen=True, eq=False)
class AdaptationTrace:
    """The n cases that contribute to one query's proposal: the source case, and then the others by descending weight.

    Attributes
    ----------
    case_indices
        (n,) the index of each case in the model.
    similarities
        (n,) the similarity of each case to the query.
    weights
        (n,) the weight of each case in the proposal. They sum to 1.
    operators
        The adaptation operators, in the order in which they are applied.
    solutions_by_step
        (operators + 1, n) the stored solutions, followed by the solutions after each operator.
    skipped_case_indices
        The retrieved cases that got no weight because of a recorded failure.
    """

    case_indices: IntArray
    similarities: FloatArray
    weights: FloatArray
    operators: Sequence[AdaptationOperator]
    solutions_by_step: FloatArray
    skipped_case_indices: IntArray

    @property
    def column_names_by_step(self) -> dict[int, str]:
        """The name of the column that each operator reads, by the operator's index, if it reads just one."""
        return {
            step: operator.cases.columns[operator.column_index].name
            for step, operator in enumerate(self.operators)
            if operator.column_index is not None
        }

    def describe_step(self, step: int) -> str:
        """Describe the operator at index `step` in a few words: by its name, or else by how it uses its column."""
        operator = self.operators[step]
        rule = operator.rule
        if rule.name or operator.column_index is None:
            return operator.name
        if rule.per_unit is not None:
            is_date = operator.cases.columns[operator.column_index].column_type == "date"
            return f"{format_number(rule.per_unit)} {'a day' if is_date else 'each'}"
        if rule.proportional is None:
            return "by category"
        return "in proportion" if rule.proportional == 1 else f"ratio ^ {rule.proportional:g}"


def build_adaptation_traces(
    predictor: CbrPredictor, reuse_result: ReuseResult, similarities: FloatArray
) -> dict[int, AdaptationTrace]:
    """Return the trace of each query in `reuse_result`, by query index.

    `similarities` is (queries, neighbors), like the arrays of `reuse_result`.
    """
    neighbor_lists = reuse_result.retrieved
    stored_solutions = predictor.case_index.targets[neighbor_lists.point_indices]
    adapted_solutions = [solutions for _, _, solutions in predictor.iter_adaptation_steps(reuse_result)]
    solutions_by_step = np.stack([stored_solutions, *adapted_solutions], axis=1)  # (queries, steps, neighbors)

    traces = {}
    for i, ranking in enumerate(predictor.rank_source_cases(reuse_result)):
        # `ranking` and the arrays derived from it hold indices into the query's neighbor list, the source case first.
        case_indices = neighbor_lists.point_indices[i]
        weights = reuse_result.weights[i]
        other_neighbors = ranking[1:][weights[ranking[1:]] > 0]
        other_neighbors = other_neighbors[np.argsort(-weights[other_neighbors], kind="stable")]
        used_neighbors = np.append(ranking[0], other_neighbors)
        is_skipped = reuse_result.is_excluded_by_failure[i] & (weights == 0)
        skipped_neighbors = ranking[is_skipped[ranking]]
        traces[int(neighbor_lists.query_indices[i])] = AdaptationTrace(
            case_indices=case_indices[used_neighbors],
            similarities=similarities[i, used_neighbors],
            weights=weights[used_neighbors],
            operators=predictor.operators,
            solutions_by_step=solutions_by_step[i][:, used_neighbors],
            skipped_case_indices=case_indices[skipped_neighbors],
        )
    return traces


class _TraceRow(NamedTuple):
    """One output row of a trace. A query without a trace has one row with only its `query_index`."""

    query_index: int
    case_row_index: int | None = None
    similarity: float | None = None
    weight: float | None = None
    step_name: str | None = None
    adjustment: float | None = None
    solution: float | None = None


def build_trace_rows(
    cases: Cases, queries: Table, proposal_rows: OutputTable, traces: dict[int, AdaptationTrace]
) -> OutputTable:
    """Repeat each of `proposal_rows`, one for each of `queries`, for every row of its trace, and append the trace."""
    rows: list[_TraceRow] = []
    for query_index in range(len(queries)):
        if query_index in traces:
            rows += _iter_trace_rows(query_index, traces[query_index], is_classification=bool(cases.classes))
        else:
            rows.append(_TraceRow(query_index))

    query_indices = pa.array([row.query_index for row in rows], pa.int64())
    case_indices = pa.array([row.case_row_index for row in rows], pa.int64())
    solutions = pa.array([row.solution for row in rows], pa.float64())
    columns = {
        "query": pa.array(queries.row_numbers).take(query_indices),
        "case": cases.ids.take(case_indices),
        "case_similarity": pa.array([row.similarity for row in rows], pa.float64()),
        "weight": pa.array([row.weight for row in rows], pa.float64()),
        "step": pa.array([row.step_name for row in rows], pa.string()),
        "adjustment": pa.array([row.adjustment for row in rows], pa.float64()),
        "solution": pa.array(cases.classes).take(solutions.cast(pa.int64())) if cases.classes else solutions,
    }
    columns |= build_common_word_columns(
        cases, case_indices.fill_null(-1).to_numpy(), queries, query_indices.to_numpy()
    )
    return append_columns(proposal_rows.take_rows(query_indices), columns)


def _iter_trace_rows(query_index: int, trace: AdaptationTrace, is_classification: bool) -> Iterator[_TraceRow]:
    """For each case of `trace`, yield a row for its stored solution and one for each operator that changed it."""
    for i, case_row_index in enumerate(trace.case_indices.tolist()):
        similarity = trace.similarities[i]
        weight = trace.weights[i]
        solutions = trace.solutions_by_step[:, i].tolist()
        yield _TraceRow(query_index, case_row_index, similarity, weight, "stored", None, solutions[0])
        for operator, (before, after) in zip(trace.operators, pairwise(solutions), strict=True):
            if after != before:
                adjustment = None if is_classification else after - before
                yield _TraceRow(query_index, case_row_index, similarity, weight, operator.name, adjustment, after)
