"""The output layer of an RBF network, as a weighted ridge regression of the outputs on the activations.

The weights w minimize sum(sample_weight * (y - f(x))²) + ridge * |w|². The bias is not penalized. The solver needs
only second moments, which can be summed over chunks of rows.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.methods.rbf.training_set import RbfTrainingSet

# An eigenvalue of the scatter matrix below either limit is rounding error, and its direction gets no weight.
MIN_RELATIVE_EIGENVALUE = 1e-14  # As a fraction of the largest eigenvalue.
MIN_ACTIVATION_VARIANCE = 1e-24  # As a fraction of the total sample weight.
MAX_LEVERAGE = 1 - 1e-9  # A row with a higher leverage determines its own output, and cannot be left out.
MIN_LEVERAGE_COMPLEMENT = 1e-12  # Avoids a division by 0 for such a row, whose result is discarded.


def compute_moments(
    training_set: RbfTrainingSet, rows: IntArray | slice, activations: FloatArray, origin: FloatArray
) -> FloatArray:
    """Return the weighted Gram matrix of the columns (`activations` - `origin`, centered outputs, 1) over `rows`.

    `activations` is (rows, units). An `origin` near their mean avoids cancellation when the moments are centered.
    """
    unit_count = len(origin)
    design = np.empty((len(activations), unit_count + training_set.centered_outputs.shape[1] + 1))
    np.subtract(activations, origin, out=design[:, :unit_count])
    design[:, unit_count:-1] = training_set.centered_outputs[rows]
    design[:, -1] = 1
    sample_weights = training_set.sample_weights[rows]
    if (sample_weights != 1).any():
        design *= np.sqrt(sample_weights)[:, None]
    return design.T @ design


@dataclass(frozen=True, eq=False)
class SpectralRidgeSolver:
    """Solves the regression for any ridge from one eigendecomposition of the activations' scatter matrix.

    Attributes
    ----------
    total_weight : float
        The sum of the sample weights.
    mean_activations : (units,) array
        The weighted mean of the activations.
    mean_outputs : (outputs,) array
        The weighted mean of the centered outputs, which is nonzero on a sample.
    eigenvalues : (rank,) array
        The eigenvalues of the scatter matrix that exceed rounding error.
    eigenvectors : (units, rank) array
        Their eigenvectors.
    projected_cross_products : (rank, outputs) array
        The centered cross products of activations and outputs, in the basis of `eigenvectors`.
    """

    total_weight: float
    mean_activations: FloatArray
    mean_outputs: FloatArray
    eigenvalues: FloatArray
    eigenvectors: FloatArray
    projected_cross_products: FloatArray

    @classmethod
    def from_moments(cls, moments: FloatArray, origin: FloatArray) -> SpectralRidgeSolver:
        """Build the solver from `moments`, a sum of results of `compute_moments` with the same `origin`."""
        unit_count = len(origin)
        total_weight = moments[-1, -1]
        means = moments[-1, :-1] / total_weight
        scatter = moments[:-1, :-1] - total_weight * np.outer(means, means)
        eigenvalues, eigenvectors = np.linalg.eigh(scatter[:unit_count, :unit_count])
        min_eigenvalue = max(MIN_RELATIVE_EIGENVALUE * eigenvalues[-1], MIN_ACTIVATION_VARIANCE * total_weight)
        is_significant = eigenvalues > min_eigenvalue
        eigenvectors = eigenvectors[:, is_significant]
        return cls(
            total_weight=total_weight,
            mean_activations=origin + means[:unit_count],
            mean_outputs=means[unit_count:],
            eigenvalues=eigenvalues[is_significant],
            eigenvectors=eigenvectors,
            projected_cross_products=eigenvectors.T @ scatter[:unit_count, unit_count:],
        )

    def compute_output_weights(self, ridge: float) -> FloatArray:
        """Return the (units, outputs) weights for `ridge`."""
        return self.eigenvectors @ (self.projected_cross_products / (self.eigenvalues + ridge)[:, None])

    def predict_leave_one_out(
        self, training_set: RbfTrainingSet, rows: IntArray, activations: FloatArray, ridges: list[float]
    ) -> FloatArray:
        """Return the (ridges, rows, outputs) centered outputs at `rows`, each from a fit without that row.

        `activations` is (rows, units). The closed form y - residual / (1 - leverage) avoids refitting (Allen, 1974).
        A row whose leverage reaches MAX_LEVERAGE gets 0, which is the mean output.
        """
        projections = (activations - self.mean_activations) @ self.eigenvectors
        true_outputs = training_set.centered_outputs[rows][:, None]
        inverse_eigenvalues = 1 / np.add.outer(self.eigenvalues, ridges)
        projected_weights = inverse_eigenvalues[:, :, None] * self.projected_cross_products[:, None, :]
        fitted_outputs = np.tensordot(projections, projected_weights, 1) + self.mean_outputs
        unweighted_leverages = 1 / self.total_weight + (projections * projections) @ inverse_eigenvalues
        leverages = training_set.sample_weights[rows, None] * unweighted_leverages
        residuals = (true_outputs - fitted_outputs) / np.maximum(1 - leverages, MIN_LEVERAGE_COMPLEMENT)[:, :, None]
        outputs = np.where(leverages[:, :, None] < MAX_LEVERAGE, true_outputs - residuals, 0)
        return outputs.transpose(1, 0, 2)
