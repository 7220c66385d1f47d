"""The local standard deviation of the target, which scales a prediction interval."""

import numpy as np

from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood, UniquePointMeans
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.weighting import compute_neighbor_weights
from ibl_cli.search.neighbor_lists import sum_rows

SPREAD_NEIGHBOR_COUNT = 20  # Empirical.
MIN_RELATIVE_VARIANCE = 1e-12  # Below this fraction of the second moment, a variance is rounding error.


class TargetSpreadEstimator:
    """A `NeighborhoodEstimator` of the standard deviation of the targets of a query's nearest cases.

    Attributes
    ----------
    target_median
        The origin of the moments. A central one limits the cancellation when the variance is computed from them.
    squared_deviations
        Each unique point's mean squared deviation of its targets from `target_median`.
    """

    neighbor_count = SPREAD_NEIGHBOR_COUNT
    has_adaptive_bandwidth = False

    def __init__(self, case_index: CaseIndex) -> None:
        self.case_index = case_index
        self.target_median = float(np.median(case_index.targets))
        deviations = case_index.targets - self.target_median
        self.squared_deviations = UniquePointMeans(case_index, deviations**2, case_index.sample_weights)

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return the weighted standard deviation of the targets around each query of `neighborhood`."""
        neighborhood = neighborhood.truncate_to_k(self.neighbor_count)
        weights = compute_neighbor_weights(neighborhood, self.neighbor_count, "uniform")
        first_moments = sum_rows(weights * (neighborhood.targets - self.target_median))
        second_moments = sum_rows(weights * self.squared_deviations.gather_means(neighborhood))
        variances = second_moments - first_moments**2
        variances = np.where(variances > MIN_RELATIVE_VARIANCE * second_moments, variances, 0)
        return Predictions(np.sqrt(variances[:, 0]))
