"""The predictor of locally weighted regression (Cleveland and Devlin, 1988; Atkeson, Moore and Schaal, 1997).

A prediction is the weighted mean of the neighbors' outputs, plus the fitted slopes times the query's offset from the
weighted mean of the neighbors' terms.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.vector_metrics import HaversineDistance
from ibl_cli.jit.loader import can_run_kernels
from ibl_cli.methods.lwr.batched_ridge import LocalModelBatch
from ibl_cli.methods.lwr.least_squares import fit_weighted_least_squares
from ibl_cli.methods.lwr.normal_equations import NormalEquationsSolver
from ibl_cli.methods.lwr.regressors import Regressors
from ibl_cli.methods.outputs import (
    clip_to_target_range,
    decode_outputs,
    encode_targets,
    get_predicted_output_indices,
    make_postprocessing_term,
)
from ibl_cli.neighbors.case_index import Neighborhood
from ibl_cli.neighbors.predictor import AdditiveTerm, PredictionDecomposition, Predictions
from ibl_cli.neighbors.voting import aggregate_targets
from ibl_cli.neighbors.weighting import compute_neighbor_weights
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.neighbor_lists import NEXT_DISTANCE_FACTOR
from ibl_cli.settings.definitions import KERNEL_WEIGHTINGS
from ibl_cli.settings.model_settings import Settings

MAX_CHUNK_CELLS = 150_000  # Limits the elements of the design or scatter matrices in one batch of queries.
MIN_CELLS_FOR_JIT = 5e6  # For this many design matrix elements in total, NumPy takes as long as loading the kernels.
MAX_TERMS_FOR_JIT = 250  # Terms plus outputs. LAPACK is faster on larger systems.
MAX_FITTED_VALUE = 1e151  # Keeps sums of squared errors finite.
SPAN_TOLERANCE = 1e-5  # Keeps rounding error in span * case count from removing a neighbor.
# With all cases as neighbors, those without weight for any query are dropped if fewer than this fraction remain.
MAX_ACTIVE_FRACTION_FOR_PRUNING = 0.5


@dataclass(frozen=True, eq=False)
class LwrPredictor:
    """A locally weighted regression with fixed hyperparameters.

    Attributes
    ----------
    regressors : Regressors
        The input variables of the local polynomials.
    settings : Settings
        The hyperparameters: k, span or bandwidth, and the weighting, degree and ridge.
    candidate_ridges : tuple of float
        `settings.ridge`, and the ridges of the other candidates that share this predictor's fits during tuning.
    has_negative_targets : bool
        Whether a training target is negative. If none is, clipped predictions are non-negative too.
    """

    regressors: Regressors
    settings: Settings
    candidate_ridges: tuple[float, ...]
    has_negative_targets: bool

    @property
    def neighbor_count(self) -> float:
        """The number of neighbors that `settings.span` or `settings.k` implies; infinity for all cases."""
        span = self.settings.span
        if span is None:
            return self.settings.k if isinstance(self.settings.k, int) else math.inf
        if span > 1:
            return math.inf
        return max(math.floor(span * len(self.regressors.case_index.cases) + SPAN_TOLERANCE), 1)

    @property
    def has_adaptive_bandwidth(self) -> bool:
        settings = self.settings
        return settings.weighting in KERNEL_WEIGHTINGS and settings.bandwidth is None and settings.span is None

    @property
    def term_count(self) -> int:
        """The number of terms in the local polynomial, without the intercept."""
        return self.regressors.count_terms(self._degree)

    @property
    def _degree(self) -> int:
        return self.settings.degree or 0

    @property
    def _ridge_index(self) -> int:
        return self.candidate_ridges.index(self.settings.ridge or 0)

    def compute_bandwidth(self, neighborhood: Neighborhood) -> FloatArray | float | None:
        """Return `settings.bandwidth` or, if a span is set, the (queries, 1) bandwidths as R's `loess` computes them.

        Those are the distance of the last neighbor within the span or, for a span above 1, the largest distance times
        the square root of the span.
        """
        span = self.settings.span
        if span is None:
            return self.settings.bandwidth
        if span > 1:
            # For an infinite k, `find_next_distance` returns NEXT_DISTANCE_FACTOR times the largest distance.
            return math.sqrt(span) * neighborhood.neighbors.find_next_distance(math.inf) / NEXT_DISTANCE_FACTOR
        return neighborhood.neighbors.get_kth_distance(int(self.neighbor_count))

    def compute_weights(self, neighborhood: Neighborhood) -> FloatArray:
        """Return the (queries, neighbors) weights of the neighbors. Each row sums to 1."""
        bandwidth = self.compute_bandwidth(neighborhood)
        return compute_neighbor_weights(neighborhood, self.neighbor_count, str(self.settings.weighting), bandwidth)

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Fit a local polynomial for each query of `neighborhood`, and return its value at the query."""
        neighborhood = neighborhood.truncate_to_k(self.neighbor_count)
        if not self.term_count:
            return aggregate_targets(neighborhood, self.compute_weights(neighborhood), self.neighbor_count)
        # Candidates that differ only in `settings.ridge` have the same key, and so share one computation.
        settings = self.settings
        cache_key = (
            self.regressors,
            settings.k,
            settings.span,
            settings.bandwidth,
            settings.weighting,
            settings.degree,
            self.candidate_ridges,
        )
        predictions_by_ridge = neighborhood.get_or_compute(cache_key, lambda: self._predict_all_ridges(neighborhood))
        return predictions_by_ridge[self._ridge_index]

    def explain(self, neighborhood: Neighborhood, predictions: Predictions) -> PredictionDecomposition:
        """Decompose `predictions` into the neighbors' weighted mean and, for each term, its offset times its slope.

        Offsets and slopes are in the units of the columns. The indicators of one column are summed into one term.
        """
        weights = self.compute_weights(neighborhood)
        if not self.term_count:
            return PredictionDecomposition(weights)
        query_count = len(neighborhood)
        batches = list(self._fit_batches(neighborhood, weights))
        slopes = np.concatenate([batch.coefficients[self._ridge_index] for batch in batches])
        slopes = slopes[np.arange(query_count), :, get_predicted_output_indices(predictions)]
        offsets = np.concatenate([batch.query_offsets for batch in batches])
        term_scales = np.concatenate([batch.term_scales for batch in batches])
        with np.errstate(all="ignore"):
            # A term that would overflow in the units of its column stays in the scaled units.
            term_scales[~np.isfinite(slopes * term_scales + offsets / term_scales)] = 1
        slopes = slopes * term_scales
        offsets = offsets / term_scales

        additive_terms = []
        for term_index, name in self.regressors.list_numeric_terms(self._degree):
            additive_terms.append(AdditiveTerm(f"slope on {name}", offsets[:, term_index], slopes[:, term_index]))
        for term_slice, name in self.regressors.list_categorical_terms():
            contributions = (offsets[:, term_slice] * slopes[:, term_slice]).sum(axis=1)
            additive_terms.append(AdditiveTerm(f"category of {name}", np.ones(query_count), contributions))
        outputs = np.concatenate([batch.compute_outputs()[self._ridge_index] for batch in batches])
        additive_terms.append(make_postprocessing_term(predictions, outputs))
        return PredictionDecomposition(weights, tuple(additive_terms))

    def evaluate_along_column(self, neighborhood: Neighborhood, column_index: int, shifts: FloatArray) -> FloatArray:
        """Evaluate the polynomial of the only query in `neighborhood`, with each of `shifts` added to one column."""
        [batch] = self._fit_batches(neighborhood, self.compute_weights(neighborhood))
        query_offsets = batch.query_offsets[0]
        term_indices = np.flatnonzero(self.regressors.numeric_column_indices == column_index)
        shifted_offsets = np.tile(query_offsets, (len(shifts), 1))
        shifted_offsets[:, term_indices] += shifts[:, None] * batch.term_scales[0, term_indices]
        if self._degree == 2:
            left, right = self.regressors.product_indices
            shifted_products = shifted_offsets[:, left] * shifted_offsets[:, right]
            shifted_offsets[:, len(self.regressors) :] += shifted_products - query_offsets[left] * query_offsets[right]
        return batch.output_means[0, 0] + shifted_offsets @ batch.coefficients[self._ridge_index, 0, :, 0]

    def _predict_all_ridges(self, neighborhood: Neighborhood) -> list[Predictions]:
        """Return the predictions for each of `candidate_ridges`.

        If a ridge is used, numeric predictions are clipped to near the range of the neighbors' targets.
        """
        case_index = neighborhood.case_index
        weights = self.compute_weights(neighborhood)
        batches = self._fit_batches(neighborhood, weights)
        outputs = np.concatenate([batch.compute_outputs() for batch in batches], axis=1)
        outputs = np.clip(outputs, -MAX_FITTED_VALUE, MAX_FITTED_VALUE)
        if any(self.candidate_ridges) and not case_index.cases.classes:
            min_targets = np.where(weights > 0, neighborhood.targets, np.inf).min(axis=1, keepdims=True)
            max_targets = np.where(weights > 0, neighborhood.targets, -np.inf).max(axis=1, keepdims=True)
            outputs = clip_to_target_range(outputs, min_targets, max_targets, self.has_negative_targets)
        return [decode_outputs(case_index, ridge_outputs) for ridge_outputs in outputs]

    def _fit_batches(self, neighborhood: Neighborhood, weights: FloatArray) -> Iterator[LocalModelBatch]:
        """Yield the local models of consecutive batches of queries.

        Large jobs use the compiled solver, and NumPy only for the fits that it reports as unreliable.
        """
        case_index = neighborhood.case_index
        ridges = self.candidate_ridges
        queries = self.regressors.encode_queries(neighborhood.query_values)
        point_indices = neighborhood.neighbors.point_indices
        targets = neighborhood.targets
        if self.neighbor_count == math.inf:
            is_active = weights.any(axis=0)
            if is_active.mean() < MAX_ACTIVE_FRACTION_FOR_PRUNING:
                point_indices = point_indices[:, is_active]
                weights = weights[:, is_active]
                targets = targets[:, is_active]

        def fit_with_numpy(rows: IntArray | slice) -> LocalModelBatch:
            return fit_weighted_least_squares(
                self.regressors,
                self._degree,
                ridges,
                queries=queries[:, rows],
                point_indices=np.ascontiguousarray(point_indices[rows]),
                weights=weights[rows],
                outputs=encode_targets(case_index, targets[rows]),
            )

        variable_count = self.term_count + max(len(case_index.cases.classes), 1)  # Terms plus outputs.
        neighbor_count = point_indices.shape[1]
        numpy_batch_size = MAX_CHUNK_CELLS // (variable_count * neighbor_count)
        if not _should_use_kernels(neighborhood, variable_count, neighbor_count):
            yield from map(fit_with_numpy, split_range(len(neighborhood), numpy_batch_size))
            return
        solver = NormalEquationsSolver.from_regressors(self.regressors, self._degree)
        for rows in split_range(len(neighborhood), MAX_CHUNK_CELLS // variable_count**2):
            with np.errstate(all="ignore"):
                batch, unreliable_rows = solver.fit_local_models(
                    queries.T[rows], point_indices[rows], weights[rows], targets[rows], ridges
                )
            for chunk in split_range(len(unreliable_rows), numpy_batch_size):
                batch.replace_rows(unreliable_rows[chunk], fit_with_numpy(rows.start + unreliable_rows[chunk]))
            yield batch


def _should_use_kernels(neighborhood: Neighborhood, variable_count: int, neighbor_count: int) -> bool:
    """Return whether the compiled solver supports the fits for `neighborhood`, and is faster than NumPy for the job."""
    if isinstance(neighborhood.case_index.distance, HaversineDistance):
        return False  # The kernels do not wrap longitudes.
    if variable_count > min(neighbor_count, MAX_TERMS_FOR_JIT):
        return False
    total_cell_count = len(neighborhood.all_queries) * variable_count * neighbor_count
    return total_cell_count >= MIN_CELLS_FOR_JIT and can_run_kernels()
