"""Explanations as text: each query's page fits on one screen, and its numbers add up."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ANSI_STYLE_PATTERN = re.compile(r"\x1b\[[\d;]*m")
NUMBER_PATTERN = re.compile(r"(?<= )[-+]?\d[\d,.]*(?=\s|$)")
LWR_OPTIONS = "--metric gower --method lwr -k 100 --degree 1 --ridge 0.1"
HOUSE_QUERY = "--query beds=5,sqft=4000"


def parse_numbers(line):
    """Return the numbers in `line` that follow a space."""
    return [float(text.replace(",", "")) for text in NUMBER_PATTERN.findall(line)]


@pytest.fixture
def wide_table(ibl):
    """Write t.csv, whose target is linear in all of 45 features with long names, and one query to q.csv."""
    values = np.random.default_rng(0).integers(0, 1000, (121, 45))
    features = pd.DataFrame(values).add_prefix("a_rather_long_name_")
    targets = features @ np.arange(1, 46) + 0.5
    features[1:].assign(y=targets).to_csv("t.csv", index=False)
    features[:1].to_csv("q.csv", index=False)


@pytest.fixture(scope="module")
def house_model_path(fit_shared_model):
    """The default model for house prices, on two features."""
    return fit_shared_model("sample_data/house_prices.csv", "-t price --columns beds,sqft")


@pytest.fixture
def house_page(ibl, house_model_path):
    """The page that explains the prediction for HOUSE_QUERY."""
    return ibl("predict", [str(house_model_path)], HOUSE_QUERY, "--explain --format table").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fit_options", "commands"),
    [
        pytest.param("", ["predict --contrast >560000", "cbr reuse"], id="auto"),
        pytest.param("--metric gower -k 50", ["predict --drivers --contrast >520000"], id="knn"),
        pytest.param(LWR_OPTIONS, ["predict", "predict --drivers"], id="lwr"),
        pytest.param("--metric gower --method rbf --centers 40", ["predict"], id="rbf"),
        pytest.param(
            "--metric gower --method cbr -k 3", ["predict", "cbr reuse --interval 0.8", "cbr retrieve"], id="cbr"
        ),
    ],
)
def test_page_fits_one_screen(ibl, wide_table, use_terminal, single_fold_estimate, fit_options, commands):
    ibl("fit t.csv -t y -o m.ibl", fit_options)
    use_terminal(width=80)
    for command in commands:
        page = ibl(command, "m.ibl q.csv --explain").stdout
        lines = ANSI_STYLE_PATTERN.sub("", page).splitlines()
        assert 15 < len(lines) < 40
        assert max(map(len, lines)) <= 80


@pytest.mark.slow
def test_total_includes_merged_steps(ibl, wide_table):
    ibl("fit t.csv -t y -o m.ibl", LWR_OPTIONS)
    ibl("predict m.ibl q.csv --explain --format table --precision 3 -o page.txt")
    _, prediction_line, *_, last_step_line, total_line, _ = Path("page.txt").read_text().splitlines()
    assert "other steps" in last_step_line
    assert parse_numbers(total_line) == pytest.approx(parse_numbers(prediction_line))


@pytest.mark.slow
def test_adjusted_solution_includes_merged_adjustments(ibl, wide_table):
    ibl("fit t.csv -t y -o m.ibl --metric gower --method cbr -k 1")
    ibl("cbr reuse m.ibl q.csv --explain --format table --precision 3 -o page.txt")
    # The rows of the stored solution, of each adjustment, of the merged adjustments, and of the result.
    row_pattern = re.compile(r"y  |  .* each|\d+ more|adjusted")
    lines = filter(row_pattern.match, Path("page.txt").read_text().splitlines())
    *addends, adjusted_solution = [parse_numbers(line)[-1] for line in lines]
    assert len(addends) > 5
    assert sum(addends) == pytest.approx(adjusted_solution)


@pytest.mark.slow
def test_default_model_page_shows_interval(ibl, house_model_path, house_page):
    result = ibl("predict", [str(house_model_path)], HOUSE_QUERY, "--interval 0.9")
    [prediction] = result.get_numbers("prediction")
    [lower] = result.get_numbers("lower")
    [upper] = result.get_numbers("upper")
    assert f"price: {prediction:,.0f}; 90% range {lower:,.0f} to {upper:,.0f}" in house_page


@pytest.mark.slow
def test_default_model_page_shows_shapley_values(ibl, house_model_path, house_page):
    [effect] = ibl("predict", [str(house_model_path)], HOUSE_QUERY, "--drivers").get_numbers("effect_sqft")
    assert re.search(rf"\nsqft +4000 +\+{effect:,.0f} +█+\nbeds", house_page)


@pytest.mark.slow
def test_default_model_page_shows_comparable_values(house_page):
    assert re.search(r"\n328 +572,500 +[\d,]+ +sqft 3984 against 4000\n", house_page)


def test_page_omits_interval_for_too_few_cases(fit_predict):
    page = fit_predict("x,y 1,10.5 2,20.5 3,30.5", "x 1.2", predict="--explain --format table").stdout
    assert "x 1 against 1.2" in page
    assert "range" not in page


@pytest.mark.slow
def test_tied_comparables_are_listed_in_class_proportion(fit_predict):
    cases = "x,y 0,c" + " 1,a 1,b" * 20
    page = fit_predict(cases, "x 0.1", predict="--explain --format table").stdout
    assert re.findall(r"^\d+ +([abc]) ", page, re.MULTILINE) == ["c", "a", "a", "b", "b"]


def test_file_output_keeps_double_width_text(fit_predict):
    cases = "都市,y 東京,温暖湿潤 札幌,亜寒帯 那覇,亜熱帯"
    page = fit_predict(cases, "都市 東京", "-k 1", predict="--explain --format table").stdout
    heading, prediction_line, *_ = page.splitlines()
    assert heading.endswith(": 都市=東京")
    assert prediction_line.startswith("y: 温暖湿潤")
