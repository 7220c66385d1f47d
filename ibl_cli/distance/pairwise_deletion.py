"""Pairwise deletion, the distance matrix's rule for missing values, as a `Distance` that a search can use."""

from dataclasses import dataclass, field, replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.distance.aggregation import Distance, LowerBound


@dataclass(frozen=True, eq=False)
class PairwiseDeletionDistance(Distance):
    """Applies `base_distance` with `skip_missing` always set. An undefined distance is infinite instead of NaN."""

    base_distance: Distance = field(kw_only=True)

    def embed_rows(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Convert `values` to the points of `base_distance`."""
        return self.base_distance.embed_rows(values, is_column_absent)

    def compute_distances(self, queries: FloatArray, cases: FloatArray, skip_missing: bool = True) -> FloatArray:
        """Return the distances under pairwise deletion, whatever the value of `skip_missing`."""
        distances = self.base_distance.compute_distances(queries, cases, skip_missing=True)
        return np.fmin(distances, np.inf)  # Replaces NaN by infinity.

    def build_lower_bound(self) -> LowerBound | None:
        """Return the bound of `base_distance`, with no cost for a value that is missing in a case.

        Rescaling to the total weight only increases a distance, so one bound serves every pattern of missing values.
        """
        lower_bound = self.base_distance.build_lower_bound()
        if lower_bound is None:
            return None
        return replace(lower_bound, missing_distances=np.zeros(len(lower_bound.missing_distances)))

    def build_binary_lower_bound(self) -> LowerBound | None:
        """Return the bound of `base_distance`, since binary cases have no missing values."""
        return self.base_distance.build_binary_lower_bound()

    def convert_norms_to_distances(self, norms: FloatArray, queries: FloatArray) -> FloatArray:
        """Convert `norms` as `base_distance` does, and rescale for the values that are missing in `queries`.

        Those values are skipped for every case, so each sum is rescaled by at least that factor.
        """
        distances = self.base_distance.convert_norms_to_distances(norms, queries)
        return distances * self.base_distance.compute_missing_correction(queries)
