"""The local similarities, weights and views of a knowledge file."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from ibl_cli.model.persistence.archive import load_model
from ibl_cli.neighbors.batch_prediction import predict_queries

TAXONOMY = "x = { taxonomy = { animal = ['pet', 'wolf'], pet = ['cat', 'dog', 'rat'] } }"


def retrieve_similarities(ibl, query, *options):
    """Return the similarity of `query` to each case of b.ibl, in the order of the case IDs."""
    result = ibl("cbr retrieve b.ibl -k 99 --query", [query], *options)
    rows = sorted(result.rows, key=lambda row: row["case"])
    return [float(row["similarity"]) for row in rows]


@pytest.mark.parametrize(
    ("case_values", "declaration", "query_value", "expected"),
    [
        ("0 4 10", "x = 1", "2", [0.8, 0.8, 0.2]),
        ("0 4 10", "x = { width = 4 }", "1", [0.75, 0.25, 0]),
        ("0.1 0.4 1", "x = { kind = 'step', width = 0.3 }", "0.1", [1, 1, 0]),
        ("0 2 4", "x = { kind = 'gaussian', width = 2 }", "0", [1, math.exp(-0.5), math.exp(-2)]),
        ("0 4 10", "x = 'more-is-better'", "5", [0.5, 0.9, 1]),
        ("0 4 10", "x = 'less-is-better'", "5", [1, 1, 0.5]),
        ("2024-01-01 2024-01-11 2024-03-01", "x = { width = 20 }", "2024-01-06", [0.75, 0.75, 0]),
        ("1 2 3", "x = 'equal'", "2", [0, 1, 0]),
        ("s m xl", "x = { order = ['s', 'm', 'l', 'xl', 'xxl'] }", "l", [0.5, 0.75, 0.75]),
        ("a b c", "x = { table = { a = { b = 0.7 } } }", "B", [0.7, 1, 0]),
        ("a b c", "x = { table = { a = { b = 0.7 }, b = { a = 0.2 } } }", "b", [0.2, 1, 0]),
        ("a b c", "x = { table = { new = { c = 0.4 } } }", "new", [0, 0, 0.4]),
        ("cat wolf oak", TAXONOMY, "dog", [2 / 3, 0.4, 0]),
        ("kitten sitting xyz", "x = 'edit'", "Mitten", [5 / 6, 4 / 7, 0]),
        ("a;b b|c d", "x = 'tags'", "b; A; e", [2 / 3, 1 / 4, 0]),
        ("a+b b d", "x = { separator = '+' }", "b", [1 / 2, 1, 0]),
    ],
)
def test_local_similarity_matches_formula(ibl, fit_case_base, case_values, declaration, query_value, expected):
    rows = [f"{value},0" for value in case_values.split()]
    fit_case_base(" ".join(["x,other", *rows]), f"[similarity]\n{declaration}")
    assert retrieve_similarities(ibl, f"x={query_value}") == pytest.approx(expected)


@pytest.fixture
def weighted_base(fit_case_base):
    fit_case_base("a,b,c 0,p,u 10,q,v 5,,u", "[similarity]\na = 3\nb = 'edit'\n[views.only]\nb = 1\nc = 4")


@pytest.mark.usefixtures("weighted_base")
def test_similarity_is_weighted_mean(ibl):
    # Case 3 lacks b, and gets the mean similarity between the other values of b, which is 0.
    assert retrieve_similarities(ibl, "a=0,b=p") == pytest.approx([1, 0, 1.5 / 4])


@pytest.mark.usefixtures("weighted_base")
def test_column_missing_from_query_is_ignored(ibl):
    assert retrieve_similarities(ibl, "a=2") == pytest.approx([0.8, 0.2, 0.7])


@pytest.mark.usefixtures("weighted_base")
def test_view_has_its_own_columns_and_weights(ibl):
    assert retrieve_similarities(ibl, "b=pq,c=u", "--view only") == pytest.approx([0.9, 0.1, 0.8])


@pytest.mark.usefixtures("weighted_base")
def test_unknown_view_gets_suggestion(ibl):
    assert "did you mean 'only'" in ibl("cbr retrieve b.ibl --query a=1 --view onyl", exit_code=2).stderr


@pytest.mark.parametrize(
    ("options", "query", "expected"),
    [("--metric euclidean", "a=0,b=0", [1, 1 / 6]), ("", "a=0,b=1", [0.875, 0.125])],
    ids=["euclidean", "gower by default"],
)
def test_metric_defines_similarity_without_knowledge(ibl, fit_case_base, options, query, expected):
    fit_case_base("a,b 0,0 3,4", options=options)
    assert retrieve_similarities(ibl, query) == pytest.approx(expected)


@pytest.fixture
def tagged_base(fit_case_base):
    knowledge = """
        adapt = [{ if = 'query.t has blue', add = 100 }]
        check = [{ require = 't has red' }]
        similarity = { t = { separator = '/' } }
    """
    fit_case_base("t,y red/blue,1.5 green;blue,2.5 red,3.5", knowledge, "-k 1")


@pytest.mark.usefixtures("tagged_base")
def test_filter_uses_declared_tag_separator(ibl):
    assert ibl("cbr retrieve b.ibl --query t=red --where", ["T has blue"]).get_column("y") == ["1.5"]


@pytest.mark.slow
@pytest.mark.usefixtures("tagged_base")
def test_rules_and_checks_use_declared_tag_separator(run_cbr_cycle):
    revised_row, _ = run_cbr_cycle("t=blue/red", 101.5)
    assert revised_row["prediction"] == "101.5"
    assert revised_row["outcome"] == "success"


@pytest.mark.slow
def test_tree_matches_brute_force_for_similarity_table(fit_case_base):
    rng = random.Random(0)
    rows = [f"{rng.random():.2f},{rng.choice(['a', 'b', 'c', ''])},{rng.random()}" for _ in range(400)]
    knowledge = "[similarity]\nx = 4\nc = { table = { a = { b = 0.9, c = 0.2 } } }"
    fit_case_base(" ".join(["x,c,y", *rows]), knowledge, "-k 4")
    model = load_model("b.ibl")

    def predict_leave_one_out(search_strategy):
        case_index = replace(model.case_index, search_strategy=search_strategy)
        predictor = replace(model, case_index=case_index).predictor
        row_indices = np.arange(len(rows))
        [predictions] = predict_queries(case_index, [predictor], case_index.make_queries(row_indices), row_indices)
        return predictions.values

    assert predict_leave_one_out("scan") == pytest.approx(predict_leave_one_out("tree"), abs=1e-12)
