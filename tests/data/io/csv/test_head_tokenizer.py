"""The tokenizer for the head of a CSV file, with the standard `csv` module as its reference."""

import csv
import io
import random

from ibl_cli.data.io.csv.head_tokenizer import tokenize_head
from ibl_cli.data.io.header_detection import make_record


def drop_offsets(records):
    return [(record.cells, record.cell_count) for record in records]


def test_records_match_csv_module():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices('ab,,|"" \n\r', k=rng.randrange(25)))
        delimiter = rng.choice(",| ")
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        expected = [make_record(row, 0, 0) for row in rows if row]
        assert drop_offsets(tokenize_head(text, 0, delimiter)) == drop_offsets(expected), text


def test_long_cell_does_not_change_field_size_limit(read_text_table):
    original_limit = csv.field_size_limit()
    assert len(read_text_table('a,b\n1,"' + "x, " * 100_000 + '"\n')) == 1
    assert csv.field_size_limit() == original_limit
