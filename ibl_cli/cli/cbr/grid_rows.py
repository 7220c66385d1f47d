"""The content that the retrieval grid and the adaptation grid share: headings, and the stored values of the cases."""

from rich.text import Text

from ibl_cli.array_types import IntArray
from ibl_cli.cli.cbr.grid_layout import GridRow
from ibl_cli.cli.output.rendering import make_text
from ibl_cli.data.case_cells import build_case_table
from ibl_cli.data.cases import Cases
from ibl_cli.data.strings import normalize_text
from ibl_cli.data.table import Table
from ibl_cli.explanation.common_words import find_common_words
from ibl_cli.number_formatting import abbreviate_vector_text

MATCHING_CELL_STYLE = "dim"
COMMON_WORDS_KEY_SUFFIX = "\0"  # Makes the key of a row of common words differ from every column name.


def render_query_heading(query: Table) -> Text:
    """Return the heading for the one-row table `query`, which gives its row number in the input."""
    return make_text(f"Query {query.get_row_number(0)}", "bold")


def format_case_headers(cases: Cases, case_indices: IntArray) -> list[str]:
    """Return a column header for each of `case_indices`: the ID, with the prefix "case" if it is a number."""
    case_ids = cases.ids.take(case_indices).to_pylist()
    return [f"case {case_id}" if str(case_id).isdecimal() else case_id for case_id in case_ids]


def build_value_rows(cases: Cases, query: Table, case_indices: IntArray) -> dict[str, GridRow]:
    """Return a row for each stored column except the ID, by name, comparing `query` with the cases `case_indices`.

    Values that equal the query's have MATCHING_CELL_STYLE. A text column is followed by a row of the words that each
    case has in common with the query.
    """
    common_words = find_common_words(cases, case_indices, query)
    case_table = build_case_table(cases.take_rows(case_indices))
    rows = {}
    for name, column in zip(case_table.column_names, case_table.text_columns, strict=True):
        if name != cases.id_name:
            query_cell = _get_query_cell(query, name)
            case_cells = [cell.strip() for cell in column.to_pylist()]
            normalized_query_cell = normalize_text(query_cell)
            styles = [
                MATCHING_CELL_STYLE if normalize_text(cell) == normalized_query_cell else "" for cell in case_cells
            ]
            rows[name] = GridRow(
                name,
                abbreviate_vector_text(query_cell),
                list(map(abbreviate_vector_text, case_cells)),
                cell_styles=styles,
            )
        if any(common_words.get(name, ())):
            styles = ["green"] * len(case_indices)
            rows[name + COMMON_WORDS_KEY_SUFFIX] = GridRow("  in common", "", common_words[name], cell_styles=styles)
    return rows


def _get_query_cell(query: Table, column_name: str) -> str:
    """Return the text of the one-row table `query` in `column_name`, or "" if it has no such column."""
    column_index = query.find_column_index(column_name)
    if column_index is None:
        return ""
    return query.text_columns[column_index][0].as_py().strip()
