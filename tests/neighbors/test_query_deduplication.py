"""Equal queries are predicted once, and each gets the result that it would get alone."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ibl_cli
from ibl_cli.methods.cbr.reuse import CbrPredictor
from ibl_cli.search.index import NeighborIndex

# Some rows repeat, and some differ only in an unseen category or in `limit`, which only filters and rules read.
QUERIES = pd.DataFrame(
    {
        "x": [0.2, 0.7, 0.2, None, 0.2, 0.2, 0.7, None, 0.2, 0.2],
        "color": ["red", None, "red", None, "reed", "blues", None, None, "red", "red"],
        "limit": [9, 9, 9, 9, 9, 9, 9, 9, 0, -9],
    }
)
KNOWLEDGE = """
[similarity]
x = 1
color = "edit"

[[adapt]]
if = "query.limit < 5"
add = 100
"""


@pytest.fixture(scope="module")
def cases():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.random(60), "color": rng.choice(["red", "blue"], 60), "y": rng.normal(size=60)})


@pytest.fixture(scope="module")
def model(cases):
    return ibl_cli.fit(cases, "y", metric="gower", k=3)


@pytest.fixture(scope="module")
def case_base(cases, tmp_path_factory):
    knowledge_path = tmp_path_factory.mktemp("knowledge") / "rules.toml"
    knowledge_path.write_text(KNOWLEDGE)
    return ibl_cli.fit(cases.assign(limit=1), "y", method="cbr", k=2, knowledge=knowledge_path)


def normalize_result(result):
    """Drop the query numbers and the index of `result`, and give all its missing values one representation."""
    result = result.drop(columns="query").reset_index(drop=True)
    return result.astype(object).where(result.notna())


def assert_batch_matches_single_queries(run_queries):
    expected = pd.concat([run_queries(QUERIES[row : row + 1]) for row in range(len(QUERIES))])
    assert_frame_equal(normalize_result(run_queries(QUERIES)), normalize_result(expected), check_dtype=False)


@pytest.mark.slow
def test_filtered_explanations_match_single_queries(model):
    explain = partial(model.explain, interval=0.8, novelty=True, drivers=True, where="y<query.limit")
    assert_batch_matches_single_queries(explain)


@pytest.mark.slow
@pytest.mark.parametrize(("operation", "options"), [("explain", {}), ("neighbors", {}), ("reuse", {"explain": True})])
def test_case_base_results_match_single_queries(case_base, operation, options):
    assert_batch_matches_single_queries(partial(getattr(case_base, operation), **options))


def test_one_search_of_unique_queries_serves_all_outputs(cases, model, monkeypatch):
    queries = pd.concat([cases[:7]] * 5)
    model.explain(queries, interval=0.8, novelty=True)  # The calibration runs its own searches, once.
    query_counts = []
    search_neighbors = NeighborIndex.search_neighbors

    def record_search(self, query_points, *arguments, **keywords):
        query_counts.append(len(query_points))
        return search_neighbors(self, query_points, *arguments, **keywords)

    monkeypatch.setattr(NeighborIndex, "search_neighbors", record_search)
    model.explain(queries, interval=0.8, novelty=True)
    assert query_counts == [7]


@pytest.mark.slow
def test_case_base_adapts_equal_queries_once(monkeypatch):
    pair_counts = []
    reuse_cases = CbrPredictor.reuse_cases

    def record_reuse(self, neighbors, *arguments, **keywords):
        pair_counts.append(neighbors.point_indices.size)
        return reuse_cases(self, neighbors, *arguments, **keywords)

    monkeypatch.setattr(CbrPredictor, "reuse_cases", record_reuse)
    cases = pd.DataFrame({"a": np.arange(6000) % 2, "y": np.random.default_rng(0).normal(size=6000)})
    predictions = ibl_cli.fit(cases, "y", method="cbr", metric="gower").predict(cases).prediction
    assert predictions.tolist() == pytest.approx(cases.groupby("a").y.transform("mean").tolist())
    assert 0 < sum(pair_counts) < 1_000_000
