"""The prediction pipeline: read queries in blocks, predict each block, and add the requested extras.

A block is encoded, deduplicated, and partitioned by the model that predicts each query. The results of the partitions
are merged in input order, handed to the caller, and counted for the warnings and the score at the end of the run.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.queries import Queries
from ibl_cli.data.table import Table
from ibl_cli.errors import UsageError
from ibl_cli.inference.extrapolation import FeatureRanges
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import compute_neighbor_statistic, flag_empty_queries, predict_queries
from ibl_cli.neighbors.predictor import NeighborhoodEstimator
from ibl_cli.operations.prediction.columns import build_prediction_rows
from ibl_cli.operations.prediction.options import PredictOptions
from ibl_cli.operations.prediction.partitions import (
    PartitionResult,
    QueryPartition,
    merge_partition_results,
    partition_queries,
)
from ibl_cli.operations.prediction.result import PredictionBlock, PredictionResult, mask_result
from ibl_cli.operations.prediction.run_statistics import RunStatistics, emit_run_warnings
from ibl_cli.operations.query_input import QUERY_BLOCK_CELLS, QuerySource, build_model_queries
from ibl_cli.runtime.context import format_operation, format_option, track_progress
from ibl_cli.runtime.dask_backend import execute_job
from ibl_cli.runtime.unseen_texts import open_unseen_text_scope
lazy from ibl_cli.evaluation.metrics import MetricAccumulator
lazy from ibl_cli.evaluation.probabilities import ProbabilityCollector
lazy from ibl_cli.evaluation.scoring import ScoringConfig
lazy from ibl_cli.explanation.contributions import ContributionRecorder
lazy from ibl_cli.explanation.counterfactuals import CounterfactualGoal
lazy from ibl_cli.filters.matcher import ConditionMatcher
lazy from ibl_cli.inference.novelty import MeanNeighborDistance, NoveltyScorer
lazy from ibl_cli.inference.prediction_intervals import IntervalEstimator
lazy from ibl_cli.inference.series_intervals import SeriesIntervalEstimator
lazy from ibl_cli.operations.cbr.case_filters import build_case_filters
lazy from ibl_cli.operations.prediction.explanations import (
    build_fixed_column_mask,
    explain_with_comparables,
    explain_with_counterfactuals,
    explain_with_shapley_values,
)
lazy from ibl_cli.operations.prediction.query_scoring import finalize_score, has_target_column, score_queries

# Probabilities are scored for at most this many classes. With more, those of one block could exhaust the memory.
MAX_RANKED_CLASSES = 1_000
# Two blocks at a time keep the threads busy while the next one is read. Each search has its own threads.
CONCURRENT_BLOCKS = 2
# An explanation multiplies the output or the work for each query, so blocks are up to this many times smaller.
MAX_BLOCK_REDUCTION = 30


def _return_block(block: PredictionBlock) -> PredictionBlock:
    return block


class PredictionRunner:
    """Predicts queries with one model and one set of options. Iterate over `predict_blocks`, then call `finalize_run`.

    Attributes
    ----------
    model, options
        The model, and what to compute for each query.
    postprocess
        Converts each `PredictionBlock` to the value that `predict_blocks` yields; by default, the block itself. It
        runs on the thread or the Dask worker that predicted the block.
    scoring
        The scores to compute if the queries have the target column.
    positive_class, threshold
        The code of the positive class and its decision threshold. Either may be None.
    goal
        The goal of the counterfactuals, or None if `options.contrast` is not set.
    """

    def __init__(
        self, model: Model, options: PredictOptions, postprocess: Callable[[PredictionBlock], Any] = _return_block
    ) -> None:
        _check_task_options(model, options)
        self.model = model
        self.options = options
        self.postprocess = postprocess
        self.scoring = model.cache.get_or_compute(
            ScoringConfig,
            lambda: ScoringConfig.from_cases(model.cases, options.positive, options.threshold),
            key=repr((options.positive, options.threshold)),
        )
        self.positive_class = self.scoring.positive_class
        self.threshold = self.scoring.threshold
        self.goal = None if options.contrast is None else CounterfactualGoal.from_option(model.cases, options.contrast)
        self._is_fixed_column = build_fixed_column_mask(model.cases, options.fixed)
        self._statistics = RunStatistics()
        self._filters_by_header: dict[tuple[str, ...], list[ConditionMatcher]] = {}
        if options.where and not model.method.is_lazy:
            method = format_option("method", model.settings.method)
            raise UsageError(f"{format_option('where')} filters the neighbors, but {method} does not use neighbors")

    @property
    def block_cell_count(self) -> int:
        """The number of input cells in a block, chosen so that neither the block nor its output is large."""
        feature_count = len(self.model.cases.columns)
        probability_count = len(self.model.cases.classes) if self.options.probabilities or self.threshold else 0
        cell_count = QUERY_BLOCK_CELLS * feature_count // max(feature_count, probability_count)
        if self.options.drivers or self.goal is not None:  # These predict many perturbed copies of each query.
            return cell_count // MAX_BLOCK_REDUCTION
        return cell_count // min(self.options.explain_cases or 1, MAX_BLOCK_REDUCTION)

    def predict_blocks(self, query_source: QuerySource, scheduler: str | None = None) -> Iterator[Any]:
        """Yield `postprocess(block)` for each block of `query_source`, in input order.

        `scheduler` is the address of a Dask scheduler, or None for local threads.
        """
        query_source = query_source.with_dialect_of(self.model.cases)
        with track_progress("Predicting") as progress:
            tables = query_source.read_blocks(self.block_cell_count)
            for output, statistics in execute_job(
                self._run_block_job, tables, scheduler, max_threads=CONCURRENT_BLOCKS
            ):
                progress.completed_steps += statistics.query_count
                self._statistics += statistics
                yield output

    def predict_table(self, table: Table) -> PredictionBlock:
        """Predict the rows of `table` as one block, which is neither postprocessed nor counted by `finalize_run`."""
        block, _ = self._predict_block(_return_block, table)
        return block

    def finalize_run(self) -> tuple[MetricAccumulator, int] | None:
        """Emit the warnings about all the queries of `predict_blocks`, and return their score.

        The result holds the metrics and the number of queries that were excluded from them as stored cases. It is None
        if the queries have no valid targets.
        """
        emit_run_warnings(self._statistics, self.model.cases)
        return finalize_score(self.model, self._statistics.score)

    def _get_filters(self, table: Table) -> list[ConditionMatcher]:
        """Return the `where` filters for queries with the column names of `table`, building them on first use."""
        header = table.column_names
        if header not in self._filters_by_header:
            self._filters_by_header[header] = build_case_filters(self.model, self.options.where, header)
        return self._filters_by_header[header]

    def _run_block_job(self, table: Table) -> tuple[Any, RunStatistics]:
        """Predict and postprocess one block of a stream, and then release its unseen texts."""
        with open_unseen_text_scope():
            return self._predict_block(self.postprocess, table)

    def _predict_block[Output](
        self, postprocess: Callable[[PredictionBlock], Output], table: Table
    ) -> tuple[Output, RunStatistics]:
        """Return the postprocessed predictions for `table`, and their statistics."""
        queries = build_model_queries(self.model, table, self.options.partial)
        merged_result = self._predict_queries(queries)
        is_unmatched = merged_result.is_unmatched & ~queries.is_blank_row
        result = mask_result(merged_result.result, queries.is_blank_row | is_unmatched)
        output = postprocess(PredictionBlock(table, result))
        return output, self._compute_statistics(queries, merged_result, is_unmatched)

    def _predict_queries(self, queries: Queries) -> PartitionResult:
        """Predict each unique query once, with the model of its partition, and return the result for all `queries`."""
        filters = self._get_filters(queries.require_table())
        deduplicator = self.model.deduplicate_queries(queries, filters)
        unique_queries = deduplicator.select_unique(queries)
        query_indices = []
        partition_results = []
        for partition in partition_queries(self.model, unique_queries, self.threshold, filters):
            query_indices.append(partition.query_indices)
            partition_results.append(self._predict_partition(partition, unique_queries))
        return merge_partition_results(query_indices, partition_results, deduplicator)

    def _compute_statistics(
        self, queries: Queries, merged_result: PartitionResult, is_unmatched: BoolArray
    ) -> RunStatistics:
        """Count the problematic `queries` of a block, and score those for which `is_unmatched` is false."""
        model = self.model
        feature_ranges = model.cache.get_or_compute(FeatureRanges, lambda: FeatureRanges(model.case_index))
        is_out_of_range = feature_ranges.flag_out_of_range(queries.values)
        if model.forecast:  # A forecast is expected to lie beyond the dates, and a key is no quantity.
            is_out_of_range[:, model.forecast.layout.identifying_indices] = False

        scored_queries = queries
        predictions = merged_result.result.predictions
        probabilities = merged_result.sparse_probabilities
        if is_unmatched.any():
            matched_indices = np.flatnonzero(~is_unmatched)
            scored_queries = queries.take_rows(matched_indices)
            predictions = predictions[matched_indices]
            probabilities = None if probabilities is None else probabilities.take_rows(matched_indices)
        return RunStatistics(
            query_count=len(queries),
            empty_count=int((merged_result.is_empty & ~merged_result.is_unmatched).sum()),
            unmatched_count=int(is_unmatched.sum()),
            out_of_range_count=int(is_out_of_range.any(axis=1).sum()),
            out_of_range_column_indices=frozenset(np.flatnonzero(is_out_of_range.any(axis=0)).tolist()),
            score=score_queries(model, scored_queries, predictions, probabilities),
        )

    def _predict_partition(self, partition: QueryPartition, block_queries: Queries) -> PartitionResult:
        """Compute all that `options` request for `partition`, whose `query_indices` refer to `block_queries`.

        One neighbor search serves the predictions, their contributions, and any statistic over the same cases.
        """
        options = self.options
        classes = self.model.cases.classes
        block_table = block_queries.require_table()
        case_index = partition.model.case_index
        predictor = partition.model.predictor
        queries = partition.queries

        recorder = None
        if options.explain_cases:
            recorder = ContributionRecorder(case_index, predictor, queries, options.explain_cases, self.threshold)
        probability_collector = None
        if 0 < len(classes) <= MAX_RANKED_CLASSES and has_target_column(self.model.cases, block_table):
            probability_collector = ProbabilityCollector(case_index, classes, self.positive_class, None)
        interval_estimator = None
        if options.interval and not partition.model.forecast:
            interval_estimator = self._get_interval_estimator(partition, options.interval)
        shared_estimators: dict[str, NeighborhoodEstimator] = {}
        if interval_estimator and interval_estimator.model.case_index is case_index:
            shared_estimators["spread"] = interval_estimator.spread_estimator
        if options.novelty and self.model.case_index is case_index:
            shared_estimators["mean_distance"] = MeanNeighborDistance()

        predictions, *estimates = predict_queries(
            case_index,
            [recorder or predictor],
            queries,
            return_probabilities=options.probabilities or self.threshold is not None,
            postprocess=probability_collector,
            statistics=list(shared_estimators.values()),
        )
        predictions = partition.postprocess_predictions(predictions)
        shared_values = {name: estimate.values for name, estimate in zip(shared_estimators, estimates, strict=True)}

        result = PredictionResult(predictions.values, predictions.probabilities if options.probabilities else None)
        if interval_estimator:
            intervals = _compute_intervals(interval_estimator, queries, predictions.values, shared_values.get("spread"))
            result = replace(result, intervals=intervals)
        elif options.interval:
            bounds = _get_series_interval_estimator(partition, options.interval).compute_bounds(
                queries, predictions.values
            )
            result = replace(result, intervals=np.column_stack(bounds))
        if options.novelty:
            novelty = self._compute_novelty(partition, block_queries, shared_values.get("mean_distance"))
            result = replace(result, novelty=novelty)
        result = self._add_explanations(partition, result, block_table)
        if recorder:
            result = replace(result, contributions=partition.collect_contributions(recorder))
        return PartitionResult(
            result=result,
            is_unmatched=np.full(len(queries), partition.is_unmatched),
            is_empty=flag_empty_queries(case_index, queries) & ~queries.is_blank_row,
            sparse_probabilities=probability_collector.pop_probabilities(0) if probability_collector else None,
        )

    def _get_interval_estimator(self, partition: QueryPartition, coverage: float) -> IntervalEstimator:
        """Return the cached estimator for `partition`. It is calibrated on all cases, regardless of the filters."""
        submodel = partition.submodel
        is_column_absent = partition.queries.is_column_absent

        tabular_model = self.model.ensemble_model if self.model.forecast else self.model

        def build_estimator() -> IntervalEstimator:
            calibration_model = submodel.calibration_model if submodel else tabular_model
            return IntervalEstimator(calibration_model, coverage, is_column_absent)

        cache_key = (coverage, submodel, is_column_absent.tobytes())
        return self.model.cache.get_or_compute(IntervalEstimator, build_estimator, key=cache_key)

    def _compute_novelty(
        self, partition: QueryPartition, block_queries: Queries, mean_distances: FloatArray | None
    ) -> FloatArray:
        """Return the novelty of the queries of `partition`, which is always measured among the full model's cases.

        `mean_distances` are the queries' mean neighbor distances, or None if those need a search of their own.
        """
        if mean_distances is None:
            queries = block_queries.take_rows(partition.query_indices)
            mean_distances = compute_neighbor_statistic(self.model.case_index, MeanNeighborDistance(), queries)
        is_column_absent = block_queries.is_column_absent
        scorer = self.model.cache.get_or_compute(
            NoveltyScorer, lambda: NoveltyScorer.calibrate(self.model, is_column_absent), key=is_column_absent.tobytes()
        )
        return scorer.compute_scores(mean_distances)

    def _add_explanations(self, partition: QueryPartition, result: PredictionResult, table: Table) -> PredictionResult:
        """Add the requested Shapley values, counterfactuals and comparable cases to the `result` of `partition`."""
        cases = self.model.cases
        if self.options.drivers:
            baselines, shapley_values = explain_with_shapley_values(
                partition, cases, result.predictions, self.positive_class
            )
            result = replace(result, baselines=baselines, shapley_values=shapley_values)
        if self.goal:
            # Changing a value that a filter reads would change the candidate neighbors, so its column is fixed too.
            filters = self._get_filters(table)
            is_filter_column = [
                any(matcher.uses_query_column(column.name) for matcher in filters) for column in cases.columns
            ]
            is_fixed_column = self._is_fixed_column | is_filter_column
            result = replace(
                result, counterfactuals=explain_with_counterfactuals(partition, self.goal, is_fixed_column)
            )
        if self.options.comparable_count:
            comparables = explain_with_comparables(partition, cases, self.options.comparable_count)
            result = replace(result, comparables=comparables)
        return result


def _check_task_options(model: Model, options: PredictOptions) -> None:
    """Raise UsageError if `model` has no target, or if `options` do not apply to its type of target."""
    cases = model.cases
    if cases.target is None:
        raise UsageError(f"this case base has no target to predict; {format_operation('neighbors')} finds its cases")
    probabilities_option = format_option("probabilities")
    interval_option = format_option("interval")
    if options.probabilities and not cases.classes:
        raise UsageError(
            f"{probabilities_option} requires classification, but target {cases.target.name!r} is numeric; "
            f"see {interval_option}"
        )
    if options.interval and cases.classes:
        raise UsageError(
            f"{interval_option} requires regression, but target {cases.target.name!r} is categorical; "
            f"see {probabilities_option}"
        )


def _get_series_interval_estimator(partition: QueryPartition, coverage: float) -> SeriesIntervalEstimator:
    """Return the cached estimator for a `partition` whose model has a forecaster."""
    is_column_absent = partition.queries.is_column_absent
    build_estimator = partial(SeriesIntervalEstimator, partition.model, coverage, is_column_absent)
    cache_key = (coverage, is_column_absent.tobytes())
    return partition.model.cache.get_or_compute(SeriesIntervalEstimator, build_estimator, key=cache_key)


def _compute_intervals(
    estimator: IntervalEstimator, queries: Queries, predictions: FloatArray, spreads: FloatArray | None
) -> FloatArray:
    """Return the (m, 2) lower and upper bounds around the `predictions` for `queries`.

    `spreads` are the local spreads of the target at the queries, or None if those need a search of their own.
    """
    if spreads is None:
        spreads = compute_neighbor_statistic(estimator.model.case_index, estimator.spread_estimator, queries)
    return np.column_stack(estimator.compute_bounds(queries, predictions, spreads))


def collect_prediction_rows(
    model: Model, options: PredictOptions, query_source: QuerySource, scheduler: str | None = None
) -> list[OutputTable]:
    """Predict all the queries of `query_source`, emit the run's warnings, and return the output rows by block."""
    runner = PredictionRunner(model, options, partial(build_prediction_rows, model.cases, options.keep))
    blocks = list(runner.predict_blocks(query_source, scheduler))
    runner.finalize_run()
    return blocks
