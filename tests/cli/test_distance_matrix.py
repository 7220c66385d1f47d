"""`ibl distance-matrix`: the matrix, its output formats and its display on a terminal."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len

POINT_MATRIX = "distance-matrix sample_data/points.csv"
PENGUIN_MATRIX = "distance-matrix sample_data/penguins.csv"
PATIENT_MATRIX = "distance-matrix sample_data/patients.csv --metric jaccard --ignore Gender --precision 2"
TIED_MATRIX = "distance-matrix t.csv --target y"
SPECIAL_IDS = ["007", 'a,"b"', "[red]é"]
LEARNING_OPTIONS = ["--metric auto", "--feature-weights learn", "--feature-weights gain-ratio", "--select-features"]


def parse_matrix(result):
    """Return the CSV output of `result` without its ID column, with NaN for an empty cell."""
    return np.array([[float(cell or "nan") for cell in list(row.values())[1:]] for row in result.rows])


@pytest.fixture
def tied_result(ibl, write_tied_table):
    """The CSV output for 500 rows with missing values, which are computed in several blocks."""
    write_tied_table(500, missing_rate=0.3)
    return ibl(TIED_MATRIX)


@pytest.fixture
def special_id_table(ibl):
    """Write t.csv, with SPECIAL_IDS as its IDs."""
    Path("t.csv").write_text('id,x\n007,0\n"a,""b""",1\n[red]é,3\n')


@pytest.fixture
def two_cases(write_csv):
    write_csv("t.csv", "name,x,y a,0,0 b,10,1")


def test_ids_label_rows_and_columns(ibl):
    expected = "Name,Jack,Mary,Jim\nJack,0.00,0.33,0.67\nMary,0.33,0.00,0.75\nJim,0.67,0.75,0.00\n"
    assert ibl(PATIENT_MATRIX).stdout == expected


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (PATIENT_MATRIX, "jaccard distance over Fever, Cough, Test-1, Test-2, Test-3, Test-4"),
        (POINT_MATRIX, "euclidean distance (the default"),
        (PENGUIN_MATRIX, "gower distance (the default"),
    ],
    ids=["explicit", "numeric", "mixed"],
)
def test_metric_is_reported(ibl, command, expected_message):
    assert expected_message in ibl(command).stderr


@pytest.mark.slow
def test_npy_equals_csv(ibl, tied_result):
    ibl(TIED_MATRIX, "-o m.npy")
    np.testing.assert_array_equal(np.load("m.npy"), parse_matrix(tied_result))


@pytest.mark.slow
def test_json_equals_csv(ibl, tied_result):
    records = [json.loads(line) for line in ibl(TIED_MATRIX, "--format json").stdout.splitlines()]
    json_matrix = np.array([list(record.values())[1:] for record in records], float)
    assert list(records[0]) == list(tied_result.rows[0])
    np.testing.assert_array_equal(json_matrix, parse_matrix(tied_result))


@pytest.mark.slow
def test_precision_rounds_distances(ibl, tied_result):
    rounded_matrix = parse_matrix(ibl(TIED_MATRIX, "--precision 3"))
    np.testing.assert_allclose(rounded_matrix, parse_matrix(tied_result), atol=5.0001e-4)


@pytest.mark.slow
def test_output_is_independent_of_thread_count(ibl, tied_result):
    assert ibl(TIED_MATRIX, "-j 1").stdout == tied_result.stdout


def test_csv_preserves_ids(ibl, special_id_table):
    assert list(ibl("distance-matrix t.csv").rows[0]) == ["id", *SPECIAL_IDS]


def test_json_preserves_ids(ibl, special_id_table):
    second_line = ibl("distance-matrix t.csv --format json").stdout.splitlines()[1]
    assert json.loads(second_line)["id"] == SPECIAL_IDS[1]


def test_neighbor_list_preserves_ids(ibl, special_id_table):
    neighbor_ids = ibl("distance-matrix t.csv --nearest 1").get_column("to")
    assert neighbor_ids == [SPECIAL_IDS[1], SPECIAL_IDS[0], SPECIAL_IDS[1]]


def test_json_rejects_duplicate_ids(ibl, write_csv):
    write_csv("t.csv", "id,x a,1 a,2")
    assert "IDs repeat" in ibl("distance-matrix t.csv --id id --format json", exit_code=1).stderr


def test_queries_use_types_and_scales_of_cases(ibl, two_cases, write_csv):
    write_csv("q.csv", "y,x,name,other 0.8,1,q1,z 0,1000,q2,z")
    result = ibl("distance-matrix t.csv q.csv --metric gower --precision 2")
    assert result.stdout == "name,a,b\nq1,0.45,0.55\nq2,50.00,50.00\n"


def test_inline_queries_are_numbered(ibl, two_cases):
    assert ibl("distance-matrix t.csv --query x=3,y=4").stdout.startswith("query,a,b\n1,5,")


def test_absent_column_requires_partial(ibl, two_cases):
    assert "--partial" in ibl("distance-matrix t.csv --query x=3", exit_code=1).stderr


def test_partial_query_distance_is_rescaled(ibl, two_cases):
    result = ibl("distance-matrix t.csv --query x=3 --partial --metric manhattan")
    assert parse_matrix(result).tolist() == [[6, 14]]


@pytest.mark.parametrize(("options", "header"), [("", "query,a,b\n"), ("--nearest 1", "from,rank,to,distance\n")])
def test_no_queries_give_header(ibl, two_cases, write_csv, options, header):
    write_csv("q.csv", "x,y")
    assert ibl("distance-matrix t.csv q.csv", options).stdout == header


def test_target_is_excluded_without_validation(ibl, write_csv):
    write_csv("t.csv", "x,y 0,2020-01-01 3, 4,2021-01-01")
    assert parse_matrix(ibl("distance-matrix t.csv --target y"))[0].tolist() == [0, 3, 4]


def test_undefined_distances_are_empty_with_warning(ibl, write_csv):
    write_csv("t.csv", "id,x,y a,1,2 b,3,4 c,NA,NA")
    result = ibl("distance-matrix t.csv")
    assert result.stdout.endswith("c,,,0\n")
    assert "4 distances are undefined, for lack of a column to compare: see row c\n" in result.stderr


@pytest.mark.parametrize(
    ("options", "is_bounded"),
    [
        ("--metric gower", True),
        ("--metric cosine", True),
        ("--metric manhattan", False),
        ("--metric gower --scale none", False),
    ],
)
def test_similarity_formula_depends_on_metric_bound(ibl, options, is_bounded):
    distances = parse_matrix(ibl(POINT_MATRIX, options))
    expected = 1 - distances if is_bounded else 1 / (1 + distances)
    assert parse_matrix(ibl(POINT_MATRIX, options, "--similarity")) == pytest.approx(expected)


@pytest.mark.parametrize("option", LEARNING_OPTIONS)
def test_learned_distance_requires_target(ibl, write_tied_table, option):
    write_tied_table(120)
    assert "requires --target" in ibl("distance-matrix t.csv", option, exit_code=2).stderr


@pytest.mark.parametrize("option", LEARNING_OPTIONS)
def test_learned_distance_applies_to_unlabeled_rows(ibl, write_tied_table, option):
    write_tied_table(120)
    # Row 121 differs from row 120 in the relevant column a, and row 122 by as much in the irrelevant column b.
    with open("t.csv", "a") as file:
        file.write("0,0,0,a,\n0.5,0,0,a,\n0,0.5,0,a,\n")
    distances = parse_matrix(ibl(TIED_MATRIX, option))
    assert distances.shape == (123, 123)
    assert distances[120, 121] > 2 * distances[120, 122]


@pytest.mark.slow
def test_peak_memory_is_below_matrix_size(ibl, write_tied_table):
    row_count = 4_000
    write_tied_table(row_count)
    tracemalloc.start()
    ibl("distance-matrix t.csv --precision 2 -j 2 -o /dev/null")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    matrix_bytes = 8 * row_count**2
    assert peak_bytes < matrix_bytes / 3


def test_table_format_has_cell_limit(ibl, write_tied_table):
    write_tied_table(1_001)
    assert "1,000,000 cells" in ibl("distance-matrix t.csv --format table", exit_code=1).stderr


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--squared --similarity", "cannot be combined with --similarity"),
        ("--nearest 2 --order cluster", "cannot be combined with --order cluster"),
        ("--nearest 2 -o m.npy", "cannot be combined with a .npy output"),
        ("--metric gower,cosine", "--compare scores several"),
        ("--compare", "requires --target"),
        ("--compare --target X1", "requires classification"),
        ("--metric jaccard --scale range", "does not apply"),
    ],
)
def test_conflicting_options_are_usage_errors(ibl, options, expected_message):
    assert expected_message in ibl(POINT_MATRIX, options, exit_code=2).stderr


def test_color_terminal_shades_background(ibl, use_terminal):
    use_terminal(color=True)
    assert "48;5;17m" in ibl(POINT_MATRIX).stdout


def test_monochrome_terminal_shades_with_glyphs(ibl, use_terminal):
    use_terminal(color=False)
    output = ibl(POINT_MATRIX, "--metric manhattan").stdout
    assert "48;5;" not in output
    assert " 0.0█ 1.0█ 2.0▓ 4.5░" in output
    assert "distance: 0 ██▓▓▒▒░░   7" in output


@pytest.mark.parametrize("command", [PENGUIN_MATRIX, "distance-matrix t.csv"], ids=["numbers", "wide_ids"])
def test_large_matrix_is_truncated_to_terminal(ibl, write_csv, use_terminal, command):
    write_csv("t.csv", "id,x " + " ".join(f"\x1b[2J{'長' * 30}{i},{i}" for i in range(300)))
    use_terminal(width=80)
    output = re.sub(r"\x1b\[[012]m", "", ibl(command).stdout)  # Removes the styles reset, bold and dim.
    lines = output.splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert "\x1b" not in output
    assert "--nearest" in lines[-1]
