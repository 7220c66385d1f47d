"""Parsing the data rows of a CSV file, as one table and in blocks."""

import pickle
import signal

import pytest

from ibl_cli.data import column_names
from ibl_cli.data.io import size_limits
from ibl_cli.data.io.csv import line_stream, reader, row_parser
from ibl_cli.data.io.sources import iter_query_blocks
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import DataError


@pytest.fixture
def read_blocks(save_file):
    """Return a function that reads CSV text as a list of query blocks."""

    def read_content(content, block_cell_count=reader.BLOCK_CELL_COUNT):
        return list(iter_query_blocks(save_file(content), ReadOptions(), block_cell_count))

    return read_content


@pytest.fixture
def minimal_head(monkeypatch):
    """Limit the head to MIN_HEAD_LINES lines, so that later lines are parsed in blocks of their own."""
    monkeypatch.setattr(line_stream, "HEAD_CHARACTERS", 1)


def test_cells_are_read_verbatim(read_cells):
    cells = read_cells('a,b\n007," x, ""y""\r\nz"\nNA, 1.50 \n')
    assert cells == {"a": ["007", "NA"], "b": [' x, "y"\r\nz', " 1.50 "]}


def test_space_after_carriage_return_loses_no_row(read_cells):
    assert read_cells("a,b\r1,2\r 3,4\r\r 5,6\r") == {"a": ["1", " 3", " 5"], "b": ["2", "4", "6"]}


def test_trailing_empty_cells_cause_no_warning(read_cells, emitted_warnings):
    read_cells("a,b,c\n1,2,3\n\n4,,\n")
    assert not emitted_warnings


def test_short_row_is_padded_with_warning(read_cells, emitted_warnings):
    assert read_cells("a,b,c\n1,2,3\n4\n") == {"a": ["1", "4"], "b": ["2", ""], "c": ["3", ""]}
    assert "rows such as '4' are short" in emitted_warnings[0]


def test_single_column_keeps_quoted_empty_cell(read_cells):
    assert read_cells('x\n1\n""\n\n2\n') == {"x": ["1", "", "2"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4,5\n", "row 2: 3 cells, but the first line has 2 columns"),
        ("x\n1,5\n2,5\n", "row 1: 2 cells"),
        ("a,b\n" + "1,2\n" * 99 + "1,2,3,4,5\n", "row 100: 5 cells"),
        ('a,b\n1,2\n3,"x\n4,y\n', "row 2: a quote is opened and never closed"),
        ('a,b\n"x",1\n"y,2\n"z",3\n', "row 2, column 'a': a quote is opened and never closed"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_malformed_row_error_names_row_and_cause(read_text_table, text, message):
    with pytest.raises(DataError, match=message):
        read_text_table(text)


@pytest.mark.parametrize(
    ("module", "limit_name", "message"),
    [
        (column_names, "MAX_COLUMNS", "3 columns; the limit is 2"),
        (size_limits, "MAX_CELL_BYTES", "row 1, column 'y': a cell of 3 bytes"),
        (line_stream, "MAX_LINE_CHARACTERS", "a line of over 2 characters"),
    ],
)
def test_exceeded_limit_is_reported(read_text_table, minimal_head, monkeypatch, module, limit_name, message):
    monkeypatch.setattr(module, limit_name, 2)
    with pytest.raises(DataError, match=message):
        read_text_table("x,z,y\n1,2,abc\n")


def test_oversized_column_fails_before_end_of_file(read_text_table, monkeypatch):
    monkeypatch.setattr(reader, "MAX_COLUMN_BYTES", 5000)
    monkeypatch.setattr(row_parser, "MAX_BLOCK_CHARACTERS", 1000)
    with pytest.raises(DataError, match="over 2 GB of text"):
        read_text_table("a,b\n" + f"1,{'x' * 100}\n" * 100 + '2,"never closed\n')


def test_keyboard_interrupt_propagates(read_text_table, monkeypatch):
    monkeypatch.setattr(line_stream.LineStream, "read", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        read_text_table("x,z,y\n1,2,a\n3,4,b\n")


def test_interrupted_pandas_import_is_not_retried(read_text_table, monkeypatch):
    errors = [KeyboardInterrupt(), ImportError("pandas is partially initialized")]

    class InterruptedLazyModule:
        def __getattr__(self, name):
            raise errors.pop(0)

    monkeypatch.setattr(row_parser, "pd", InterruptedLazyModule())
    with pytest.raises(KeyboardInterrupt):
        read_text_table("x, y\n1, 2\n3, 4\n")


@pytest.mark.parametrize("block_cell_count", [1, 9, 1000])
def test_rows_do_not_depend_on_block_size(read_blocks, block_cell_count):
    blocks = read_blocks('a,b\n1,"x\ny"\n,\n 2,z\n3,\n', block_cell_count)
    blocks = [pickle.loads(pickle.dumps(block)) for block in blocks]  # A cluster's workers receive them pickled.
    assert [cell for block in blocks for cell in block.text_columns[0].to_pylist()] == ["1", "", " 2", "3"]
    assert [number for block in blocks for number in block.row_numbers] == [1, 2, 3, 4]


def test_header_without_rows_gives_one_empty_block(read_blocks, get_cells):
    assert [get_cells(block) for block in read_blocks("a,b")] == [{"a": [], "b": []}]


def test_long_row_at_block_start_is_rejected(read_blocks):
    with pytest.raises(DataError, match="row 101: 4 cells"):
        read_blocks("a,b\n" + "1,2\n" * 100 + "1,2,,4\n", block_cell_count=300)


@pytest.mark.parametrize(
    ("irregular_line", "expected_row"),
    [("5\n", ("5", "")), ('"5,\n",6\n', ("5,\n", "6")), ("\n \n5,6,\n", ("5", "6")), ("\ufeff5,6\n", ("\ufeff5", "6"))],
)
def test_fallback_to_pandas_keeps_all_rows(read_blocks, get_cells, minimal_head, irregular_line, expected_row):
    blocks = read_blocks("a,b\n" + '1,"2"\n' * 30 + irregular_line + "3,4\n" * 3, block_cell_count=2)
    rows = [row for block in blocks for row in zip(*get_cells(block).values(), strict=True)]
    assert rows == [("1", "2")] * 30 + [expected_row] + [("3", "4")] * 3


@pytest.mark.parametrize(
    ("malformed_line", "message"), [("1,2,3,4,5\n", "row 31: 5 cells"), ('1,"2\n', "row 31: a quote")]
)
def test_fallback_to_pandas_keeps_row_numbers(read_blocks, minimal_head, malformed_line, message):
    with pytest.raises(DataError, match=message):
        read_blocks("a,b\n" + "1,2\n" * 30 + malformed_line, block_cell_count=2)
