"""Columns of numeric ranges, such as "1 - 10%" and "Over 100"."""

from math import nan

import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.queries import build_queries
from ibl_cli.errors import DataError


@pytest.mark.parametrize(
    "sorted_ranges",
    [
        "0%|1 - 10%|11 - 23%|100%",
        "1|2-10|11\u2013100|Over 100",
        "f 0|f 1 - 49|f 50 - 99|f 100 - 199",
        "Under 18|18 to 24 years|25-64|65+",
        "Less than $5,000|$5,000 - $9,999|$10k-$20k|$100,000 or more",
        "(-inf, -2.5]|(-2.5, 0.0]|(0.0, 10.0]|(10.0, inf]",
        "[0,5)|[5,10)|[10,100)",
        "-10 - -5|-5-0|0|1-5",
        "[0-10)|[10-20)|[90-100)",
        "<1|1|2|10|>10",
    ],
)
def test_disjoint_ranges_are_ordinal(parse_cells, sorted_ranges):
    levels = tuple(sorted_ranges.split("|"))
    column, values = parse_cells([*levels[::-1] * 2, "NA"])
    assert column.column_type == "ordinal"
    assert column.levels == levels
    descending_codes = list(reversed(range(len(levels))))
    assert_array_equal(values, [*descending_codes * 2, nan])


@pytest.mark.parametrize("cells", ["0|0|0|0|1-5|6-9|unknown", "0|0|0|0|1-5|3-9", "1-2 weeks|3-6 days"])
def test_unordered_ranges_are_nominal(parse_cells, cells):
    column, _ = parse_cells(cells.split("|"))
    assert column.column_type == "nominal"


@pytest.mark.parametrize("cells", [[1, 2, 3, "5-6"], [0.5, 0.7, 1.2, "<0.1", "<0.1"], [*range(20), ">20", ">20"]])
def test_range_among_measurements_is_rejected(parse_cells, cells):
    with pytest.raises(DataError, match="is not a number"):
        parse_cells(cells)


def test_unknown_query_range_gets_nearest_level(parse_cells, read_text_table):
    column, _ = parse_cells(["0", "1-10", "11-20", "0"])
    query_table = read_text_table("x,y\n1 - 10,a\n15,a\n21-30,a\nOver 99,a\nnone,a\n")
    assert_array_equal(build_queries(query_table, (column,)).values[:, 0], [1, 2, 2, 2, nan])


def test_range_target_is_nominal(read_text_cases):
    assert read_text_cases("x,y\n2-10,a\n1,a\n11-20,a\n", target="x").target.column_type == "nominal"
