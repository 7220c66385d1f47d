"""Properties of both methods that fit encoded targets by least squares: LWR and RBF."""

from pathlib import Path

import numpy as np
import pytest

from ibl_cli.model.persistence.archive import load_model
from ibl_cli.settings.metrics import METRICS

pytestmark = pytest.mark.slow

PENGUINS = "sample_data/penguins.csv"
QUERY_COUNT = 200


def explain_training_cases(ibl, target, method_options):
    """Fit to the penguins; return a (neighborhood, predictions, decomposition) for each block of QUERY_COUNT cases."""
    ibl(f"fit {PENGUINS} --target {target} -o m.ibl --metric gower --method {method_options}")
    model = load_model("m.ibl")
    predictor = model.predictor

    def explain_block(neighborhood):
        predictions = predictor.predict(neighborhood)
        return neighborhood, predictions, predictor.explain(neighborhood, predictions)

    queries = model.case_index.make_queries(np.arange(QUERY_COUNT))
    blocks = list(model.case_index.search_neighbors(queries, predictor.neighbor_count, explain_block))
    assert sum(len(neighborhood) for neighborhood, _, _ in blocks) == QUERY_COUNT
    return blocks


def sum_decomposition(decomposition, neighbor_outputs):
    total = sum(term.coefficient * term.value for term in decomposition.additive_terms)
    if decomposition.neighbor_weights is not None:
        total += (decomposition.neighbor_weights * neighbor_outputs).sum(axis=1)
    return total


parametrize_explained_models = pytest.mark.parametrize(
    "method_options", ["lwr --k 30 --degree 2 --ridge 0.01", "rbf --centers 15", "rbf --centers all"]
)


@pytest.mark.usefixtures("single_fold_estimate")
@parametrize_explained_models
def test_decomposition_sums_to_predicted_number(ibl, method_options):
    for neighborhood, predictions, decomposition in explain_training_cases(ibl, "body_mass_g", method_options):
        assert sum_decomposition(decomposition, neighborhood.targets) == pytest.approx(predictions.values)


@pytest.mark.usefixtures("single_fold_estimate")
@parametrize_explained_models
def test_decomposition_sums_to_valid_probability(ibl, method_options):
    for neighborhood, predictions, decomposition in explain_training_cases(ibl, "species", method_options):
        probabilities = predictions.probabilities
        assert probabilities.min() >= 0
        assert probabilities.sum(axis=1) == pytest.approx(1)
        has_predicted_class = neighborhood.targets == predictions.values[:, None]
        assert sum_decomposition(decomposition, has_predicted_class) == pytest.approx(probabilities.max(axis=1))


@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("method_options", ["lwr", "rbf --centers 15", "rbf --centers all"])
def test_prediction_is_invariant_to_order_and_threads(ibl, method_options):
    row_count = 120
    header, *rows = (line.split(",") for line in Path(PENGUINS).read_text().splitlines()[: row_count + 1])
    Path("original.csv").write_text("\n".join(",".join(row) for row in [header, *rows]))
    Path("reversed.csv").write_text("\n".join(",".join(row[::-1]) for row in [header, *rows[::-1]]))
    options = f"--target body_mass_g --metric gower --method {method_options}"
    ibl("fit original.csv -o original.ibl -j 1", options)
    ibl("fit reversed.csv -o reversed.ibl -j 3", options)
    expected = ibl(f"predict original.ibl {PENGUINS} -j 1").get_numbers()[:row_count]  # Among additional queries.
    actual = ibl("predict reversed.ibl reversed.csv -j 3").get_numbers()[::-1]
    assert actual == pytest.approx(expected, abs=4e-7)


@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("metric", [name for name in METRICS if name != "haversine"])
@pytest.mark.parametrize("method", ["lwr", "rbf"])
def test_every_metric_learns_xor(fit_predict, format_csv, method, metric):
    points = np.random.default_rng(0).integers(0, 2, (60, 4))
    points[:, 3] = 1 - points[:, 2]  # No row is all zeros.
    labels = np.where(points[:, 0] == points[:, 1], "same", "other")
    result = fit_predict(format_csv(points, labels), format_csv(points), f"--method {method} --metric {metric}")
    assert result.get_column() == list(labels)


@pytest.mark.parametrize("train", ["x,y 1,7.5", "x,y 1,7.5 1,7.5", "x,y 1,7.5 2,7.5 4,7.5", "x,z,y 1,,7.5 ,a,7.5"])
@pytest.mark.parametrize("metric", ["auto", "euclidean"])
@pytest.mark.parametrize("method_options", ["lwr", "rbf", "rbf --centers all"])
def test_tiny_table_with_constant_target(fit_predict, method_options, metric, train):
    result = fit_predict(train, "x,z 1,a 3,b", f"--metric {metric} --method {method_options}")
    assert result.get_numbers() == pytest.approx([7.5, 7.5])
