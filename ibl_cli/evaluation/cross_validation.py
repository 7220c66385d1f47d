"""Cross-validation of candidate settings. Each fold repeats the whole fit, so no test row affects what is learned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.errors import DataError, UsageError, format_count
from ibl_cli.evaluation.baseline import evaluate_baseline
from ibl_cli.evaluation.fold_job import FoldJob, FoldResult
from ibl_cli.evaluation.metrics import MetricAccumulator, accumulate_metrics
from ibl_cli.evaluation.probabilities import SparseProbabilities
from ibl_cli.evaluation.ranking_metrics import ProbabilityRanking
from ibl_cli.evaluation.scoring import ScoringConfig
from ibl_cli.evaluation.split_plans import SplitPlan
from ibl_cli.forecasting.layout import SeriesLayout
from ibl_cli.methods.base import get_method, is_supervised
from ibl_cli.runtime.context import format_option, track_progress
from ibl_cli.runtime.dask_backend import execute_job
from ibl_cli.runtime.memory import require_memory
from ibl_cli.runtime.parallel import map_in_parallel
from ibl_cli.settings.model_settings import Settings
lazy from ibl_cli.evaluation.series_scoring import SeriesScorer
lazy from ibl_cli.model.series_fitting import requires_ensemble

MAX_REFITS = 500  # Supervised fits per repeat. It guards against an accidental leave-one-out on a large table.
MAX_PARALLEL_FOLD_CELLS = 20_000_000  # Limits the memory of the training tables of the folds that run concurrently.
BYTES_PER_STORED_VALUE = 16  # A stored probability has an 8-byte value and an index of up to 8 bytes.


@dataclass(frozen=True, eq=False)
class CandidateResult:
    """The result of cross-validating one candidate under one split plan.

    Attributes
    ----------
    settings
        The candidate's settings, or None for the baseline.
    fitted_settings
        The complete settings that the fit chose in the first split, or None for the baseline.
    split_plan
        The splits that were used.
    test_rows, predictions
        The test rows of all splits, concatenated, and the prediction for each.
    scores
        The scores, pooled over all test rows. The last entry is the first score's standard deviation across splits.
    fit_predict_seconds
        The total time of the fits, and of the predictions.
    split_probabilities
        In classification, each split's probabilities, and each split's number of test rows.
    baseline_name
        For a baseline: "baseline" for the mean or the most frequent class, or the name of a naive forecast.
    """

    settings: Settings | None
    fitted_settings: Settings | None
    split_plan: SplitPlan
    test_rows: IntArray
    predictions: FloatArray
    scores: dict[str, float]
    fit_predict_seconds: tuple[float, float] = (np.nan, np.nan)
    split_probabilities: tuple[Sequence[SparseProbabilities], Sequence[int]] = ((), ())
    baseline_name: str | None = None

    def concatenate_probabilities(self) -> SparseProbabilities:
        """Return the class probabilities of all `test_rows`."""
        return SparseProbabilities.concatenate(*self.split_probabilities)

    def compute_ranking(self, cases: Cases) -> ProbabilityRanking:
        """Return the ranking of the class probabilities against the targets of the cross-validated `cases`."""
        targets = cases.require_labeled().targets[self.test_rows]
        weights = None if cases.row_weights is None else cases.row_weights[self.test_rows]
        return ProbabilityRanking.from_probabilities(self.concatenate_probabilities(), targets, weights)


def cross_validate(
    cases: Cases,
    settings_grid: Sequence[Settings],
    split_plans: Sequence[SplitPlan],
    scoring: ScoringConfig,
    is_timed: bool = False,
    scheduler: str | None = None,
    series_layout: SeriesLayout | None = None,
) -> list[CandidateResult]:
    """Return a result for each of `settings_grid` under each of `split_plans`, best first, and then the baselines.

    With `is_timed`, fits share no work and folds run one at a time, so that their times are comparable. With the
    address of a Dask `scheduler`, the folds run on its cluster. With a `series_layout`, the scores include the MASE,
    and the baselines of a forward split include the naive forecasts.
    """
    cases = cases.require_labeled()
    candidate_results = []
    baseline_results = []
    for plan in split_plans:
        _check_training_size(cases, settings_grid, plan)
        _check_cost(cases, settings_grid, plan)
        job = FoldJob(cases, settings_grid, scoring, is_timed, timestamps=plan.timestamps)
        # In a shuffled split hardly any row is a forecast, so a forecaster beside an ensemble would only cost time.
        if series_layout and (plan.timestamps is not None or not requires_ensemble(cases, series_layout)):
            job = replace(job, series_layout=series_layout)
        if plan.test_folds is None:
            results = _evaluate_leave_one_out(job, plan, scheduler)
        else:
            results = _evaluate_candidates(job, settings_grid, plan, plan.test_folds, scheduler)
        results.append(_evaluate_plan_baseline(cases, plan, scoring))
        if series_layout:
            results = _add_series_scores(results, SeriesScorer.from_plan(cases, series_layout, plan), plan, scoring)
        candidate_results += [result for result in results if result.settings is not None]
        baseline_results += [result for result in results if result.settings is None]
    candidate_results.sort(key=lambda result: scoring.compute_sort_key(result.scores))
    return candidate_results + baseline_results


def _check_training_size(cases: Cases, settings_grid: Sequence[Settings], plan: SplitPlan) -> None:
    """Raise DataError if a k in `settings_grid` exceeds the smallest training set of `plan`."""
    if plan.test_folds is None:
        max_held_out_count = 1
    elif plan.timestamps is None:
        max_held_out_count = max(map(len, plan.test_folds))
    else:
        max_held_out_count = sum(map(len, plan.test_folds))  # The first split trains on none of the test folds.
    training_count = len(cases) - max_held_out_count
    max_k = max((settings.k for settings in settings_grid if isinstance(settings.k, int)), default=0)
    if max_k > training_count:
        raise DataError(
            f"{format_option('k')} is {max_k}, but a fold has only {format_count(training_count, 'training row')}"
        )


def _check_cost(cases: Cases, settings_grid: Sequence[Settings], plan: SplitPlan) -> None:
    """Raise an error if `plan` needs more than MAX_REFITS supervised fits, or its results do not fit in memory."""
    if plan.test_folds is None:
        fit_count = len(cases)
        unit = "row"
    else:
        fit_count = plan.repeat_numbers.count(1)
        unit = "fold"
    if fit_count > MAX_REFITS and any(map(is_supervised, settings_grid)):
        raise UsageError(
            f"a model that learns from the target needs a fit for each of {format_count(fit_count, unit)}, "
            f"and the limit is {MAX_REFITS}; use {format_option('folds', 10)}, or give every setting, "
            f"as in {format_option('metric', 'gower')} {format_option('k', 5)}"
        )
    # A plain vote leaves most probabilities at 0, which are not stored. Of two classes, only one is stored.
    dense_width = len(cases.classes) if len(cases.classes) > 2 else 1
    values_per_row = sum(1 if get_method(settings).is_plain_vote else dense_width for settings in settings_grid)
    test_row_count = sum(map(len, _list_scored_splits(cases, plan)))
    byte_count = BYTES_PER_STORED_VALUE * values_per_row * test_row_count
    require_memory(byte_count, "storing every prediction", "shorten the option lists")


def _evaluate_leave_one_out(job: FoldJob, plan: SplitPlan, scheduler: str | None) -> list[CandidateResult]:
    """Return the leave-one-out result of each of the settings of `job`.

    An unsupervised candidate is fitted once, and each row is excluded from its own neighbor search. A supervised one
    must be refitted for each row.
    """
    row_count = len(job.cases)
    unsupervised_grid = list(dict.fromkeys(settings for settings in job.settings_grid if not is_supervised(settings)))
    supervised_grid = [settings for settings in job.settings_grid if is_supervised(settings)]
    results = []
    if unsupervised_grid:
        adjusted_grid = [_adjust_span(settings, row_count) for settings in unsupervised_grid]
        single_fit_job = replace(job, settings_grid=adjusted_grid)
        results += _evaluate_candidates(single_fit_job, unsupervised_grid, plan, [None], scheduler)
    if supervised_grid:
        single_row_folds = list(np.arange(row_count)[:, None])
        refit_job = replace(job, settings_grid=supervised_grid)
        results += _evaluate_candidates(refit_job, supervised_grid, plan, single_row_folds, scheduler)
    return results


def _adjust_span(settings: Settings, row_count: int) -> Settings:
    """Return `settings` with a span that covers as many of `row_count` rows as the original does of one row fewer."""
    if settings.span is not None and settings.span < 1:
        return replace(settings, span=settings.span * (row_count - 1) / row_count)
    return settings


def _evaluate_candidates(
    job: FoldJob,
    reported_grid: Sequence[Settings],
    plan: SplitPlan,
    test_folds: Sequence[IntArray | None],
    scheduler: str | None,
) -> list[CandidateResult]:
    """Run `job` on `test_folds`, and return a result for each of its candidates, labeled by `reported_grid`."""
    cases = job.cases
    fold_results = _run_folds(job, test_folds, scheduler)
    scored_splits = _list_scored_splits(cases, plan)
    test_rows = np.concatenate(scored_splits)
    split_boundaries = np.cumsum([len(rows) for rows in scored_splits])[:-1]
    fold_sizes = [len(fold.test_rows) for fold in fold_results]
    total_seconds = np.sum([fold.fit_predict_seconds for fold in fold_results], axis=0)

    def build_result(index: int) -> CandidateResult:
        predictions = np.concatenate([fold.predictions[index] for fold in fold_results])
        fold_probabilities = [fold.probabilities[index] for fold in fold_results if fold.probabilities]
        fit_seconds, predict_seconds = total_seconds[index]
        result = CandidateResult(
            settings=reported_grid[index],
            fitted_settings=fold_results[0].fitted_settings[index],
            split_plan=plan,
            test_rows=test_rows,
            predictions=predictions,
            scores={},
            fit_predict_seconds=(fit_seconds, predict_seconds),
            split_probabilities=(fold_probabilities, fold_sizes),
        )
        split_metrics = [
            accumulate_metrics(cases, rows, split_predictions)
            for rows, split_predictions in zip(scored_splits, np.split(predictions, split_boundaries), strict=True)
        ]
        ranking = result.compute_ranking(cases) if cases.classes else None
        return replace(result, scores=_pool_scores(split_metrics, job.scoring, ranking))

    return list(map_in_parallel(build_result, range(len(reported_grid))))


def _run_folds(job: FoldJob, test_folds: Sequence[IntArray | None], scheduler: str | None) -> list[FoldResult]:
    max_threads = 1 if job.is_timed else max(1, MAX_PARALLEL_FOLD_CELLS // job.cases.values.size)
    fold_results = []
    with track_progress("Cross-validating", len(test_folds)) as progress:
        for fold_result in execute_job(job, test_folds, scheduler, max_threads):
            fold_results.append(fold_result)
            progress.completed_steps += 1
    return fold_results


def _evaluate_plan_baseline(cases: LabeledCases, plan: SplitPlan, scoring: ScoringConfig) -> CandidateResult:
    scored_splits = _list_scored_splits(cases, plan)
    split_predictions = []
    split_metrics = []
    for rows in scored_splits:
        test_fold = None if plan.test_folds is None else rows
        predictions, metrics = evaluate_baseline(cases, test_fold, rows, plan.timestamps)
        split_predictions.append(predictions)
        split_metrics.append(metrics)
    return CandidateResult(
        settings=None,
        fitted_settings=None,
        split_plan=plan,
        test_rows=np.concatenate(scored_splits),
        predictions=np.concatenate(split_predictions),
        scores=_pool_scores(split_metrics, scoring),
        baseline_name="baseline",
    )


def _add_series_scores(
    results: list[CandidateResult], scorer: SeriesScorer, plan: SplitPlan, scoring: ScoringConfig
) -> list[CandidateResult]:
    """Return `results` with their MASE. A forward `plan` gets the naive forecasts before the last, its baseline."""
    *results, baseline = results
    for name, fold_predictions in (scorer.forecast_baselines() if plan.timestamps is not None else {}).items():
        metrics = list(map(partial(accumulate_metrics, scorer.cases), scorer.test_folds, fold_predictions, strict=True))
        scores = _pool_scores(metrics, scoring)
        results.append(
            replace(baseline, predictions=np.concatenate(fold_predictions), scores=scores, baseline_name=name)
        )
    return [
        replace(result, scores=result.scores | {"mase": scorer.compute_mase(result.predictions)})
        for result in (*results, baseline)
    ]


def _list_scored_splits(cases: Cases, plan: SplitPlan) -> Sequence[IntArray]:
    """Return the test rows of each split of `plan`. Leave-one-out is scored as one split of all rows."""
    return plan.test_folds or [np.arange(len(cases))]


def _pool_scores(
    split_metrics: Sequence[MetricAccumulator], scoring: ScoringConfig, ranking: ProbabilityRanking | None = None
) -> dict[str, float]:
    """Return the scores of the pooled `split_metrics`, and the first score's standard deviation across the splits.

    `ranking` covers the rows of all splits, and replaces the splits' own rankings.
    """
    split_metrics = [metrics for metrics in split_metrics if metrics.row_count]
    if not split_metrics:
        raise DataError(f"every held-out row has {format_option('row_weights')} of 0")
    pooled_metrics = reduce(add, split_metrics)
    if ranking is not None:
        pooled_metrics = replace(pooled_metrics, ranking=ranking)
    pooled_scores = pooled_metrics.compute_scores(scoring.positive_class)
    scores = {name: pooled_scores.get(name, np.nan) for name in scoring.score_names}

    first_name = scoring.score_names[0]
    split_scores = [replace(metrics, ranking=None).compute_scores()[first_name] for metrics in split_metrics]
    scores[f"{first_name}_sd"] = float(np.std(split_scores, ddof=1)) if len(split_scores) > 1 else np.nan
    return scores
