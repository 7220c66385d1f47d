"""Parsing a training column as its declared or inferred type, and the errors for invalid cells."""

from math import nan

import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.columns import Column, parse_level_presence
from ibl_cli.errors import DataError, UsageError

SEMICOLON_FILE = {"file_delimiter": ";"}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", " 2.5 ", "-1e3", "+.5", "0"], {}, [1, 2.5, -1000, 0.5, 0]),
        (["1", "", "NA", "?", "null", "NaN", "n/a"], {}, [1, *[nan] * 6]),
        (["$1,234.50", "-$3", "$-4", "($5)", "\u22126"], {}, [1234.5, -3, -4, -5, -6]),
        (["12%", "0.5 %", "0"], {}, [12, 0.5, 0]),
        (["1,234", "12,34,567", "1'000", "1 000"], {}, [1234, 1234567, 1000, 1000]),
        (["1,5", "1,234", "2"], SEMICOLON_FILE, [1.5, 1.234, 2]),
        (["1.234,5 €", "1.234", "1\u00a0000,25"], SEMICOLON_FILE, [1234.5, 1234, 1000.25]),
        (["1.5", "1.234", "1,234"], SEMICOLON_FILE, [1.5, 1.234, 1234]),
        (["1.234", "2.345"], {"file_delimiter": "\t"}, [1.234, 2.345]),
        (["1,5", "1,234"], {"decimal": ","}, [1.5, 1.234]),
        (["1.234", "2"], {"thousands": "."}, [1234, 2]),
        (["1", "-999.0", "Unknown", "-"], {"na": ("-999", "x=unknown", "-", "y=1")}, [1, nan, nan, nan]),
    ],
)
def test_number_formats_are_parsed(parse_cells, cells, options, expected):
    _, values = parse_cells(cells, **options)
    assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("cells", "declared_type", "expected"),
    [
        (["007", "7"], "numeric", [7, 7]),
        (["30", "10"], "ordinal", [30, 10]),
        (["High", "low", "NA"], "ordinal:low,mid,high", [2, 0, nan]),
        (["Y", "no", "P", "0", ""], "asymmetric", [1, 0, 1, 0, nan]),
        (["sick", "well", "Sick", ""], "asymmetric:sick", [1, 0, 1, nan]),
        (["Y", "N"], "asymmetric:P", [1, 0]),
    ],
)
def test_declared_type_determines_values(parse_cells, cells, declared_type, expected):
    _, values = parse_cells(cells, declared_type=declared_type)
    assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([*range(250), "abt 12", *range(250)], {}, "row 251, column 'x': 'abt 12'.*--na.*--type x=nominal"),
        (["1.5", "#DIV/0!", "2.5"], {}, "row 2.*not a number"),
        ([*range(20), *["unknown"] * 50], {}, "'unknown' is not a number"),
        (["kg", "1", "2"], {}, "row 1.*row of units"),
        (["1", "inf"], {}, "row 2.*infinite"),
        (["1", "-1e151"], {}, r"beyond 1e\+150"),
        (["1", "1,5"], {}, "'1,5' is ambiguous; give --decimal"),
        (["1,234", "5"], SEMICOLON_FILE, "--decimal"),
        (["1.234", "5"], SEMICOLON_FILE, "--decimal"),
        (["1.5"], {"decimal": ","}, "--decimal"),
        (["$1", "€2"], {}, "row 2.*one unit"),
        (["50%", "0.5"], {}, "row 2.*one unit"),
        ([f"{index % 20} kg" for index in range(40)], {}, "number with a unit"),
        (["01/02/2024", "03/04/2024"], {}, "row 1.*--date-order"),
        (["13/02/2024", "02/13/2024"], {}, "--date-order"),
        (["2024-01-31", "2024-02-30"], {}, "row 2.*not a date"),
        (["2024-01-31", "soon", "2024-02-01"], {}, "row 2.*'soon' is not a date"),
        (["a", "b", "c"], {"declared_type": "binary"}, "two values"),
        (["low", "top"], {"declared_type": "ordinal:low,high"}, "row 2.*not one of the levels low, high"),
        (["Y", "maybe"], {"declared_type": "asymmetric"}, "row 2.*asymmetric:VALUE"),
        (["sick", "well"], {"declared_type": "asymmetric:sik"}, "did you mean 'sick'"),
    ],
)
def test_invalid_cell_error_names_row_and_remedy(parse_cells, cells, options, message):
    with pytest.raises(DataError, match=message):
        parse_cells(cells, **options)


@pytest.mark.parametrize("declared_type", ["number", "nominal:a", "ordinal:a,a", ""])
def test_invalid_type_declaration_is_usage_error(read_text_cases, declared_type):
    with pytest.raises(UsageError, match="--type"):
        read_text_cases("x,y\n1,2\n", types=(f"x={declared_type}",))


def test_presence_tokens_are_parsed():
    assert_array_equal(parse_level_presence(Column("x", "nominal", ("N", "Positive", "TRUE"))), [0, 1, 1])


def test_other_levels_have_no_presence():
    assert parse_level_presence(Column("x", "nominal", ("F", "M"))) is None
