"""The "stray" findings of `audit`: cells that cannot be parsed, and sentinel values."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.slow

# The row number, the column and the text of each.
INVALID_CELLS = [(4, "price", "#DIV/0!"), (4, "rent", "1e999"), (9, "day", "2024-02-30"), (30, "price", "abt 12")]


def make_table(is_invalid_text_kept):
    """Return a table that has INVALID_CELLS, or missing values in their place."""
    rng = np.random.default_rng(0)
    size = rng.uniform(20, 100, 60)
    columns = {
        "size": size.round(2),
        "price": (size * 500 * rng.normal(1, 0.03, 60)).round(),
        "rent": (size * 10 * rng.normal(1, 0.03, 60)).round(1),
        "day": pd.date_range("2024-01-01", periods=60).astype(str),
    }
    table = pd.DataFrame(columns).astype(object)
    table.loc[40, "size"] *= 10  # Ensures a finding of another type.
    for row_number, column_name, text in INVALID_CELLS:
        table.loc[row_number - 1, column_name] = text if is_invalid_text_kept else None
    return table


@pytest.fixture(scope="module", params=["object", "category"])
def findings(request):
    """The findings of the table with INVALID_CELLS, for each dtype of its column `day`."""
    table = make_table(is_invalid_text_kept=True).astype({"day": request.param})
    return ibl_cli.audit(table, target="price")


@pytest.fixture(scope="module")
def missing_value_findings():
    return ibl_cli.audit(make_table(is_invalid_text_kept=False), target="price")


def test_invalid_values_are_listed_first(findings):
    first_findings = findings[: len(INVALID_CELLS)]
    assert list(first_findings[["row", "column", "value"]].itertuples(index=False, name=None)) == INVALID_CELLS
    assert list(first_findings.finding) == ["stray"] * len(INVALID_CELLS)
    assert first_findings[["expected", "score", "case"]].isna().all(axis=None)


def test_invalid_values_count_as_missing(findings, missing_value_findings):
    columns = ["row", "finding", "score"]
    expected_rows = missing_value_findings[columns].to_numpy().tolist()
    assert expected_rows != []
    assert findings[columns][len(INVALID_CELLS) :].to_numpy().tolist() == expected_rows


def test_invalid_values_in_unused_columns_are_ignored():
    findings = ibl_cli.audit(make_table(is_invalid_text_kept=True), columns="size,rent")
    assert list(findings.value[findings.finding == "stray"]) == ["1e999"]


@pytest.mark.parametrize(
    ("valid_template", "invalid_text", "invalid_count"),
    [("{}", "999999", 15), ("{}", "-999", 15), ("{}.5", "39,1", 1), ("${}", "€37", 1), ("20{}-01-01", "9999-12-31", 9)],
)
def test_sentinels_and_inconsistent_formats_are_listed(ibl, valid_template, invalid_text, invalid_count):
    cells = [invalid_text if i < invalid_count else valid_template.format(10 + i * 7 % 50) for i in range(100)]
    pd.DataFrame({"x": np.arange(100) % 7, "v": cells}).to_csv("t.csv", index=False)
    invalid_cells = [(row["row"], row["value"]) for row in ibl("audit t.csv").rows if row["finding"] == "stray"]
    assert invalid_cells == [(str(i + 1), invalid_text) for i in range(invalid_count)]
