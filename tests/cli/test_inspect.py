"""`ibl inspect`, on tables and on models."""

from pathlib import Path

import numpy as np
import pytest

# It has missing values, a constant column, duplicate features and conflicting targets.
DIRTY_CSV = """id,size,same,sold,kind,y
a,1,x,2024-01-31,flat,p
b,1,x,2024-01-31,flat,q
c,3,x,2024-03-01,flat,p
d,,x,2024-03-01,house,
e,3,x,2024-03-01,flat,p
"""


def read_summary(ibl, arguments):
    """Return the summary section for `arguments`, as a dict."""
    return {row["item"]: row["value"] for row in ibl("inspect", arguments, "--show summary").rows}


@pytest.fixture
def unparsable_table(ibl):
    """Write t.csv, whose numeric columns a and c each have an invalid cell in row 31."""
    lines = [f"{i * 1.5},{i % 7},{i * i}\n" for i in range(30)]
    Path("t.csv").write_text("a,b,c\n" + "".join(lines) + "abt 12,1,?!\n")


@pytest.fixture
def weighted_model(ibl):
    """Fit a kNN model with feature weights. Its file, `m`, has no suffix, so it must be recognized by content."""
    ibl("fit sample_data/playtennis.csv --target PlayTennis --k 3 --feature-weights Wind=10,Humidity=0 -o m")


def test_table_report_has_row_per_column(ibl):
    assert ibl("inspect - --target y", stdin=DIRTY_CSV).stdout.splitlines() == [
        "column,role,kind,gaps,distinct,values",
        'id,id,nominal,0,5,"a, b, c, …"',
        "size,feature,numeric,1,2,1 to 3",
        "same,feature,nominal,0,1,x",
        "sold,feature,date,0,2,2024-01-31 to 2024-03-01",
        'kind,feature,nominal,0,2,"flat, house"',
        'y,target,nominal,1,2,"p, q"',
    ]


def test_summary_lists_data_quality_problems(ibl):
    Path("t.csv").write_text(DIRTY_CSV)
    assert read_summary(ibl, "t.csv --target y") == {
        "table": "5 rows, 6 columns",
        "task": "classify y (p 3, q 1)",
        "without a target": "1 row, which fit leaves out",
        "gaps": "1 row with a gap in a feature",
        "constant columns": "same",
        "duplicates": "2 rows repeat earlier features, such as rows 1, 2",
        "conflicts": "1 set of duplicates differs in the target, such as rows 1, 2",
    }


def test_table_format_shows_summary_and_columns(ibl):
    Path("t.csv").write_text(DIRTY_CSV)
    report = ibl("inspect t.csv --target y --format table").stdout
    assert report.startswith("table: 5 rows")
    assert "2024-01-31 to 2024-03-01" in report


def test_every_unparsable_column_is_reported(ibl, unparsable_table):
    result = ibl("inspect t.csv", exit_code=1)
    assert result.get_column("role") == ["unreadable", "feature", "unreadable"]
    assert "row 31, column 'a'" in result.stderr
    assert "row 31, column 'c'" in result.stderr


def test_ignored_unparsable_column_is_no_error(ibl, unparsable_table):
    assert ibl("inspect t.csv --ignore a,c").get_column("role") == ["ignored", "feature", "ignored"]


def test_selected_unparsable_column_is_error(ibl, unparsable_table):
    assert "row 31, column 'a'" in ibl("inspect t.csv --columns a", exit_code=1).stderr


def test_model_summary_has_settings_and_size(ibl, weighted_model):
    summary = read_summary(ibl, "m")
    assert "--k 3" in summary["model"]
    assert summary["size"] == f"{Path('m').stat().st_size:,} bytes"


def test_model_columns_are_sorted_by_normalized_weight(ibl, weighted_model):
    result = ibl("inspect m")
    first_name, _, _, last_name = result.get_column("column")
    weights = result.get_numbers("weight")
    assert (first_name, last_name) == ("Wind", "Humidity")
    assert sum(weights) == pytest.approx(1)
    assert weights[-1] == 0


@pytest.mark.parametrize(
    ("options", "expected_message"), [("--show centers", "--method rbf"), ("--target Wind", "is a model")]
)
def test_inapplicable_model_options_are_usage_errors(ibl, weighted_model, options, expected_message):
    assert expected_message in ibl("inspect m", options, exit_code=2).stderr


def test_rbf_centers_reproduce_predictions(ibl):
    ibl("fit oracles/cars_train.csv --target dist --method rbf --centers 3 --metric euclidean --ridge 1 -o m.ibl")
    result = ibl("inspect m.ibl --show centers")
    centers = np.array(result.get_numbers("speed"))
    widths = np.array(result.get_numbers("width"))
    weights = np.array(result.get_numbers("weight"))
    bias = float(read_summary(ibl, "m.ibl")["bias"])
    speeds = np.array([[10], [20]])
    activations = np.exp(-((speeds - centers) ** 2) / (2 * widths**2))
    predictions = ibl("predict m.ibl --query speed=10 --query speed=20").get_numbers()
    assert predictions == pytest.approx(activations @ weights + bias)


def test_corrupt_model_is_not_parsed_as_csv(ibl):
    Path("m.ibl").write_text("x,y\n1,2\n")
    assert "not a model file" in ibl("inspect m.ibl", exit_code=1).stderr


def test_spellings_that_fit_keeps_apart_are_counted_apart(ibl):
    rows = [f"{genotype},{10 * (i % 3) + i / 100}\n" for i, genotype in enumerate(["AA", "Aa", "aa"] * 20)]
    Path("t.csv").write_text("genotype,y\n" + "".join(rows))
    result = ibl("inspect t.csv -t y --show columns")
    assert (result.rows[0]["distinct"], result.stderr) == ("3", "")
