"""A fitted RBF network: f(x) = bias + the sum over units of weight * exp(-distance(center, x)² / (2 width²))."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.methods.outputs import (
    clip_to_target_range,
    decode_outputs,
    get_predicted_output_indices,
    make_postprocessing_term,
)
from ibl_cli.methods.rbf.centers import fill_missing_values, impute_from_nearest_centers
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import AdditiveTerm, PredictionDecomposition, Predictions
from ibl_cli.records import stored
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.brute_force import compute_pairwise_distances

MAX_CHUNK_CELLS = 200_000  # Limits the activations that are computed at once.
MAX_EXPLAINED_UNITS = 10  # An explanation lists this many units, and sums the others.
MIN_LOG_ACTIVATION = -150  # Products of smaller activations would be subnormal numbers, which are very slow.


def evaluate_gaussian(distances: FloatArray, widths: FloatArray | float) -> FloatArray:
    """Return exp(-(`distances` / `widths`)² / 2), but at least exp(MIN_LOG_ACTIVATION)."""
    with np.errstate(over="ignore"):
        exponents = distances / widths
        exponents *= exponents
    exponents *= -0.5
    np.fmax(exponents, MIN_LOG_ACTIVATION, out=exponents)
    return np.exp(exponents, out=exponents)


@stored(
    "Layer",
    "centers widths output_weights:weights bias fill_values:typical source_rows:sources is_output_clipped:limit",
)
@dataclass(frozen=True, eq=False)
class RbfParameters:
    """The learned parameters of a network, as a model file stores them.

    Attributes
    ----------
    centers : (units, columns) array
        Encoded like `Cases.values`.
    widths : (units,) array
        In the units of the distance.
    output_weights : (units, outputs) array
        There is one output for regression, and one per class for classification.
    bias : (outputs,) array
        The intercept of each output.
    fill_values : (columns,) array
        The values that replaced missing values in training.
    source_rows : (units,) array or None
        The index of the case at each center, or None if EM determined the centers.
    is_output_clipped : bool
        Whether numeric predictions are clipped to near the range of the training targets.
    """

    centers: FloatArray
    widths: FloatArray
    output_weights: FloatArray
    bias: FloatArray
    fill_values: FloatArray
    source_rows: IntArray | None
    is_output_clipped: bool


@dataclass(frozen=True, eq=False)
class RbfNetwork:
    """The predictor of the method `rbf`. It requires no neighbor search.

    In its methods, `values` is (queries, columns), and `is_column_absent` marks the columns that the queries lack.

    Attributes
    ----------
    parameters : RbfParameters
        The units and the output layer.
    case_index : CaseIndex
        The training cases, and the distance from a query to a center.
    """

    parameters: RbfParameters
    case_index: CaseIndex

    neighbor_count = 0
    has_adaptive_bandwidth = False

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return the network's predictions for the queries of `neighborhood`."""
        outputs = self.compute_outputs(neighborhood.query_values, neighborhood.all_queries.is_column_absent)
        return self.convert_to_predictions(outputs)

    def explain(self, neighborhood: Neighborhood, predictions: Predictions) -> PredictionDecomposition:
        """Decompose `predictions` into the bias, activation times weight of the most active units, and the rest."""
        parameters = self.parameters
        values = neighborhood.query_values
        is_column_absent = neighborhood.all_queries.is_column_absent
        distances = self.compute_center_distances(values, is_column_absent)
        activations = evaluate_gaussian(distances, parameters.widths)
        outputs = self.compute_outputs(values, is_column_absent)
        output_indices = get_predicted_output_indices(predictions)
        rows = np.arange(len(neighborhood))
        ones = np.ones(len(neighborhood))

        terms = [AdditiveTerm("bias", ones, parameters.bias[output_indices])]
        top_units = np.argsort(distances / parameters.widths, axis=1, kind="stable")[:, :MAX_EXPLAINED_UNITS]
        for unit_indices in top_units.T:
            unit_term = AdditiveTerm(
                name=self.format_unit_names(unit_indices),
                coefficient=activations[rows, unit_indices],
                value=parameters.output_weights[unit_indices, output_indices],
                distance=distances[rows, unit_indices],
            )
            terms.append(unit_term)
        unlisted_count = len(parameters.widths) - MAX_EXPLAINED_UNITS
        if unlisted_count > 0:
            remainder = outputs[rows, output_indices] - sum(term.coefficient * term.value for term in terms)
            terms.append(AdditiveTerm(f"the other units ({unlisted_count:,})", ones, remainder))
        terms.append(make_postprocessing_term(predictions, outputs))
        return PredictionDecomposition(None, tuple(terms))

    def compute_center_distances(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Return the (queries, units) distances from `values` to the centers, after imputing missing values.

        Omitting a column instead would shorten all distances and raise all activations. A column that had missing
        values in training is imputed as in training; any other from the centers nearest in the remaining columns.
        """
        is_missing = np.isnan(values)
        if not is_missing.any():
            return self._measure_distances(values)
        values = fill_missing_values(self.case_index.distance, values, self.parameters.fill_values, is_column_absent)
        needs_donor = is_missing & self._is_column_complete
        rows = np.flatnonzero(needs_donor.any(axis=1))
        if len(rows):
            incomplete_values = np.where(needs_donor[rows], np.nan, values[rows])
            donor_values = impute_from_nearest_centers(
                self.case_index, self.parameters.centers, self._measure_distances(incomplete_values)
            )
            values = values.copy()
            values[rows] = np.where(needs_donor[rows], donor_values, incomplete_values)
        return self._measure_distances(values)

    def compute_activations(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Return the (queries, units) activations at `values`, which lie between 0 and 1."""
        return evaluate_gaussian(self.compute_center_distances(values, is_column_absent), self.parameters.widths)

    def compute_outputs(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Return the (queries, outputs) raw outputs at `values`."""
        parameters = self.parameters
        weighted_sums = []
        for rows in split_range(len(values), MAX_CHUNK_CELLS // len(parameters.widths)):
            activations = self.compute_activations(values[rows], is_column_absent)
            # One matrix product per query, so that the other queries cannot change its rounding.
            weighted_sums.append((activations[:, None, :] @ parameters.output_weights)[:, 0])
        return np.concatenate(weighted_sums) + parameters.bias

    def convert_to_predictions(self, outputs: FloatArray) -> Predictions:
        """Convert raw (queries, outputs) `outputs` to class probabilities, or to optionally clipped numbers."""
        if self.parameters.is_output_clipped and not self.case_index.cases.classes:
            min_target, max_target = self._target_range
            outputs = clip_to_target_range(outputs, min_target, max_target, allow_negative=min_target < 0)
        return decode_outputs(self.case_index, outputs)

    def format_unit_names(self, unit_indices: IntArray) -> list[str]:
        """Return a label for each of `unit_indices`: the ID of the unit's case if it has one, otherwise its number."""
        source_rows = self.parameters.source_rows
        if source_rows is None:
            return [f"unit {unit_index + 1}" for unit_index in unit_indices]
        case_ids = self.case_index.cases.ids.take(source_rows[unit_indices]).to_pylist()
        return [f"unit on case {case_id}" for case_id in case_ids]

    def _measure_distances(self, values: FloatArray) -> FloatArray:
        """Return the (queries, units) distances from `values` to the centers, without imputation."""
        distance = self.case_index.distance
        return compute_pairwise_distances(distance, distance.embed_rows(values), self._center_points)

    @cached_property
    def _is_column_complete(self) -> BoolArray:
        """A mask of the columns that had no missing value in training."""
        return ~np.isnan(self.case_index.cases.values.min(axis=0))

    @cached_property
    def _center_points(self) -> FloatArray:
        return self.case_index.distance.embed_rows(self.parameters.centers)

    @cached_property
    def _target_range(self) -> tuple[float, float]:
        """The smallest and the largest target among the cases with a positive weight."""
        targets = self.case_index.targets
        if self.case_index.sample_weights is not None:
            targets = targets[self.case_index.sample_weights > 0]
        return targets.min(), targets.max()
