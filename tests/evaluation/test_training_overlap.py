"""The score line of `predict` excludes the queries that are training cases."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.random(400), "b": rng.random(400), "y": rng.choice(["p", "q"], 400)})


@pytest.fixture
def score_queries(ibl):
    """Return a function that fits a 1-NN model to `cases`, and returns the score line for `queries`."""

    def fit_and_score(cases, queries, options=""):
        cases.to_csv("cases.csv", index=False)
        queries.to_csv("queries.csv", index=False)
        ibl("fit cases.csv -t y --metric gower -k 1 -o m.ibl")
        return ibl("predict m.ibl queries.csv", options).stderr.strip()

    return fit_and_score


@pytest.fixture
def weighted_model(ibl, write_csv):
    """The path of a model that takes row weights from the column `w`."""
    ibl("fit", write_csv("t.csv", "x,w,y 1,1,a 9,1,b"), "-t y --row-weights w --metric gower -k 1 -o m.ibl")
    return "m.ibl"


def test_training_cases_are_counted_but_not_scored(score_queries, table):
    new_rows_score = score_queries(table[:300], table[300:])
    expected = f"{new_rows_score}; 50 queries are stored cases, and left out of it"
    assert score_queries(table[:300], table[250:]) == expected


def test_training_file_gets_no_score(score_queries, table):
    assert "no score: 400 queries are stored cases" in score_queries(table, table)


def test_overlap_is_detected_with_absent_column(score_queries, table):
    assert "no score: 400 queries" in score_queries(table, table.drop(columns="a"), "--partial")


def test_overlap_is_detected_with_duplicate_cases(score_queries, table):
    assert "no score: 400 queries" in score_queries(pd.concat([table] * 3), table)


def test_chance_matches_are_scored(score_queries, table):
    table[["a", "b"]] = (table[["a", "b"]] * 4).astype(int)
    assert "score on 100 rows" in score_queries(table[:300], table[300:])


def test_score_uses_query_row_weights(ibl, write_csv, weighted_model):
    queries_path = write_csv("q.csv", "x,w,y 2,3,a 3,1,b 4,0,b")
    assert "on 2 rows: accuracy 0.75" in ibl("predict", weighted_model, queries_path).stderr


def test_negative_query_weight_prevents_score(ibl, write_csv, weighted_model):
    queries_path = write_csv("q.csv", "x,w,y 2,-3,a")
    assert "no score: column 'w'" in ibl("predict", weighted_model, queries_path).stderr
