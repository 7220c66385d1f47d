"""The baseline that scores are compared with: always predicting the most frequent class, or the mean."""

from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.distance.aggregation import Distance
from ibl_cli.evaluation.metrics import MetricAccumulator, accumulate_metrics
from ibl_cli.evaluation.ranking_metrics import ProbabilityRanking
from ibl_cli.evaluation.splitters import select_training_rows
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.voting import predict_prior


def evaluate_baseline(
    cases: LabeledCases, test_fold: IntArray | None, scored_rows: IntArray, timestamps: FloatArray | None = None
) -> tuple[FloatArray, MetricAccumulator]:
    """Return the baseline's predictions and metrics for `scored_rows`, which are some or all rows of `test_fold`.

    The baseline is fitted to the rows that `select_training_rows` gives for `test_fold` and `timestamps`. A `test_fold`
    of None means leave-one-out. A row is then excluded from the mean, but not from the class counts: among classes of
    equal size, its own would otherwise always be the minority.
    """
    training_cases = replace(cases, columns=(), values=cases.values[:, :0], cell_table=None)
    if test_fold is not None:
        training_cases = training_cases.take_rows(select_training_rows(cases, test_fold, timestamps))
    excluded_rows = scored_rows if test_fold is None and not cases.classes else None
    prior = predict_prior(CaseIndex(training_cases, Distance(())), excluded_rows)
    predictions = np.broadcast_to(prior.values, len(scored_rows))
    metrics = accumulate_metrics(cases, scored_rows, predictions)
    if prior.probabilities is None:
        return predictions, metrics
    class_totals, _, _ = metrics.sums
    return predictions, replace(metrics, ranking=ProbabilityRanking.from_prior(prior.probabilities[0], class_totals))
