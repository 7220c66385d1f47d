"""The text table of the contributions that add up to one prediction: a row per case or additive step, and a total."""

import numpy as np
from rich.table import Table

from ibl_cli.array_types import FloatArray
from ibl_cli.cli.output.rendering import build_rich_table, make_text, measure_columns, truncate_text
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.explanation.contributions import ContributionTable, build_contribution_columns, rank_column_distances
from ibl_cli.number_formatting import format_number_column

# On a terminal, in characters. The limits are empirical, for a width of 80.
MAX_HEADER_WIDTH = 14
MAX_CELL_WIDTH = 26
MIN_DIFFERENCES_WIDTH = 12  # With less width left, the "differs in" column is omitted.


def render_contribution_table(
    contributions: ContributionTable,
    cases: LabeledCases,
    predicted_label: str,
    max_steps: int,
    width: int | None,
    precision: int | None,
) -> Table:
    """Return the `contributions` to one query's prediction as a table that fits in `width`.

    In classification, they add up to the probability of `predicted_label`. The steps beyond the largest `max_steps`
    share one row.
    """
    contributions = _merge_small_steps(contributions, max_steps)
    columns = _format_columns(contributions, cases, precision)
    contribution_header = f"for {predicted_label}" if cases.classes else "adds"
    headers = [cases.id_name or "case", "distance", "weight", cases.target.name, contribution_header]
    is_right_aligned = [False, True, True, not cases.classes, True]

    remaining_width = None
    if width:
        headers = [truncate_text(header, MAX_HEADER_WIDTH) for header in headers]
        columns = [[truncate_text(cell, MAX_CELL_WIDTH) for cell in cells] for cells in columns]
        remaining_width = width - sum(measure_columns(headers, columns))
    if remaining_width is None or remaining_width >= MIN_DIFFERENCES_WIDTH:
        differences = [
            _format_column_distances(column_distances, cases, remaining_width, precision)
            for column_distances in contributions.column_distances
        ]
        headers.append("differs in")
        columns.append([*differences, ""])
        is_right_aligned.append(False)

    styled_columns = [[*map(make_text, cells), make_text(total_cell, "bold")] for *cells, total_cell in columns]
    return build_rich_table(headers, styled_columns, is_right_aligned)


def _merge_small_steps(contributions: ContributionTable, max_steps: int) -> ContributionTable:
    """Return `contributions` with the steps beyond the `max_steps` largest summed into one last row.

    The first step is always kept and not counted, because it may be the sum of the unlisted cases.
    """
    addends = contributions.weights * contributions.amounts
    step_rows = np.flatnonzero(contributions.case_indices < 0)[1:]
    size_order = np.argsort(-np.abs(addends[step_rows]), kind="stable")
    merged_rows = step_rows[size_order[max_steps:]]
    if len(merged_rows) < 2:
        return contributions
    kept_rows = np.delete(np.arange(len(addends)), merged_rows)
    # `take_rows` copies, so one of the merged rows can be overwritten with their sum.
    shortened = contributions.take_rows(np.append(kept_rows, merged_rows[0]))
    shortened.step_names[-1] = f"{len(merged_rows):,} other steps"
    shortened.weights[-1] = 1
    shortened.amounts[-1] = addends[merged_rows].sum()
    shortened.distances[-1] = np.nan
    return shortened


def _format_columns(contributions: ContributionTable, cases: Cases, precision: int | None) -> list[list[str]]:
    """Return the cells of the columns label, distance, weight, target and contribution. The last row is the total."""
    output_columns = build_contribution_columns(contributions, cases)
    case_ids = output_columns["case"].to_pylist()
    labels = [step_name or str(case_id) for step_name, case_id in zip(contributions.step_names, case_ids, strict=True)]
    distance_cells = format_number_column(contributions.distances.tolist(), precision, digits=3)

    # A step of weight 1 shows only its contribution, which equals its amount.
    is_unweighted_step = (contributions.case_indices < 0) & (contributions.weights == 1)
    weights = np.where(is_unweighted_step, np.nan, contributions.weights)
    amounts = np.where(is_unweighted_step, np.nan, contributions.amounts)
    weight_cells = format_number_column(weights.tolist(), precision, digits=2)
    target_cells = format_number_column(amounts.tolist(), precision)
    if cases.classes:
        class_labels = output_columns["target"].to_pylist()  # None on the row of a step.
        target_cells = [label or amount for label, amount in zip(class_labels, target_cells, strict=True)]

    addends = output_columns["contribution"]
    return [
        [*labels, "total"],
        [*distance_cells, ""],
        [*weight_cells, ""],
        [*target_cells, ""],
        format_number_column([*addends, addends.sum()], precision, digits=3),
    ]


def _format_column_distances(
    column_distances: FloatArray, cases: Cases, max_length: int | None, precision: int | None
) -> str:
    """List the positive `column_distances` of one case by column name, largest first, in `max_length` characters."""
    format_spec = ".2g" if precision is None else f".{precision}f"
    entries = []
    for column_index in rank_column_distances(column_distances):
        if column_distances[column_index] > 0:
            rounded_distance = float(format(column_distances[column_index], format_spec))
            entries.append(f"{cases.columns[column_index].name} {rounded_distance:g}")
    if not entries or max_length is None:
        return ", ".join(entries)
    for entry_count in range(len(entries), 0, -1):
        text = ", ".join(entries[:entry_count])
        if entry_count < len(entries):
            text += ", …"
        if len(text) <= max_length:
            return text
    return truncate_text(entries[0], max_length)
