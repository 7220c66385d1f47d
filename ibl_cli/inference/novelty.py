"""The novelty of a query: the rank of its mean neighbor distance among those of the cases themselves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import compute_neighbor_statistic
from ibl_cli.neighbors.case_index import Neighborhood
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.weighting import MIN_DENOMINATOR
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, sum_rows

MAX_REFERENCE_ROWS = 4_000  # A larger table is sampled, to bound the time of the calibration.
NOVELTY_NEIGHBOR_COUNT = 5  # Empirical.


class MeanNeighborDistance:
    """A `NeighborhoodEstimator` of the mean distance from a query to its nearest cases."""

    neighbor_count = NOVELTY_NEIGHBOR_COUNT
    has_adaptive_bandwidth = False

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return each query's mean neighbor distance, scaled up to compensate for its missing values."""
        neighborhood = neighborhood.truncate_to_k(self.neighbor_count)
        tie_weights = neighborhood.get_tie_weights(self.neighbor_count)
        distance_sums = sum_rows(tie_weights * neighborhood.neighbors.distances)
        mean_distances = distance_sums / np.maximum(sum_rows(tie_weights), MIN_DENOMINATOR)
        corrections = neighborhood.case_index.distance.compute_missing_correction(neighborhood.query_points)
        return Predictions(mean_distances[:, 0] * corrections)


@dataclass(frozen=True, eq=False)
class NoveltyScorer:
    """Converts mean neighbor distances to novelty scores from 0 to 1.

    Attributes
    ----------
    reference_distances
        The sorted leave-one-out `MeanNeighborDistance` of a sample of the cases.
    """

    reference_distances: FloatArray

    @classmethod
    def calibrate(cls, model: Model, absent_columns: BoolArray | None = None) -> Self:
        """Return the scorer for queries of `model` that lack `absent_columns`, by measuring the cases without them."""
        rows = sample_rows(len(model.cases), MAX_REFERENCE_ROWS, model.settings.seed)
        queries = model.case_index.make_queries(rows, absent_columns)
        distances = compute_neighbor_statistic(model.case_index, MeanNeighborDistance(), queries, excluded_rows=rows)
        return cls(np.sort(distances[~np.isnan(distances)]))

    def compute_scores(self, mean_distances: FloatArray) -> FloatArray:
        """Return the fraction of the reference distances below each of `mean_distances`, or NaN for an empty query."""
        ranks = np.searchsorted(self.reference_distances, mean_distances * (1 - TIE_TOLERANCE))
        fractions = ranks / max(len(self.reference_distances), 1)
        return np.where(np.isnan(mean_distances), np.nan, fractions)
