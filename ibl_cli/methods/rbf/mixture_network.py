"""An RBF network whose centers come from a Gaussian mixture.

It is trained in two stages, as in Moody and Darken (1989). EM determines each unit's center and radius without the
targets. A unit's width is its radius times a common factor, and the output layer is a ridge regression; that factor
and the ridge are selected by leave-one-out error.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.errors import format_count
from ibl_cli.methods.outputs import find_min_error_index
from ibl_cli.methods.rbf.centers import compute_centers, compute_euclidean_coordinates
from ibl_cli.methods.rbf.compiled_gaussians import evaluate_gaussian_compiled, should_use_kernels
from ibl_cli.methods.rbf.gaussian_mixture import fit_gaussian_mixture
from ibl_cli.methods.rbf.network import (
    MAX_CHUNK_CELLS,
    MIN_LOG_ACTIVATION,
    RbfNetwork,
    RbfParameters,
    evaluate_gaussian,
)
from ibl_cli.methods.rbf.ridge_regression import SpectralRidgeSolver, compute_moments
from ibl_cli.methods.rbf.training_set import (
    MAX_VALIDATION_ROWS,
    RbfFitResult,
    RbfTrainingSet,
    compute_median_distance,
    round_to_two_digits,
)
from ibl_cli.runtime.context import track_progress
from ibl_cli.runtime.parallel import map_in_parallel, split_range
from ibl_cli.search.brute_force import compute_candidate_distances, compute_pairwise_distances
from ibl_cli.settings.model_settings import Settings

INITIAL_WIDTH_FACTORS = (1.0, 25.0, 10.0, 4.0, 2.0, 0.5)  # The first round of the search for the width factor.
WIDTH_REFINEMENT_FACTORS = ((1.41, 1 / 1.41), (1.19, 1 / 1.19))  # Later rounds, as multiples of the best factor so far.
CANDIDATE_RIDGES = 10 ** np.arange(2, -10.1, -0.5)  # Times the mean sample weight.
EM_START_COUNT = 4  # Random initializations, since EM finds only a local optimum.
MAX_UNITS_FOR_RESTARTS = 250  # With more units, the results of different initializations differ little.
MAX_VALIDATION_OUTPUTS = 15_000  # The rows times outputs on which a width factor and a ridge are scored,
MIN_VALIDATION_ROWS = 500  # unless that would be fewer rows than this.
ORIGIN_ROW_COUNT = 500  # The origin for `compute_moments` needs only to be near the mean, so a few rows suffice.
MIN_CHUNK_ROWS = 512  # Each chunk adds a (units, units) matrix, which must not dominate its cost.


@dataclass(frozen=True, eq=False)
class MixtureCenters:
    """The units that one run of EM has found.

    Attributes
    ----------
    centers : (units, columns) array
        Encoded like `Cases.values`.
    radii : (units,) array
        The root mean square distance of each Gaussian from its center, in the units of the model's distance.
    convergence_message : str
        A description of the run, for the summary of the fit.
    """

    centers: FloatArray
    radii: FloatArray
    convergence_message: str


@dataclass(frozen=True, eq=False)
class HiddenLayer:
    """A candidate hidden layer, with the best ridge for its output layer.

    Attributes
    ----------
    mixture_centers : MixtureCenters
        The centers and radii.
    width_factor : float or None
        The ratio of each width to its unit's radius, or None if the user set the width.
    widths : (units,) array
        In the units of the distance.
    ridge : float
        The candidate ridge with the lowest error.
    leave_one_out_error : float
        That error, from `RbfTrainingSet.compute_penalized_error`.
    """

    mixture_centers: MixtureCenters
    width_factor: float | None
    widths: FloatArray
    ridge: float
    leave_one_out_error: float


def select_hidden_layer(
    training_set: RbfTrainingSet, rows: IntArray, unit_counts: list[int], settings: Settings
) -> HiddenLayer:
    """Return the hidden layer with the lowest leave-one-out error on the sample `rows` of `training_set`.

    EM runs once for each of `unit_counts`. For a single count it runs from several initializations, and the restarts
    reuse the width factor that was selected for the first.
    """
    should_restart = len(unit_counts) == 1 and unit_counts[0] <= MAX_UNITS_FOR_RESTARTS
    runs = list(product(unit_counts, range(EM_START_COUNT if should_restart else 1)))
    with track_progress("Placing the centers by EM, and choosing their widths", len(runs)) as progress:
        mixtures = list(map_in_parallel(lambda run: _fit_centers(training_set, rows, *run), runs))
        layers = []
        for mixture_centers in mixtures[: len(unit_counts)]:
            layers.append(_WidthSearch(training_set, rows, mixture_centers, settings).select_width_factor())
            progress.completed_steps += 1
        best_layer = _select_best_layer(layers)

        def evaluate_restart(mixture_centers: MixtureCenters) -> HiddenLayer:
            width_search = _WidthSearch(training_set, rows, mixture_centers, settings)
            layer = width_search.evaluate_width_factor(best_layer.width_factor)
            progress.completed_steps += 1
            return layer

        return _select_best_layer([best_layer, *map_in_parallel(evaluate_restart, mixtures[len(unit_counts) :])])


def fit_output_layer(training_set: RbfTrainingSet, hidden_layer: HiddenLayer, settings: Settings) -> RbfFitResult:
    """Fit the output weights for `hidden_layer` to all rows of `training_set`, and return the complete network."""
    distance = training_set.case_index.distance
    centers = hidden_layer.mixture_centers.centers
    widths = hidden_layer.widths
    ridge = hidden_layer.ridge
    center_points = distance.embed_rows(centers)
    validation_rows = training_set.draw_sample(MAX_VALIDATION_ROWS)
    validation_activations = evaluate_gaussian(
        training_set.compute_center_distances(validation_rows, center_points), widths
    )
    origin = validation_activations.mean(axis=0)

    def compute_chunk_moments(rows: slice) -> FloatArray:
        distances = compute_pairwise_distances(distance, training_set.points[rows], center_points)
        activations = _compute_activations(training_set, distances, widths)
        return compute_moments(training_set, rows, activations, origin)

    chunks = _split_rows(len(training_set), len(centers))
    moments = np.zeros(())
    with track_progress("Solving for the output weights", len(chunks)) as progress:
        for chunk_moments in map_in_parallel(compute_chunk_moments, chunks):
            moments = moments + chunk_moments
            progress.completed_steps += 1
        solver = SpectralRidgeSolver.from_moments(moments, origin)
    output_weights = solver.compute_output_weights(ridge)
    parameters = RbfParameters(
        centers=centers,
        widths=widths,
        output_weights=output_weights,
        bias=training_set.output_mean + solver.mean_outputs - solver.mean_activations @ output_weights,
        fill_values=training_set.fill_values,
        source_rows=None,
        is_output_clipped=ridge > 0,
    )
    [outputs] = solver.predict_leave_one_out(training_set, validation_rows, validation_activations, [ridge])
    summary_items = {"EM": hidden_layer.mixture_centers.convergence_message}
    if hidden_layer.width_factor:
        width_range = f"{widths.min():.3g} to {widths.max():.3g}"
        summary_items["widths"] = f"{width_range}, each {hidden_layer.width_factor:g} times its unit's radius"
    return RbfFitResult(RbfNetwork(parameters, training_set.case_index), settings.width, ridge, outputs, summary_items)


def _fit_centers(training_set: RbfTrainingSet, rows: IntArray, unit_count: int, start_index: int) -> MixtureCenters:
    """Run EM with `unit_count` Gaussians on `rows`. `start_index` selects the random initialization."""
    case_index = training_set.case_index
    points = training_set.points[rows]
    coordinates = compute_euclidean_coordinates(case_index.distance, points)
    seed = [training_set.seed, start_index]
    mixture = fit_gaussian_mixture(coordinates, training_set.sample_weights[rows], unit_count, seed)
    centers = compute_centers(case_index, training_set.values[rows], mixture.responsibilities, training_set.fill_values)

    # The variance of a unit with very few rows is unreliable, so each unit gets one pseudo-row of the mean variance.
    row_counts = mixture.responsibilities.sum(axis=0) * len(rows)
    mean_variance = np.average(mixture.variances, weights=row_counts)
    variances = (row_counts * mixture.variances + mean_variance) / (row_counts + 1)

    # Convert from Euclidean coordinates to the model's distance, by the ratio of their medians over random pairs.
    # The cases are sorted by a hash, so a fixed offset gives random pairs.
    partner_rows = np.roll(np.arange(len(rows)), len(rows) // 2)
    model_distances = compute_candidate_distances(case_index.distance, points, points, partner_rows[:, None])
    euclidean_distances = np.linalg.norm(coordinates - coordinates[partner_rows], axis=1)
    distance_ratio = compute_median_distance(model_distances) / compute_median_distance(euclidean_distances)
    radii = np.sqrt(variances * max(coordinates.shape[1], 1)) * distance_ratio

    status = "converged" if mixture.has_converged else "had not converged"
    message = f"{status} after {format_count(len(mixture.log_likelihoods) - 1, 'iteration')}"
    if len(rows) < len(training_set):
        message += f", on a sample of {len(rows):,} cases"
    return MixtureCenters(centers, radii, message)


class _WidthSearch:
    """Evaluates width factors for fixed centers on the sample `rows`, computing the distances only once."""

    def __init__(
        self, training_set: RbfTrainingSet, rows: IntArray, mixture_centers: MixtureCenters, settings: Settings
    ) -> None:
        self.training_set = training_set
        self.rows = rows
        self.mixture_centers = mixture_centers
        self.fixed_width = settings.width
        if settings.ridge is None:
            mean_weight = training_set.sample_weights.mean()
            self.ridges = [round_to_two_digits(factor * mean_weight) for factor in CANDIDATE_RIDGES]
        else:
            self.ridges = [settings.ridge]
        center_points = training_set.case_index.distance.embed_rows(mixture_centers.centers)
        self.distances = training_set.compute_center_distances(rows, center_points)

    def select_width_factor(self) -> HiddenLayer:
        """Return the best layer of a coarse-to-fine search over width factors, or the layer with the fixed width."""
        if self.fixed_width:
            return self.evaluate_width_factor(None)
        best_layer = _select_best_layer(list(map_in_parallel(self.evaluate_width_factor, INITIAL_WIDTH_FACTORS)))
        for multipliers in WIDTH_REFINEMENT_FACTORS:
            best_factor = best_layer.width_factor or 1
            factors = [round_to_two_digits(best_factor * multiplier) for multiplier in multipliers]
            best_layer = _select_best_layer([best_layer, *map_in_parallel(self.evaluate_width_factor, factors)])
        return best_layer

    def evaluate_width_factor(self, width_factor: float | None) -> HiddenLayer:
        """Return the layer for `width_factor`, or for the fixed width if it is None, with its best ridge."""
        training_set = self.training_set
        radii = self.mixture_centers.radii
        unit_count = len(radii)
        widths = np.full(unit_count, self.fixed_width) if width_factor is None else radii * width_factor
        origin = evaluate_gaussian(self.distances[:ORIGIN_ROW_COUNT], widths).mean(axis=0)
        moments = np.zeros(())
        for chunk in _split_rows(len(self.rows), unit_count):
            activations = _compute_activations(training_set, self.distances[chunk], widths)
            moments = moments + compute_moments(training_set, self.rows[chunk], activations, origin)
        solver = SpectralRidgeSolver.from_moments(moments, origin)

        output_count = training_set.centered_outputs.shape[1]
        validation_rows = self.rows[: max(MAX_VALIDATION_OUTPUTS // output_count, MIN_VALIDATION_ROWS)]
        chunk_outputs = []
        for chunk in _split_rows(len(validation_rows), unit_count):
            activations = _compute_activations(training_set, self.distances[chunk], widths)
            chunk_outputs.append(
                solver.predict_leave_one_out(training_set, validation_rows[chunk], activations, self.ridges)
            )
        errors = [
            training_set.compute_penalized_error(validation_rows, outputs, ridge)
            for outputs, ridge in zip(np.concatenate(chunk_outputs, axis=1), self.ridges, strict=True)
        ]
        best_index = find_min_error_index(errors)
        return HiddenLayer(self.mixture_centers, width_factor, widths, self.ridges[best_index], errors[best_index])


def _compute_activations(training_set: RbfTrainingSet, distances: FloatArray, widths: FloatArray) -> FloatArray:
    """Return `evaluate_gaussian` of the (rows, units) `distances`, by a kernel if `training_set` is large."""
    if should_use_kernels(len(training_set), len(widths)):
        return evaluate_gaussian_compiled(distances, widths, MIN_LOG_ACTIVATION)
    return evaluate_gaussian(distances, widths)


def _select_best_layer(layers: list[HiddenLayer]) -> HiddenLayer:
    return layers[find_min_error_index([layer.leave_one_out_error for layer in layers])]


def _split_rows(row_count: int, unit_count: int) -> list[slice]:
    return split_range(row_count, max(MAX_CHUNK_CELLS // unit_count, MIN_CHUNK_ROWS))
