"""Measure how well a distance separates classes, by the silhouette coefficient (Rousseeuw, 1987)."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.matrix.pairwise_distances import BLOCK_CELLS, PairwiseDistances
from ibl_cli.runtime.dask_backend import execute_job

SILHOUETTE_BLOCK_CELLS = 5 * BLOCK_CELLS  # A block reduces to six numbers, so it can be larger than one for output.


@dataclass(frozen=True, eq=False)
class _SilhouetteJob:
    """A picklable job over blocks of rows of `pairs`, whose cases have the sorted, consecutive `class_codes`."""

    pairs: PairwiseDistances
    class_codes: IntArray

    def __call__(self, rows: slice) -> FloatArray:
        """Return [sums, counts] of the silhouettes, the within-class and the between-class distances of `rows`."""
        distances = self.pairs.compute_distances(rows)
        is_defined = ~np.isnan(distances)
        class_starts = np.flatnonzero(np.diff(self.class_codes, prepend=-1))
        # These have the shape (rows, classes).
        sums = np.add.reduceat(np.where(is_defined, distances, 0), class_starts, axis=1)
        counts = np.add.reduceat(is_defined, class_starts, axis=1, dtype=np.intp)
        is_same_class = self.class_codes[rows, None] == np.arange(len(class_starts))
        counts -= is_same_class  # Excludes a row's distance to itself.
        with np.errstate(invalid="ignore"):
            means = sums / counts
            within_means = means[is_same_class]
            nearest_other_means = np.fmin.reduce(np.where(is_same_class, np.nan, means), axis=1)
            silhouettes = (nearest_other_means - within_means) / np.maximum(within_means, nearest_other_means)
        silhouette_count = np.count_nonzero(~np.isnan(nearest_other_means))
        return np.array(
            [
                [np.nan_to_num(silhouettes).sum(), sums[is_same_class].sum(), sums[~is_same_class].sum()],
                [silhouette_count, counts[is_same_class].sum(), counts[~is_same_class].sum()],
            ]
        )


def compute_class_separation(
    pairs: PairwiseDistances, classes: FloatArray, scheduler: str | None = None
) -> dict[str, float]:
    """Return the mean silhouette, and the mean distances within and between `classes`, over the defined `pairs`.

    A row's silhouette is (b - a) / max(a, b), where a is its mean distance to its own class and b that to the nearest
    other class. It is 0 for the only row of a class. `scheduler` is an optional Dask address.
    """
    order = np.argsort(classes, kind="stable")
    _, class_codes = np.unique(classes[order], return_inverse=True)
    job = _SilhouetteJob(pairs.take_submatrix(order), class_codes)
    block_totals = list(execute_job(job, pairs.split_into_blocks(SILHOUETTE_BLOCK_CELLS), scheduler))
    sums, counts = np.sum(block_totals, axis=0)
    means = sums / np.where(counts > 0, counts, np.nan)
    return dict(zip(("silhouette", "within", "between"), means.tolist(), strict=True))
