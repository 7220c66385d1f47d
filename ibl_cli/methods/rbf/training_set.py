"""The training data, the error measure and the result type that both kinds of RBF network share."""

import math
from dataclasses import dataclass, field

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.methods.outputs import decode_outputs, encode_targets, select_squared_errors
from ibl_cli.methods.rbf.centers import compute_fill_values, fill_missing_values
from ibl_cli.methods.rbf.network import MAX_CHUNK_CELLS, RbfNetwork
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.model_selection import compute_losses
from ibl_cli.runtime.parallel import run_chunks, split_range
from ibl_cli.search.brute_force import compute_pairwise_distances

MAX_VALIDATION_ROWS = 2_000  # Limits the rows for which a fitted network computes leave-one-out outputs.
# A tiny ridge allows huge weights that cancel only near the cases, so it must be clearly better to be selected.
MIN_UNPENALIZED_RIDGE = 1e-4  # Times the mean sample weight.
SMALL_RIDGE_PENALTY = 0.04  # The relative increase of the error for each power of ten below that ridge.


@dataclass(frozen=True, eq=False)
class RbfTrainingSet:
    """The cases with a positive weight. A group of duplicates is one row, with the sum of their weights.

    Attributes
    ----------
    case_index : CaseIndex
        All cases, and the network's distance.
    case_indices : (rows,) array
        The index of each row in `case_index.cases`.
    values : (rows, columns) array
        The feature values, imputed with `fill_values`.
    points : (rows, components) array
        `values` in the coordinates of the distance.
    sample_weights : (rows,) array
        From row weights, class balancing and duplicates.
    centered_outputs : (rows, outputs) array
        The encoded targets minus `output_mean`.
    output_mean : (outputs,) array
        The weighted mean of the encoded targets.
    fill_values : (columns,) array
        The mean or the mode of each column.
    seed : int
        The random seed for samples and for EM.
    """

    case_index: CaseIndex
    case_indices: IntArray
    values: FloatArray
    points: FloatArray
    sample_weights: FloatArray
    centered_outputs: FloatArray
    output_mean: FloatArray
    fill_values: FloatArray
    seed: int

    @classmethod
    def from_case_index(cls, case_index: CaseIndex, seed: int) -> RbfTrainingSet:
        """Deduplicate, impute and encode the cases of `case_index`."""
        cases = case_index.cases
        case_weights = case_index.sample_weights_or_ones
        case_indices = cases.deduplicate_rows(np.flatnonzero(case_weights > 0))
        sample_weights = cases.sum_over_duplicates(case_weights)[case_indices]
        fill_values = compute_fill_values(case_index)
        values = fill_missing_values(case_index.distance, cases.values[case_indices], fill_values)
        outputs = encode_targets(case_index, case_index.targets[case_indices])
        # Averaging relative to the first row makes the mean of a constant output exact.
        output_mean = outputs[0] + np.average(outputs - outputs[0], axis=0, weights=sample_weights)
        return cls(
            case_index=case_index,
            case_indices=case_indices,
            values=values,
            points=case_index.distance.embed_rows(values),
            sample_weights=sample_weights,
            centered_outputs=outputs - output_mean,
            output_mean=output_mean,
            fill_values=fill_values,
            seed=seed,
        )

    def __len__(self) -> int:
        return len(self.case_indices)

    def draw_sample(self, max_rows: int) -> IntArray:
        """Return the indices of at most `max_rows` random rows. The same `max_rows` gives the same rows."""
        return sample_rows(len(self), max_rows, self.seed)

    def compute_center_distances(self, rows: IntArray, center_points: FloatArray) -> FloatArray:
        """Return the (rows, units) distances from `rows` to (units, components) `center_points`."""
        distance = self.case_index.distance
        distances = np.empty((len(rows), len(center_points)))

        def fill_chunk(chunk: slice) -> None:
            distances[chunk] = compute_pairwise_distances(distance, self.points[rows[chunk]], center_points)

        run_chunks(fill_chunk, split_range(len(rows), MAX_CHUNK_CELLS // len(center_points)))
        return distances

    def compute_penalized_error(self, rows: IntArray, outputs: FloatArray, ridge: float) -> float:
        """Return the weighted mean squared error or Brier score of the centered (rows, outputs) `outputs` at `rows`.

        The error is increased if `ridge` is positive but below MIN_UNPENALIZED_RIDGE.
        """
        sample_weights = self.sample_weights[rows]
        penalty_factor = 1.0
        if ridge:
            decades_below_limit = math.log10(MIN_UNPENALIZED_RIDGE * sample_weights.mean() / ridge)
            penalty_factor += SMALL_RIDGE_PENALTY * max(decades_below_limit, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            predictions = decode_outputs(self.case_index, outputs + self.output_mean)
            losses = compute_losses(predictions, self.case_index.targets[self.case_indices[rows]])
            mean_losses = losses @ sample_weights / sample_weights.sum()
            return penalty_factor * float(select_squared_errors(self.case_index, mean_losses))


@dataclass(frozen=True, eq=False)
class RbfFitResult:
    """A fitted network, with its hyperparameters and its leave-one-out outputs.

    Attributes
    ----------
    network : RbfNetwork
        The network, fitted to all rows.
    width : float or None
        The width of all units, or None if their widths differ.
    ridge : float
        The regularization strength of the output layer.
    leave_one_out_outputs : (rows, outputs) array
        The centered outputs at `RbfTrainingSet.draw_sample(MAX_VALIDATION_ROWS)`, each from a fit without that row.
    summary_items : dict
        Extra lines for the summary of the fit, by label.
    """

    network: RbfNetwork
    width: float | None
    ridge: float
    leave_one_out_outputs: FloatArray
    summary_items: dict[str, str] = field(default_factory=dict)


def round_to_two_digits(number: float) -> float:
    """Round `number` to two significant digits, so that a printed hyperparameter is exactly the one in use."""
    return float(f"{number:.2g}")


def compute_median_distance(distances: FloatArray) -> float:
    """Return the median of the positive `distances`, or 1 if there are none."""
    positive_distances = distances[distances > 0]
    return float(np.median(positive_distances)) if len(positive_distances) else 1.0
