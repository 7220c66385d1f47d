"""Pairs of rows side by side, for a terminal."""

import numpy as np
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ibl_cli.cli.output.rendering import COLUMN_SPACING, build_rich_table, make_text, measure_columns
from ibl_cli.operations.matching.results import RowPairs, list_fields

# The lines for each kind of pair. At least one pair is shown.
MAX_MATCH_LINES = 30
MAX_DOUBTFUL_LINES = 18
MAX_NAME_WIDTH = 14
MIN_VALUE_WIDTH = 4


def render_matches(pairs: RowPairs, width: int) -> list[RenderableType]:
    """Return the first of the matched `pairs`, and a line that counts the others."""
    if not len(pairs):
        return []
    matches_first = np.argsort(pairs.right_rows < 0, kind="stable")
    shown_pairs = _select_first_pairs(pairs.select(matches_first), MAX_MATCH_LINES)
    renderables: list[RenderableType] = [_build_pair_table(shown_pairs, width)]
    if omitted_count := len(pairs) - len(shown_pairs):
        renderables.append(
            make_text(f"... {omitted_count:,} more; -o FILE or --format csv writes the whole result", "dim")
        )
    return renderables


def render_doubtful_pairs(pairs: RowPairs, width: int) -> list[RenderableType]:
    """Return a heading and the first of the doubtful `pairs`, or nothing if there are none."""
    if not len(pairs):
        return []
    table = _build_pair_table(_select_first_pairs(pairs, MAX_DOUBTFUL_LINES), width)
    return [make_text(""), make_text("Most doubtful", "bold"), table, make_text("")]


def _select_first_pairs(pairs: RowPairs, line_count: int) -> RowPairs:
    return pairs.select(slice(max(line_count // (len(pairs.source.compared_columns) + 1), 1)))


def _build_pair_table(pairs: RowPairs, width: int) -> Table:
    """Return a table with a line for the IDs and the probability of each pair, and one for each compared column."""
    sides = (pairs.source.tables[0], pairs.source.tables[-1])
    id_texts = [side.get_id_texts() for side in sides]
    weight_columns = list(pairs.build_weight_columns().values())
    lines: list[list[Text]] = []
    for pair_index, rows in enumerate(zip(pairs.left_rows.tolist(), pairs.right_rows.tolist(), strict=True)):
        ids = [texts[row].as_py() if row >= 0 else "no match" for texts, row in zip(id_texts, rows, strict=True)]
        probability = f"{pairs.probabilities[pair_index]:.2f}" if rows[1] >= 0 else ""
        lines.append([make_text(text, "bold") for text in ("id", *ids, probability, "")])
        for position, (field_index, name) in enumerate(list_fields(pairs.source)):
            indices = pairs.source.compared_columns[field_index]
            cells = [
                side.table.text_columns[index][row].as_py() if row >= 0 else ""
                for side, index, row in zip(sides, (indices[0], indices[-1]), rows, strict=True)
            ]
            weight = f"{weight_columns[position][pair_index]:+.1f}" if weight_columns and rows[1] >= 0 else ""
            style = "yellow" if all(cells) and cells[0].casefold() != cells[1].casefold() else ""
            if any(cells):
                lines.append(
                    [make_text(f"  {name}", "dim"), *(make_text(cell, style) for cell in cells), Text(), Text(weight)]
                )

    headers = ["", "left", "right", "probability", "bits"][: 5 if weight_columns else 4]
    columns = list(zip(*lines, strict=True))[: len(headers)]
    _truncate_columns(headers, columns, width)
    return build_rich_table(headers, columns, [index > 2 for index in range(len(headers))])


def _truncate_columns(headers: list[str], columns: list[tuple[Text, ...]], width: int) -> None:
    """Shorten the names and the values in the first three `columns`, so that the table fits in `width`."""
    for cell in columns[0]:
        cell.truncate(MAX_NAME_WIDTH, overflow="ellipsis")
    name_width, left_width, right_width, *other_widths = measure_columns(
        headers, ([cell.plain for cell in cells] for cells in columns)
    )
    available_width = width - name_width - sum(other_widths)
    for cells, other_side_width in ((columns[1], right_width), (columns[2], left_width)):
        max_width = max(available_width // 2, available_width - other_side_width) - COLUMN_SPACING
        for cell in cells:
            cell.truncate(max(max_width, MIN_VALUE_WIDTH), overflow="ellipsis")
