"""The column that names the rows of a table in the output and in the labels of `match` and `dedupe`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import IntArray
from ibl_cli.data.arrow_conversion import is_opaque_type
from ibl_cli.data.output_table import select_input_columns
from ibl_cli.data.rules.id_detection import ID_NAME_PATTERN, has_unique_values, is_index_name
from ibl_cli.data.strings import flag_full_matches, quote_cell, to_bool_array, trim_cells
from ibl_cli.data.table import Table
from ibl_cli.runtime.context import emit_warning, format_option

MAX_COUNTER_SPAN = 2  # Integer IDs count rows if their range is at most this many times their number.


@dataclass(frozen=True, eq=False)
class NamedRows:
    """A `table`, and the index of the column that names its rows. If that is None, they are named by their numbers."""

    table: Table
    id_index: int | None

    def get_ids(self) -> pa.Array:
        """Return the ID of each row, for output."""
        return (
            pa.array(self.table.row_numbers)
            if self.id_index is None
            else select_input_columns(self.table, column_indices=[self.id_index]).columns[0]
        )

    def get_id_texts(self) -> pa.Array:
        """Return the ID of each row as trimmed text."""
        if self.id_index is None:
            return pa.array(self.table.row_numbers).cast(pa.string())
        return trim_cells(self.table.text_columns[self.id_index])

    def rank_ids(self) -> IntArray:
        """Return the rank of each row's ID from 0, with shorter IDs first so that numbers are in their order."""
        if self.id_index is None:
            return np.arange(len(self.table))
        texts = self.get_id_texts()
        keys = pa.table({"length": pc.binary_length(texts), "text": texts})
        return np.argsort(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy())


def name_rows(tables: Sequence[Table], id_name: str | None) -> list[NamedRows]:
    """Return `tables` with the ID column `id_name`, which may be "LEFT=RIGHT", or else with an inferred one."""
    if id_name is None:
        return [NamedRows(table, _infer_id_index(table)) for table in tables]
    id_names = [id_name] * len(tables)
    if len(tables) == 2 and "=" in id_name and tables[0].find_column_index(id_name) is None:
        id_names = id_name.split("=", 1)
    named_tables = [
        NamedRows(table, table.require_column_index(name)) for table, name in zip(tables, id_names, strict=True)
    ]
    for rows, name in zip(named_tables, id_names, strict=True):
        data_rows = rows.table.find_nonblank_rows()
        texts = rows.get_id_texts().take(data_rows)
        is_missing = to_bool_array(pc.equal(texts, ""))
        is_invalid = is_missing | (pc.index_in(texts, texts).to_numpy() != np.arange(len(texts)))
        if is_invalid.any():
            index = int(is_invalid.argmax())
            problem = "is missing" if is_missing[index] else f"{quote_cell(texts[index].as_py())} is repeated"
            advice = f"without {format_option('id')}, rows are numbered"
            raise rows.table.make_cell_error(int(data_rows[index]), name, f"the ID {problem}; {advice}")
    return named_tables


def _is_id_column(table: Table, column_index: int) -> bool:
    """Return whether a column is named as an ID or a row label is, and has a different value in each row."""
    name = table.column_names[column_index]
    has_id_name = is_index_name(name) or name in table.index_names or ID_NAME_PATTERN.fullmatch(name)
    if not has_id_name or is_opaque_type(table.columns[column_index].type):
        return False
    data_rows = table.take_rows(table.find_nonblank_rows())
    return (
        has_unique_values(data_rows, column_index)
        and not pc.any(pc.equal(data_rows.text_columns[column_index], "")).as_py()
    )


def _infer_id_index(table: Table) -> int | None:
    """Return the index of the column "id", or else of the first column, if it is an ID column. Otherwise None."""
    candidate_indices = [index for index, name in enumerate(table.column_names) if name.casefold() == "id"]
    id_index = next((index for index in [*candidate_indices, 0] if _is_id_column(table, index)), None)
    if candidate_indices and id_index is None:
        name = table.column_names[candidate_indices[0]]
        emit_warning(f"column {name!r} of {table.source} has repeated or missing values, so the rows are numbered")
    return id_index


def is_uninformative_id(tables: Sequence[Table], indices: Sequence[int]) -> bool:
    """Return whether the columns `indices` are IDs of rows, not of entities: counters, or without a common value."""
    if any(is_index_name(table.column_names[index]) for table, index in zip(tables, indices, strict=True)):
        return True
    if not all(map(_is_id_column, tables, indices, strict=True)):
        return tables[0].column_names[indices[0]].casefold() == "id"
    texts = [table.text_columns[index] for table, index in zip(tables, indices, strict=True)]
    if len(tables) == 1 or not pc.any(pc.is_in(*texts)).as_py():
        return True
    return any(map(_is_counter, texts))


def _is_counter(texts: pa.Array) -> bool:
    """Return whether the distinct `texts` end in integers that are nearly consecutive, as 1, 2, 3 or R01, R02 do."""
    if not flag_full_matches(texts, r"\D*\d{1,15}").all():
        return False
    numbers = pc.replace_substring_regex(texts, r"\D", "").cast(pa.int64()).to_numpy()
    return np.ptp(numbers) < MAX_COUNTER_SPAN * len(numbers)
