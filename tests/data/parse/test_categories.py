"""The levels of categorical columns, and the merging of variant spellings."""

import pytest

from ibl_cli.data.columns import Column

VARIANT_SPELLINGS = ["caf\u00e9", "Caf\u00e9 ", "cafe\u0301", "caf\u00e9", "tea", "Tea"]


@pytest.mark.parametrize(
    ("cells", "expected_levels"),
    [
        (["NA", "ZA", "NA"], ("NA", "ZA")),
        (["None", "Single", "None", ""], ("None", "Single")),
        (["007", "07", "7", "7", "NA"], ("007", "07", "7")),
        (["2", "4", "more"] * 5, ("2", "4", "more")),
    ],
)
def test_words_and_codes_are_nominal(parse_cells, cells, expected_levels):
    column, _ = parse_cells(cells)
    assert column == Column("x", "nominal", expected_levels)


@pytest.mark.parametrize("cells", [VARIANT_SPELLINGS, VARIANT_SPELLINGS[::-1]], ids=["forward", "reversed"])
def test_variants_merge_under_most_frequent_spelling(parse_cells, cells):
    column, _ = parse_cells(cells)
    assert column.levels == ("caf\u00e9", "Tea")


def test_merge_warning_suggests_exact_text(parse_cells, emitted_warnings):
    parse_cells(VARIANT_SPELLINGS)
    assert "--exact-text" in emitted_warnings[0]


def test_exact_text_keeps_variants_distinct(parse_cells):
    column, _ = parse_cells(VARIANT_SPELLINGS, exact_text=True)
    assert len(column.levels) == 5


def test_typography_and_final_period_are_ignored(parse_cells):
    column, _ = parse_cells([">50K", ">50K.", "it's a - b", "it\u2019s a \u2013 b", "."])
    assert column.levels == (".", ">50K", "it's a - b")


def test_numeric_levels_merge_by_value(parse_cells):
    column, _ = parse_cells(["1", "1.0", "1", "2"], declared_type="nominal")
    assert column.levels == ("1", "2")


def test_integers_with_equal_floats_stay_distinct(parse_cells):
    long_integers = ("12345678901234567890", "12345678901234567891")
    column, _ = parse_cells(long_integers, declared_type="nominal")
    assert column.levels == long_integers
