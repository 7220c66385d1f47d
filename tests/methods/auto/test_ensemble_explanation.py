"""The decomposition of a prediction into neighbor weights and additive terms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ibl_cli.methods.auto.ensemble_explanation import ExplainableEnsemble
from ibl_cli.methods.auto.ensemble_training import fit_all_components
from ibl_cli.methods.auto.training_set import TrainingSet

pytestmark = pytest.mark.slow

QUERY_COUNT = 60


@pytest.fixture(scope="module", params=["classification", "regression"])
def ensemble(request, fit_model, make_mixed_table, discretize_target):
    """An ensemble with equal stacking weights, on cases with missing values, sample weights and duplicates."""
    is_classification = request.param == "classification"
    train = make_mixed_table(120, has_missing=True).assign(w=np.arange(120) % 3)
    train["y"] += 6000 * train.b
    train = pd.concat([train, train[:4]], ignore_index=True)
    model = fit_model(discretize_target(train) if is_classification else train, row_weights="w")
    training_set = TrainingSet.from_case_index(model.case_index, 0)
    parameters = replace(
        fit_all_components(model.case_index, model.settings, training_set)[0],
        log_probability_weight=0.8,
        logit_weights=(0.1, 0.2) if is_classification else (),
    )
    return ExplainableEnsemble(model.case_index, parameters)


@pytest.fixture(scope="module")
def explained_blocks(ensemble):
    """The predictions and the decomposition of each block of queries. Some queries have missing or extreme values."""
    queries = ensemble.case_index.make_queries(np.arange(QUERY_COUNT))
    queries.values[:10, 1] = np.nan
    queries.values[10:20, :2] *= 50

    def explain_block(neighborhood):
        predictions = ensemble.predict(neighborhood)
        return predictions, ensemble.explain(neighborhood, predictions)

    return list(ensemble.case_index.search_neighbors(queries, ensemble.neighbor_count, explain_block))


def test_all_eight_components_are_fitted(ensemble):
    assert len(ensemble.parameters.stacking_weights) == 8


def test_every_query_is_explained(explained_blocks):
    assert sum(len(decomposition.neighbor_weights) for _, decomposition in explained_blocks) == QUERY_COUNT


def test_decomposition_sums_to_prediction(explained_blocks):
    for predictions, decomposition in explained_blocks:
        neighbor_outputs = decomposition.neighborhood.targets
        expected = predictions.values
        if predictions.probabilities is not None:
            neighbor_outputs = neighbor_outputs == predictions.values[:, None]
            expected = predictions.probabilities.max(axis=1)
        neighbor_sums = (decomposition.neighbor_weights * neighbor_outputs).sum(axis=1)
        term_sums = sum(term.coefficient * term.value for term in decomposition.additive_terms)
        assert neighbor_sums + term_sums == pytest.approx(expected)


def test_neighbor_and_prior_weights_sum_to_one(explained_blocks):
    for _, decomposition in explained_blocks:
        prior_term = decomposition.additive_terms[0]
        assert decomposition.neighbor_weights.sum(axis=1) + prior_term.coefficient == pytest.approx(1)


def test_first_term_is_prior_of_predicted_output(ensemble, explained_blocks):
    for predictions, decomposition in explained_blocks:
        output_indices = 0 if predictions.probabilities is None else predictions.values.astype(int)
        assert decomposition.additive_terms[0].value == pytest.approx(ensemble.prior_outputs[0, output_indices])


def test_relevant_category_has_adjustment(explained_blocks):
    for _, decomposition in explained_blocks:
        values_by_name = {term.name: term.value for term in decomposition.additive_terms}
        assert values_by_name["adjustment for kind"].any()
