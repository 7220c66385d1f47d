"""`cbr reuse`: selecting, weighting and explaining the retrieved cases."""

import random
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("single_fold_estimate")

SIZE_SIMILARITY = "[similarity]\nsize = 1\n"
HOUSE_QUERY = "--query city=Folsom,zip=z95630,beds=3,baths=1,sqft=1650,type=Condo,latitude=38.67,longitude=-121.15"


@pytest.fixture
def age_adapted_base(fit_case_base):
    """Fit b.ibl so that, for a query of zeros, case 1 is nearest, but case 2 needs less adaptation."""
    knowledge = f"shortlist = 2\n{SIZE_SIMILARITY}[[adapt]]\ncolumn = 'age'\nper_unit = 1"
    fit_case_base("size,age,y 1,9,10.5 2,1,20.5 9,0,90", knowledge, "-k 1")


@pytest.mark.usefixtures("age_adapted_base")
def test_source_case_needs_least_adaptation(ibl):
    [row] = ibl("cbr reuse b.ibl --query size=0,age=0").rows
    assert row["source_case"] == "2"
    assert row["prediction"] == "19.5"
    assert row["similarity"] == "0.75"


@pytest.mark.usefixtures("age_adapted_base")
def test_cases_are_weighted_by_inverse_distance(ibl):
    assert ibl("cbr reuse b.ibl --query size=0,age=0 -k 2").get_numbers() == pytest.approx([(2 * 1.5 + 19.5) / 3])


@pytest.mark.parametrize("command", ["cbr reuse", "predict"])
def test_tied_cases_share_their_weight(ibl, fit_case_base, command):
    fit_case_base("size,y 1,10.5 3,20 3,30 3,40 9,99", "adapt = []\n" + SIZE_SIMILARITY, "-k 2")
    assert ibl(command, "b.ibl --query size=0").get_numbers() == pytest.approx([(3 * 10.5 + 30) / 4])


@pytest.mark.slow
def test_each_case_may_have_its_own_label(ibl, fit_case_base):
    rows = [f"{i}.5,advice_{i}" for i in range(3000)]
    fit_case_base(" ".join(["size,y", *rows]), options="-k 3 --metric gower")
    assert ibl("cbr reuse b.ibl cases.csv").get_column() == ibl("predict b.ibl cases.csv").get_column("y")


@pytest.mark.slow
def test_many_equal_cases_give_their_mean(ibl, fit_case_base):
    rows = [f"1,{i % 7}.5" for i in range(7000)]
    fit_case_base(" ".join(["size,y", *rows]), options="-k 3 --metric gower")
    assert ibl("cbr reuse b.ibl --query size=2").get_numbers() == pytest.approx([3.5])


@pytest.mark.slow
@pytest.mark.parametrize("knowledge", [None, "[similarity]\na = 'gaussian'\nb = 'edit'"], ids=["learned", "declared"])
@pytest.mark.parametrize("is_classification", [False, True])
def test_predictions_ignore_row_and_column_order(ibl, fit_case_base, write_csv, knowledge, is_classification):
    rng = random.Random(2)
    rows = []
    for _ in range(60):
        number = rng.randrange(6)
        category = rng.choice(["ab", "abc", "c", ""])
        noise = rng.randrange(3)
        target = "pqr"[(number + noise) % 3] if is_classification else number * 1.5 + noise
        rows.append([str(number), category, str(target)])
    header = ["a", "b", "y"]
    table = [header, *rows]
    reversed_table = [row[::-1] for row in [header, *reversed(rows)]]
    write_csv("queries.csv", "a,b 0,ab 2.5,c 3, ,abc 9,bc NA,")

    outputs = []
    for training_table in (table, reversed_table):
        fit_case_base(" ".join(",".join(row) for row in training_table), knowledge)
        outputs += [ibl(command, "b.ibl queries.csv") for command in ("cbr reuse", "predict")]

    expected, *others = outputs
    for output in others:
        if is_classification:
            assert output.get_column() == expected.get_column()
        else:
            assert expected.get_numbers() == pytest.approx(output.get_numbers())


@pytest.fixture
def house_steps(ibl):
    """Fit b.ibl to the house prices, and return the rows of the explanation of HOUSE_QUERY."""
    ibl("fit sample_data/house_prices.csv -t price --method cbr -o b.ibl --knowledge sample_data/house_prices.toml")
    return ibl("cbr reuse b.ibl --explain", HOUSE_QUERY).rows


@pytest.mark.slow
def test_adaptation_steps_sum_to_prediction(house_steps):
    total = sum(float(row["weight"]) * float(row["adjustment"] or row["solution"]) for row in house_steps)
    assert total == pytest.approx(float(house_steps[0]["prediction"]))
    assert {row["step"] for row in house_steps} == {"stored", "sqft", "baths", "type"}


@pytest.mark.slow
def test_predict_contributions_sum_to_reuse_prediction(ibl, house_steps):
    contributions = ibl("predict b.ibl --explain", HOUSE_QUERY).get_numbers("contribution")
    assert sum(contributions) == pytest.approx(float(house_steps[0]["prediction"]))


@pytest.mark.slow
def test_grid_shows_prediction_and_adjustments(ibl, house_steps):
    grid = ibl("cbr reuse b.ibl --explain --format table", HOUSE_QUERY).stdout
    assert f"price: {float(house_steps[0]['prediction']):,.0f}" in grid
    assert "100 each" in grid
    assert "-35,000" in grid


@pytest.mark.parametrize("step", ["reuse", "retrieve"])
def test_grid_escapes_markup_and_control_characters(ibl, fit_case_base, step):
    fit_case_base("x,note,y 1,[red]\x1b[2J,[b]yes 2,b,no", "[similarity]\nx = 1")
    grid = ibl("cbr", step, "b.ibl --query x=1 --explain --format table").stdout
    assert "[red]\\x1b[2J" in grid
    assert "[b]yes" in grid
    assert "\x1b" not in grid


@pytest.mark.slow
@pytest.mark.parametrize("command", ["cbr reuse", "predict"])
def test_printer_sample_predicts_text_solutions(ibl, command):
    ibl("fit sample_data/printer_faults.csv -t fix --method cbr -o b.ibl --knowledge sample_data/printer_faults.toml")
    Path("queries.csv").write_text(
        "model,part,symptoms,use,age\nLX-220,feed roller,clicking;no paper fed,heavy,4\nMX-500,fuser,smudges,heavy,9\n"
    )
    result = ibl(command, "b.ibl queries.csv")
    assert result.get_column() == ["Replace the pickup roller", "Replace the printer"]
    assert "never saw" not in result.stderr
