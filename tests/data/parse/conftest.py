"""A fixture that parses a list of cells as a training column."""

import pytest


@pytest.fixture
def parse_cells(read_text_cases):
    """Return a function that reads `cells` as the feature x of a CSV file, and returns its `Column` and values.

    `declared_type` is the value of the option `type` for x. Other keywords are fields of `ReadOptions`.
    """

    def parse_feature(cells, file_delimiter=",", declared_type=None, **options):
        text = f"x{file_delimiter}y\n" + "".join(f'"{cell}"{file_delimiter}a\n' for cell in cells)
        types = (f"x={declared_type}",) if declared_type else ()
        cases = read_text_cases(text, target="y", types=types, **options)
        return cases.columns[0], cases.values[:, 0]

    return parse_feature
