"""Parse a vector column: Arrow lists of numbers, or texts such as "[0.1, 0.2]", "[0.1 0.2]" and "{0.1,0.2}"."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.arrow_conversion import is_number_list_type, is_string_type, to_text
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.parse.dictionary_column import get_missing_tokens
from ibl_cli.data.strings import flag_full_matches, flag_missing_tokens, quote_cell, to_bool_array, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.data.vector_store import VectorMatrix, VectorStore
from ibl_cli.errors import DataError, format_count
from ibl_cli.runtime.context import format_option
from ibl_cli.runtime.parallel import map_in_parallel, split_range
lazy from ibl_cli.data.io.dataframes import DATAFRAME_SOURCE_NAME
lazy from ibl_cli.data.parse.numeric_ranges import are_disjoint, parse_range

NUMBER_PATTERN = r"(?i:[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)|\.\.\.)"  # NumPy abbreviates with three dots.
NUMBERS_PATTERN = rf"\s*{NUMBER_PATTERN}((\s*,\s*|\s+){NUMBER_PATTERN})+\s*"
# Python writes a space after each comma. Without one, "(1,200)" is a negative number of an account.
TUPLE_PATTERN = rf"\({NUMBER_PATTERN}(,\s+{NUMBER_PATTERN})+\)"
NUMBER_LIST_PATTERN = rf"\s*(\[{NUMBERS_PATTERN}\]|{TUPLE_PATTERN}|\{{{NUMBERS_PATTERN}\}})\s*"
# The replacements that turn Python's `repr` of a vector into a plain list, and the start of a cell that needs them.
REPR_REPLACEMENTS = (
    (r"(?s)^\s*(?:array|tensor)\((\[.*\])[^\[\]]*\)\s*$", r"\1"),
    (r"^\s*\[\s*(\[[^\[\]]*\])\s*\]\s*$", r"\1"),
    (r"np\.\w+\(([^()]*)\)", r"\1"),
    (r"(np\.)?True_?", "1"),
    (r"(np\.)?False_?", "0"),
)
REPR_START_PATTERN = r"^\s*(array|tensor|\[\s*\[|[\[(]\s*(np\.|True|False))"
BRACKETS_AND_SPACES = "[]{}() \t\r\n"
SAMPLE_CELL_COUNT = 50  # The filled cells from which a column of text is inferred to hold vectors.
HEAD_CELL_COUNT = 2_000  # They are sought in these first rows, and only if those are empty, in the others.
MIN_INTEGER_LIST_FRACTION = 0.9  # If fewer lists of integers have the same length, they are sets of codes.
CHUNK_BYTES = 4_000_000  # The text that one thread parses at a time.
MAX_COORDINATE = 1e30  # Fits float32, and leaves the powers of a distance finite.
SHORT_DECIMAL_DIGITS = 6  # A number with so few digits may be exact as written, so it is no evidence of float32.
PRECISION_SAMPLE_SIZE = 256  # Coordinates that are inspected first, since a float64 column fails on them.
PRECISION_CHUNK_ELEMENTS = 250_000


@dataclass(frozen=True, eq=False)
class _NumberLists:
    """The `lengths` of the lists in the rows `row_indices` of a table, and all their `numbers`, concatenated."""

    row_indices: IntArray
    lengths: IntArray
    numbers: np.ndarray


def is_vector_column(table: Table, column_index: int) -> bool:
    """Return whether a column is typed as lists of numbers, or is text that mostly holds such lists of one length.

    Lists of integers of many lengths are sets of codes, and disjoint intervals such as "[0, 10]" are ranges.
    """
    column = table.columns[column_index]
    if _is_typed_vector(column.type):
        return column.null_count < len(column)
    if not is_string_type(column.type):
        return False
    sample = _sample_filled_cells(column[:HEAD_CELL_COUNT]) or _sample_filled_cells(column)
    if not any(cell.lstrip().startswith(("[", "(", "{", "array(", "tensor(")) for cell in sample):
        return False
    texts = _simplify_reprs(to_string_array(sample))
    number_lists = _split_cells(texts.filter(flag_full_matches(texts, NUMBER_LIST_PATTERN))).to_pylist()
    if not number_lists:
        return False
    [(length, list_count)] = Counter(map(len, number_lists)).most_common(1)
    has_fractions = any("." in number for numbers in number_lists for number in numbers)
    if list_count < len(sample) * (0.5 if has_fractions else MIN_INTEGER_LIST_FRACTION):
        return False
    return length > 2 or not _are_repeated_ranges(column)


def _is_typed_vector(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` holds lists of numbers or of booleans."""
    is_list = isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_number_list_type(arrow_type) or (is_list and pa.types.is_boolean(arrow_type.value_type))


def _simplify_reprs(cells: pa.Array) -> pa.Array:
    """Rewrite cells such as "[np.float32(0.1), ...]", "array([0.1, ...])" and "[[0.1 ...]]" as plain lists."""
    if pc.any(pc.match_substring_regex(cells, REPR_START_PATTERN)).as_py():
        for pattern, replacement in REPR_REPLACEMENTS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _are_repeated_ranges(cells: pa.Array) -> bool:
    """Return whether the text `cells` are a few disjoint intervals, some of which occur more than once."""
    texts = cells.unique()
    if len(texts) == len(cells) or len(texts) > SAMPLE_CELL_COUNT:
        return False
    ranges = list(map(parse_range, _sample_filled_cells(texts)))
    return all(ranges) and are_disjoint(list(filter(None, ranges)))


def _sample_filled_cells(cells: pa.Array) -> list[str]:
    """Return the first SAMPLE_CELL_COUNT of the text `cells` that are neither empty nor a token such as NA."""
    head = to_text(cells[:SAMPLE_CELL_COUNT])
    if flag_missing_tokens(head).any():
        head = to_text(cells)
        head = head.filter(~flag_missing_tokens(head))[:SAMPLE_CELL_COUNT]
    return list(head.to_pylist())


def parse_vector_column(table: Table, column_index: int) -> tuple[VectorStore, FloatArray]:
    """Return the store of the vectors in a training column, and each row's code, which is NaN for an empty cell.

    Raise DataError for the first cell that is no list of finite numbers of the most frequent length.
    """
    lists = _read_number_lists(table, column_index)
    if not len(lists.lengths) or not lists.lengths.any():
        raise DataError(f"{table.source}, column {quote_cell(table.column_names[column_index])} has no vector")
    lengths, first_positions, counts = np.unique(lists.lengths, return_index=True, return_counts=True)
    dimension = int(lengths[np.lexsort([first_positions, -counts, lengths == 0])[0]])
    matrix = _build_matrix(table, column_index, lists, dimension, "the other vectors")
    is_text = not _is_typed_vector(table.columns[column_index].type)
    dtype = np.float32 if _is_single_precision(matrix, is_text) else np.float64
    # A table in memory may be a view of an array that the user changes later.
    needs_copy = not is_text and table.source == DATAFRAME_SOURCE_NAME
    store, row_codes = VectorStore.from_matrix(matrix.astype(dtype, copy=needs_copy))
    codes = np.full(len(table), np.nan)
    codes[lists.row_indices] = row_codes
    return store, codes


def encode_vector_column(table: Table, column_index: int, store: VectorStore) -> FloatArray:
    """Return the code in `store` of each vector in a column of queries, or NaN for an empty cell."""
    lists = _read_number_lists(table, column_index)
    codes = np.full(len(table), np.nan)
    codes[lists.row_indices] = store.encode_vectors(
        _build_matrix(table, column_index, lists, store.dimension, "the training vectors")
    )
    return codes


def _read_number_lists(table: Table, column_index: int) -> _NumberLists:
    """Return the lists in the filled cells of a column. Those of a typed column are usually not copied."""
    column = table.columns[column_index]
    if _is_typed_vector(column.type):
        row_indices = np.flatnonzero(to_bool_array(column.is_valid()))
        lengths = pc.list_value_length(column).drop_null().to_numpy()
        numbers = column.flatten()
        if pa.types.is_boolean(numbers.type):
            numbers = numbers.cast(pa.uint8())
        return _NumberLists(row_indices, lengths, numbers.to_numpy(zero_copy_only=False))

    texts = table.text_columns[column_index]
    missing_tokens = to_string_array(get_missing_tokens(table, column_index))

    def parse_chunk(rows: slice) -> _NumberLists:
        cells = pc.utf8_trim_whitespace(texts[rows])
        is_filled = ~flag_missing_tokens(cells) & ~to_bool_array(pc.is_in(cells, missing_tokens))
        row_indices = rows.start + np.flatnonzero(is_filled)
        lists = _split_cells(_simplify_reprs(cells.filter(is_filled)))
        try:
            numbers = lists.flatten().cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            _reject_malformed_cell(table, column_index, row_indices, lists)
        return _NumberLists(row_indices, pc.list_value_length(lists).to_numpy(), numbers)

    chunks = split_range(len(texts), CHUNK_BYTES * len(texts) // max(texts.nbytes, 1)) or [slice(0, 0)]
    parts = list(map_in_parallel(parse_chunk, chunks))
    return _NumberLists(
        np.concatenate([part.row_indices for part in parts]),
        np.concatenate([part.lengths for part in parts]),
        np.concatenate([part.numbers for part in parts]),
    )


def _split_cells(cells: pa.Array) -> pa.Array:
    """Return the texts of the numbers in each of `cells`, which commas separate or, if it has none, whitespace."""
    contents = pc.ascii_trim(cells, BRACKETS_AND_SPACES)
    has_comma = pc.match_substring(contents, ",")
    lists = pc.split_pattern(contents, ",")
    if not to_bool_array(has_comma).all():
        lists = pc.if_else(has_comma, lists, pc.ascii_split_whitespace(contents))
    return pa.ListArray.from_arrays(lists.offsets, pc.ascii_trim_whitespace(lists.values))


def _reject_malformed_cell(table: Table, column_index: int, row_indices: IntArray, lists: pa.Array) -> NoReturn:
    """Raise DataError for the first of the `lists` of texts, from the rows `row_indices`, that has a non-number."""
    for row_index, texts in zip(row_indices.tolist(), lists, strict=True):
        with suppress(pa.ArrowInvalid):
            texts.values.cast(pa.float64())
            continue
        cell = table.text_columns[column_index][row_index].as_py()
        problem = f"{quote_cell(cell)} is not a list of numbers such as [0.1, 0.2]"
        if texts.as_py() == [""]:
            problem = "the vector has 0 numbers; leave the cell empty for a missing vector"
        elif "..." in texts.as_py():
            problem = "the vector was abbreviated with '...' when it was written; write it as a list, or to Parquet"
        raise table.make_cell_error(row_index, table.column_names[column_index], problem)
    raise ValueError("expected a malformed list")


def _build_matrix(table: Table, column_index: int, lists: _NumberLists, dimension: int, reference: str) -> np.ndarray:
    """Return `lists` as the rows of a matrix. Raise DataError unless each has `dimension` finite numbers.

    `reference` names the vectors that have that length.
    """
    name = table.column_names[column_index]
    has_wrong_length: BoolArray = lists.lengths != dimension
    if has_wrong_length.any():
        position = int(has_wrong_length.argmax())
        length_text = format_count(int(lists.lengths[position]), "number")
        problem = f"the vector has {length_text}, but {reference} have {dimension:,}"
        if 2 * has_wrong_length.sum() >= len(has_wrong_length) > 2 and lists.lengths.min() < lists.lengths.max():
            problem += f"; if these lists are not vectors, give {format_option('ignore', to_printable_name(name))}"
        raise table.make_cell_error(int(lists.row_indices[position]), name, problem)

    matrix = lists.numbers.reshape(-1, dimension)
    if not -MAX_COORDINATE <= float(matrix.min(initial=0)) <= float(matrix.max(initial=0)) <= MAX_COORDINATE:
        position, axis = np.argwhere(~(np.abs(matrix, dtype=float) <= MAX_COORDINATE))[0]
        value = float(matrix[position, axis])
        description = "NaN or missing" if np.isnan(value) else f"{value:g}, and the limit is {MAX_COORDINATE:g}"
        problem = f"number {axis + 1:,} of the vector is {description}; correct it, or leave the whole cell empty"
        raise table.make_cell_error(int(lists.row_indices[position]), name, problem)
    return matrix


def _is_single_precision(matrix: np.ndarray, is_text: bool) -> bool:
    """Return whether the numbers in `matrix` are float32 by their type, or evidently were before they were written.

    Then some have many digits, and each is exactly a float32 or, if it `is_text`, the shortest text of one.
    """
    if np.can_cast(matrix.dtype, np.float32):
        return True
    numbers = matrix.ravel()
    sample = numbers[np.flatnonzero(numbers[:PRECISION_CHUNK_ELEMENTS])[:PRECISION_SAMPLE_SIZE]]
    if all(float(f"{number:.{SHORT_DECIMAL_DIGITS}g}") == number for number in sample.tolist()):
        return False

    def is_lossless(chunk: VectorMatrix) -> bool:
        rounded = chunk.astype(np.float32)
        if np.array_equal(rounded, chunk):
            return True
        return is_text and np.array_equal(pa.array(rounded).cast(pa.string()).cast(pa.float64()).to_numpy(), chunk)

    chunks = (numbers[rows] for rows in split_range(len(numbers), PRECISION_CHUNK_ELEMENTS))
    return is_lossless(sample) and all(map_in_parallel(is_lossless, chunks))
