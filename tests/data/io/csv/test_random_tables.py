"""Property tests of reading and writing CSV, on seeded random tables."""

import csv
import io
import random
from contextlib import suppress
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io.csv import line_stream
from ibl_cli.data.io.inline_queries import parse_inline_queries
from ibl_cli.data.io.row_encoder import encode_header, encode_rows
from ibl_cli.data.io.sources import iter_query_blocks
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.queries import build_queries
from ibl_cli.errors import DataError

ROW_COUNT = 12
WORDS = ["NA", "a,b", "c;d", 'say "e"', "two\nlines", "f|g", "é"]
# Characters and tokens that have a meaning to some parser.
FUZZ_TOKENS = [
    *',,,;\t|"\n\n\n\r #=-.%$(\0é\ufeff',
    *("1", "2.5", "007", "1,234", "NA", "inf", "1e999", "x", "y", "Total"),
    *("2024-01-31", "1/2/2024", "31 Feb 24", " 25:61", "0000-00-00", "sep=", "\u0661", "²"),
]
DECLARED_TYPES = ["numeric", "nominal", "binary", "asymmetric", "asymmetric:1", "ordinal:1,x", "date"]


def format_in_random_dialect(rng, days, numbers, words):
    """Return the three columns as CSV text in random formats and order, and the order of its rows."""
    delimiter = rng.choice(",;\t|")
    padding = rng.choice(["", " "])
    separator_table = str.maketrans(".,", rng.choice([".,", ",.", ", "]) if delimiter != "," else ".,")
    number_format = rng.choice(["{:.2f}", "{:,.2f}"])
    unit_format = rng.choice(["{}", "${}", "{} €", "{}%"])
    date_format = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
    date_cells = [(date(1970, 1, 1) + timedelta(day)).strftime(date_format) for day in days]
    number_cells = [unit_format.format(number_format.format(number).translate(separator_table)) for number in numbers]
    columns = [["day", *date_cells], ["number", *number_cells], ["word", *words]]
    row_order = rng.sample(range(ROW_COUNT), ROW_COUNT)
    rng.shuffle(columns)
    header, *rows = zip(*columns, strict=True)

    stream = io.StringIO(newline="")
    line_ending = rng.choice(["\n", "\r\n", "\r"])
    stream.write(rng.choice(["", "\ufeff"]))
    stream.write(rng.choice(["", f"A title{line_ending}{line_ending}", f"sep={delimiter}{line_ending}"]))
    quoting = csv.QUOTE_ALL if line_ending == "\r" else rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(stream, delimiter=delimiter, lineterminator=line_ending, quoting=quoting)
    trailing_cells = rng.choice([[], [""]])
    for row in [header, *(rows[row_index] for row_index in row_order)]:
        writer.writerow([padding + cell + padding for cell in row] + trailing_cells)
        blank_rows = rng.choice([[], [], [[]], [["", "", ""]]])
        writer.writerows(blank_rows)
    return stream.getvalue(), row_order


def generate_fuzz_text(rng, token_limit):
    """Return a concatenation of fewer than `token_limit` random FUZZ_TOKENS."""
    return "".join(rng.choices(FUZZ_TOKENS, k=rng.randrange(token_limit)))


@pytest.mark.parametrize("seed", range(30))
def test_values_do_not_depend_on_dialect(save_file, read_text_table, seed):
    rng = random.Random(seed)
    numbers = [rng.randrange(-(10**8), 10**8) / 100 for _ in range(ROW_COUNT)]
    days = [12, *(rng.randrange(20_000) for _ in range(ROW_COUNT - 1))]  # January 13 determines the date order.
    words = [rng.choice(WORDS) for _ in range(ROW_COUNT)]
    text, row_order = format_in_random_dialect(rng, days, numbers, words)
    levels = sorted(set(words), key=str.upper)
    expected = np.array([days, numbers, [levels.index(word) for word in words]]).T[row_order]

    cases = build_cases(read_text_table(text), ColumnRoles())
    assert [column.column_type for column in cases.columns] == ["date", "numeric", "nominal"]
    assert_array_equal(cases.values, expected)

    blocks = iter_query_blocks(save_file(text), ReadOptions(), block_cell_count=rng.randrange(10, 60))
    query_blocks = [build_queries(block, cases.columns) for block in blocks]
    assert_array_equal(np.vstack([queries.values[~queries.is_blank_row] for queries in query_blocks]), expected)


@pytest.mark.parametrize("seed", range(20))
def test_rows_match_csv_module(save_file, get_cells, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(line_stream, "HEAD_CHARACTERS", rng.choice([20, 65_536]))
    for _ in range(5):
        delimiter = rng.choice(",;\t|")
        line_endings = rng.choice([["\n"], ["\r\n"], ["\r"], ["\r", "\n", "\r\n"]])
        cells = ["", "", "", "1", " 2", "x ", '5" nail', '"p\rq"', '"p\r\nq"', '"\n"', f'"{delimiter}"""', '""']
        lines = [delimiter.join("abc"), delimiter.join("uvw")]
        lines += [delimiter.join(rng.choices(cells, k=3)) for _ in range(rng.randrange(30))]
        text = ""
        for line in lines:
            ending_count = rng.choice([1, 1, 2, 3])
            text += line + "".join(rng.choices(line_endings, k=ending_count))
        expected = [tuple(row) for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if row]

        blocks = list(iter_query_blocks(save_file(text), ReadOptions(delimiter), rng.randrange(1, 200)))
        rows = [row for block in blocks for row in zip(*get_cells(block).values(), strict=True)]
        assert [blocks[0].column_names, *rows] == expected


@pytest.mark.parametrize("seed", range(15))
def test_written_cells_round_trip(read_cells, seed):
    rng = random.Random(seed)

    def generate_cell():
        return "".join(rng.choices(FUZZ_TOKENS, k=3)).lstrip("\ufeff") + "z"

    column_names = ["a", "b", "c"][: rng.randint(1, 3)]
    columns = [[generate_cell() for _ in range(8)] for _ in column_names]
    content = encode_header(column_names) + encode_rows(column_names, list(map(pa.array, columns)), "csv")
    assert list(read_cells(content).values()) == columns


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_fuzzed_input_raises_only_data_error(read_text_table, seed):
    rng = random.Random(seed)
    for _ in range(20):
        row_count = rng.randrange(5)
        rows = "".join(f'"{generate_fuzz_text(rng, 3)}","{generate_fuzz_text(rng, 3)}"\n' for _ in range(row_count))
        texts = [generate_fuzz_text(rng, 30), "x,y\n" + generate_fuzz_text(rng, 30), "x,y\n" + rows, "x,y\n" + rows]
        text = rng.choice(texts)
        declaration = f"x={rng.choice(DECLARED_TYPES)}"
        roles = ColumnRoles(target=rng.choice([None, "y"]), types=rng.choice([(), (declaration,)]))
        with suppress(DataError):
            has_header = rng.random() < 0.9
            missing_tokens = rng.choice([(), (generate_fuzz_text(rng, 3),)])
            table = read_text_table(text, header=has_header, na=missing_tokens)
            columns = build_cases(table, roles).columns
            assert len(build_queries(table, columns)) == len(table)
            build_queries(table.take_rows(slice(0)), columns)
            inline_table = parse_inline_queries([f"x={generate_fuzz_text(rng, 3)}"], ReadOptions())
            build_queries(inline_table, columns, partial=True)
