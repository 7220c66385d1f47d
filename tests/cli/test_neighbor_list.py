"""`ibl distance-matrix` with --radius and --keep."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import ibl_cli
from ibl_cli.operations import neighbor_list

POINTS = np.random.default_rng(0).integers(8, size=(150, 2))
ITEMS = pd.DataFrame(
    {
        "id": [7, 8, 9],
        "name": ["kettle", "teapot", "bicycle"],
        "embedding": [[1.0, 0.0], [0.75, 0.0], [0.0, 1.0]],
    }
)


@pytest.mark.parametrize("nearest", [None, 5])
@pytest.mark.parametrize("radius", [0, 2, 100])
def test_radius_equals_filtered_sorted_matrix(monkeypatch, radius, nearest):
    monkeypatch.setattr(neighbor_list, "estimate_neighbor_count", lambda *_: 2)  # Forces repeated searches.
    matrix = cdist(POINTS, POINTS, "cityblock")
    np.fill_diagonal(matrix, np.inf)
    order = np.argsort(matrix, axis=1, kind="stable")[:, :nearest]
    rows, ranks = np.nonzero(np.take_along_axis(matrix, order, axis=1) <= radius)
    frame = pd.DataFrame(POINTS, columns=["a", "b"])
    pairs = ibl_cli.distance_matrix(frame, metric="manhattan", radius=radius, nearest=nearest)
    np.testing.assert_array_equal(pairs[["from", "rank", "to"]], np.column_stack([rows, ranks, order[rows, ranks]]) + 1)


def test_radius_without_pairs_writes_the_header(ibl):
    assert ibl("distance-matrix sample_data/points.csv --radius 0.5").stdout == "from,rank,to,distance\n"


def test_kept_names_of_vectors_are_not_compared():
    pairs = ibl_cli.distance_matrix(ITEMS, nearest=1, keep="name")
    assert pairs.iloc[0].to_dict() == {
        "from": 7,
        "rank": 1,
        "to": 8,
        "distance": 0.25,
        "from_name": "kettle",
        "to_name": "teapot",
    }


def test_kept_feature_is_still_compared(ibl):
    command = "distance-matrix sample_data/points.csv --nearest 2"
    assert ibl(command, "--keep X1").get_numbers("distance") == ibl(command).get_numbers("distance")


def test_column_that_queries_lack_is_kept_for_cases_only():
    pairs = ibl_cli.distance_matrix(ITEMS, query=["embedding=[0, 2]"], radius=1, keep=["name"])
    assert pairs.to_dict("records") == [{"from": 1, "rank": 1, "to": 9, "distance": 1, "to_name": "bicycle"}]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--keep X1", "--keep requires --nearest or --radius"),
        ("--radius nan", "--radius"),
        ("--radius 1 --order cluster", "--radius cannot be combined with --order cluster"),
        ("--radius 1 --keep X9", "has no column 'X9'"),
    ],
)
def test_invalid_option_is_refused(ibl, options, expected_message):
    assert expected_message in ibl("distance-matrix sample_data/points.csv", options, exit_code=2).stderr
