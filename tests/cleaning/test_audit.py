"""`audit`: erroneous cells and labels, duplicates and outliers. Findings number the rows from 1."""

import io

import numpy as np
import pandas as pd
import pytest

import ibl_cli


def make_houses():
    """Return a table without errors, in which every column is predictable from the others."""
    rng = np.random.default_rng(0)
    size = rng.uniform(20, 100, 300)
    age = rng.uniform(1, 50, 300)
    return pd.DataFrame(
        {
            "size": size.round(2),
            "age": age.round(2),
            "price": ((size * 500 - age * 100) * rng.normal(1, 0.03, 300)).round(),
            "rent": (size * 10 * rng.normal(1, 0.03, 300)).round(1),
            "state": np.where(age > 25, "old", "new"),
            "kind": np.where(size > 60, "big", "small"),
        }
    )


def select_findings(findings, finding_type):
    return findings[findings.finding == finding_type]


@pytest.fixture
def houses():
    return make_houses()


@pytest.fixture(scope="module")
def corrupted_houses():
    """The houses with two shifted decimal points, a wrong category, and a wrong label in `kind`."""
    table = make_houses()
    table.loc[table.age.idxmax(), "state"] = "new"
    table.loc[table["size"].idxmax(), "kind"] = "small"
    table.loc[10, "price"] *= 10
    table.loc[20, "size"] /= 10
    return table


@pytest.fixture(scope="module")
def corruption_findings(corrupted_houses):
    return ibl_cli.audit(corrupted_houses, target="kind")


@pytest.mark.slow
def test_findings_have_the_documented_columns(corruption_findings):
    assert list(corruption_findings) == ["row", "finding", "column", "value", "expected", "score", "case"]


@pytest.mark.slow
def test_findings_are_sorted_by_score(corruption_findings):
    for _, group in corruption_findings.groupby("finding"):
        assert group.score.is_monotonic_decreasing


@pytest.mark.slow
def test_corrupted_cells_rank_first(houses, corruption_findings):
    cells = select_findings(corruption_findings, "cell")[:3].set_index("column")
    assert cells.row.to_dict() == {"price": 11, "size": 21, "state": houses.age.idxmax() + 1}


@pytest.mark.slow
def test_any_power_of_ten_is_found_in_a_skewed_column():
    rng = np.random.default_rng(0)
    visits = rng.uniform(1, 9, 300).round(2)
    table = pd.DataFrame({"visits": visits, "income": (visits * 10_000 * rng.lognormal(0, 0.3, 300)).round()})
    table.loc[:5, "income"] /= [1e2, 1e3, 1e3, 1e3, 1e4, 1e6]
    assert set(select_findings(ibl_cli.audit(table), "cell").row) >= {1, 2, 3, 4, 5, 6}


@pytest.mark.slow
def test_cell_finding_suggests_the_original_value(houses, corruption_findings):
    cell = select_findings(corruption_findings, "cell")[:3].set_index("column").loc["price"]
    assert float(cell.expected) == pytest.approx(houses.price[10], rel=0.1)
    assert houses.price[cell.case - 1] == pytest.approx(houses.price[10], rel=0.2)


@pytest.mark.slow
def test_corrupted_label_ranks_first(houses, corruption_findings):
    label = select_findings(corruption_findings, "label").iloc[0]
    assert (label.row, label.value, label.expected) == (houses["size"].idxmax() + 1, "small", "big")
    assert houses.kind[label.case - 1] == "big"


@pytest.mark.slow
def test_scores_are_independent_of_order_and_threads(corrupted_houses, corruption_findings):
    reversed_findings = ibl_cli.audit(corrupted_houses.iloc[::-1, ::-1], target="kind", jobs=1)
    scores = sorted(zip(301 - reversed_findings.row, reversed_findings.score, strict=True))
    assert scores == sorted(zip(corruption_findings.row, corruption_findings.score, strict=True))


@pytest.mark.slow
def test_errors_are_found_in_independent_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"children": rng.poisson(1.0, 400) * 1.0, "age": rng.integers(18, 65, 400) * 1.0})
    table.loc[[3, 4], "children"] = [0.1, 30]
    table.loc[[5, 6, 7, 8], "age"] = [6, 8888, 8888, 8888]
    cells = select_findings(ibl_cli.audit(table), "cell")
    assert sorted(cells.row[:6]) == [4, 5, 6, 7, 8, 9]
    assert len(cells) < 9
    assert (cells.expected.astype(float) % 1 == 0).all()


def test_count_of_ten_is_not_a_decimal_shift():
    table = pd.DataFrame({"calls": np.random.default_rng(0).poisson(4.5, 1500)})
    assert 10 not in set(select_findings(ibl_cli.audit(table), "cell").value.astype(int))


def test_decimal_shift_is_found_in_a_single_column(ibl, write_csv):
    cells = [str(50 + i * 7 % 11 + i / 100) for i in range(40)]
    path = write_csv("t.csv", " ".join(["a", *cells, "550"]))
    assert ibl("audit", path).get_column("value")[0] == "550"


@pytest.mark.slow
def test_missing_value_does_not_make_its_row_suspect(houses):
    table = houses[["size", "rent"]].copy()
    incomplete_rows = table["size"].nsmallest(3).index
    table.loc[incomplete_rows, "size"] = np.nan
    assert set(ibl_cli.audit(table).row - 1).isdisjoint(incomplete_rows)


@pytest.mark.slow
def test_unusual_combination_is_an_outlier(houses):
    houses.loc[50] = [25.0, 45.0, 40_000, 600.0, "new", "big"]
    assert select_findings(ibl_cli.audit(houses), "outlier").row.iloc[0] == 51


@pytest.fixture(scope="module")
def customer_findings():
    """The findings of a table in which row 201 is row 6 with typing errors, and row 10 has a misspelled city."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(60)])
    names = [" ".join(rng.choice(words, 3)) for _ in range(200)]
    streets = [" ".join(rng.choice(words, 3)) for _ in range(200)]
    table = pd.DataFrame({"name": names, "street": streets, "city": rng.choice(["Lisbon", "Oslo", "Quito"], 200)})
    table.loc[200] = [names[5][:-1], streets[5][1:], table.city[5]]
    table.loc[9, "city"] = "Quitto"
    return ibl_cli.audit(table)


@pytest.mark.slow
def test_misspelled_category_expects_the_common_spelling(customer_findings):
    cells = select_findings(customer_findings, "cell")
    assert cells[["value", "expected"]].to_numpy().tolist() == [["Quitto", "Quito"]]


@pytest.mark.slow
def test_row_with_typing_errors_is_a_duplicate(customer_findings):
    duplicates = select_findings(customer_findings, "duplicate")
    assert duplicates[["row", "case"]].to_numpy().tolist() == [[201, 6]]


@pytest.mark.slow
def test_each_duplicate_pair_is_reported_once(houses):
    exact_copy = houses.loc[[5]]
    rounded_copy = houses.loc[[6]].round(0)
    misspelled_copy = houses.loc[[7]].assign(kind=houses.kind[7] + "x")
    table = pd.concat([houses, exact_copy, rounded_copy, misspelled_copy], ignore_index=True)
    duplicates = select_findings(ibl_cli.audit(table), "duplicate")
    assert sorted(zip(duplicates.row, duplicates.case, strict=True)) == [(301, 6), (302, 7), (303, 8)]
    assert duplicates.set_index("row").column[303] == "kind"


@pytest.mark.slow
def test_round_numbers_in_a_dense_table_are_not_duplicates():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": rng.integers(0, 22, 500), "weight": rng.integers(40, 300, 500)}).drop_duplicates()
    assert len(select_findings(ibl_cli.audit(table), "duplicate")) < 5


@pytest.fixture
def random_votes():
    return pd.DataFrame(np.random.default_rng(0).choice(["y", "n"], (200, 4))).add_prefix("v")


@pytest.mark.slow
def test_rows_equal_by_chance_are_not_reported(random_votes):
    assert ibl_cli.audit(random_votes).empty


@pytest.mark.slow
def test_rows_similar_by_chance_are_not_duplicates(random_votes):
    table = random_votes.assign(day=pd.date_range("2024-01-01", periods=200))
    assert select_findings(ibl_cli.audit(table), "duplicate").empty


@pytest.mark.slow
def test_clean_table_has_few_findings(ibl, houses):
    table = houses.assign(id=[f"h{i}" for i in range(300)], day=pd.date_range("2024-01-01", periods=300), same=1)
    table.mask(np.eye(300, 9, dtype=bool) & (table.columns != "id")).to_csv("t.csv", index=False)
    result = ibl("audit t.csv --target price")
    assert len(result.rows) <= 9
    assert "0 duplicates" in result.stderr


@pytest.mark.slow
def test_command_and_function_report_the_same_rows(ibl, corrupted_houses):
    table = corrupted_houses.loc[:59, ["size", "price"]].assign(id=[f"h{i}" for i in range(60)])
    table.to_csv("t.csv", index=False)
    command_findings = pd.read_csv(io.StringIO(ibl("audit t.csv --target price").stdout))
    assert len(command_findings) > 0
    assert list(command_findings.row) == list(ibl_cli.audit("t.csv", target="price").row)


@pytest.fixture
def duplicates_path(ibl, houses):
    """The name of a file with 8 exact duplicates."""
    pd.concat([houses[:60], houses[:8]])[["size", "age", "price"]].to_csv("t.csv", index=False)
    return "t.csv"


@pytest.mark.slow
def test_pipe_receives_all_findings(ibl, duplicates_path):
    assert ibl("audit", duplicates_path).get_column("finding").count("duplicate") == 8


@pytest.mark.slow
def test_terminal_shows_five_findings_per_type(ibl, duplicates_path, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    result = ibl("audit", duplicates_path)
    assert result.stdout.count("duplicate") == 5
    assert "8 duplicates" in result.stderr


@pytest.mark.slow
def test_duplicate_is_found_in_three_rows(ibl, write_csv):
    assert ibl("audit", write_csv("t.csv", "a,b 1.5,x 2,y 1.5,x")).get_column("case") == ["1"]


@pytest.mark.slow
def test_single_row_gives_only_the_header(ibl, write_csv):
    assert ibl("audit", write_csv("t.csv", "a,b 1.5,x")).stdout == "row,finding,column,value,expected,score,case\n"


def test_unknown_target_is_a_usage_error(ibl, write_csv):
    assert "no column 'c'" in ibl("audit", write_csv("t.csv", "a,b 1.5,x"), "--target c", exit_code=2).stderr


def test_table_without_rows_is_an_error(ibl, write_csv):
    assert "no rows" in ibl("audit", write_csv("t.csv", "a,b"), exit_code=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("digit_count", [4, 7])
def test_small_numbers_with_fixed_significant_digits_are_not_errors(digit_count):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3))).add_prefix("x")
    findings = ibl_cli.audit(table.map(lambda value: float(f"{value:.{digit_count}g}")))
    assert (findings.finding == "cell").sum() <= 2
