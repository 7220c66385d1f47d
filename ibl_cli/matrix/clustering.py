"""Order the cases by hierarchical clustering with average linkage (UPGMA), so that similar cases are adjacent."""

from dataclasses import replace

import numpy as np
lazy from scipy.cluster.hierarchy import leaves_list, optimal_leaf_ordering

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.errors import DataError
from ibl_cli.matrix.pairwise_distances import PairwiseDistances
from ibl_cli.runtime.context import format_option, track_progress
from ibl_cli.runtime.memory import require_memory
from ibl_cli.runtime.parallel import map_in_parallel, run_chunks

MAX_CLUSTERING_ROWS = 50_000  # The full matrix then takes 20 GB.
MAX_OPTIMAL_ORDERING_ROWS = 400  # Optimal leaf ordering takes cubic time.


def compute_cluster_order(pairs: PairwiseDistances) -> tuple[IntArray, FloatArray | None]:
    """Cluster the cases of `pairs`, and return the leaf order and SciPy's linkage matrix (None for one case).

    An undefined distance counts as the largest defined one.
    """
    row_count = len(pairs.cases)
    option = format_option("order", "cluster")
    remedy = f"leave out {option}, or use fewer rows"
    if row_count > MAX_CLUSTERING_ROWS:
        raise DataError(f"{option} takes at most {MAX_CLUSTERING_ROWS:,} rows, and there are {row_count:,}; {remedy}")
    require_memory(np.dtype(float).itemsize * row_count**2, f"clustering {row_count:,} rows", remedy)
    if row_count < 2:
        return np.arange(row_count), None

    matrix = _compute_full_matrix(replace(pairs, queries=None))
    condensed_matrix = matrix[np.triu_indices(row_count, 1)] if row_count <= MAX_OPTIMAL_ORDERING_ROWS else None
    linkage = _compute_average_linkage(matrix)
    if condensed_matrix is not None:
        linkage = optimal_leaf_ordering(linkage, condensed_matrix)
    return leaves_list(linkage), linkage


def _compute_full_matrix(pairs: PairwiseDistances) -> FloatArray:
    """Return the matrix of `pairs`, finite and exactly symmetric; otherwise a nearest-neighbor chain could cycle."""
    matrix = np.empty((len(pairs.cases), len(pairs.cases)))
    blocks = pairs.split_into_blocks()

    def fill_block(rows: slice) -> float:
        """Fill `rows` from the diagonal on and their mirror image, and return their largest finite distance."""
        block = pairs.compute_distances(rows, first_column=rows.start)
        diagonal_square = block[:, : len(block)]
        diagonal_square[:] = np.minimum(diagonal_square, diagonal_square.T)
        matrix[rows, rows.start :] = block
        matrix[rows.start :, rows] = block.T
        return block.max(where=np.isfinite(block), initial=0)

    with track_progress("Measuring"):
        max_distance = max(map_in_parallel(fill_block, blocks))
        run_chunks(lambda rows: np.fmin(matrix[rows], max_distance, out=matrix[rows]), blocks)
    return matrix


def _compute_average_linkage(matrix: FloatArray) -> FloatArray:
    """Return SciPy's linkage matrix for average linkage, by the nearest-neighbor chain. Overwrites `matrix`.

    `scipy.cluster.hierarchy.linkage` needs the same CPU time and memory (3.6 s against 3.9 s, and 760 MB, for 10,000
    rows). It is not used because it reports no progress, and blocks Ctrl-C and every other signal for its whole run,
    which is quadratic in the row count. It also builds a different tree from tied distances.
    """
    row_count = len(matrix)
    linkage = np.empty((row_count - 1, 4))
    # Each row of `matrix` represents one cluster. A merged cluster takes the lower of its two rows.
    cluster_ids = np.arange(row_count)
    cluster_sizes = np.ones(row_count)
    retired_penalties = np.zeros(row_count)  # Infinite for a row that no longer represents a cluster.
    chain = [0]
    np.fill_diagonal(matrix, np.inf)
    with track_progress("Clustering", row_count - 1) as progress:
        for step in range(row_count - 1):
            # Extend the chain until its last two clusters are mutual nearest neighbors.
            while True:
                distances = matrix[chain[-1]] + retired_penalties
                nearest_row = int(distances.argmin())
                if len(chain) > 1 and distances[chain[-2]] <= distances[nearest_row]:
                    break
                chain.append(nearest_row)
            left, right = sorted((chain.pop(), chain.pop()))
            merged_size = cluster_sizes[left] + cluster_sizes[right]
            linkage[step] = cluster_ids[left], cluster_ids[right], matrix[left, right], merged_size

            left_fraction = cluster_sizes[left] / merged_size
            right_fraction = cluster_sizes[right] / merged_size
            mean_distances = matrix[left] * left_fraction + matrix[right] * right_fraction
            # A mean that is rounded to below both distances could invalidate the chain.
            mean_distances = np.maximum(mean_distances, np.minimum(matrix[left], matrix[right]))
            matrix[left] = mean_distances
            matrix[:, left] = mean_distances
            cluster_ids[left] = row_count + step
            cluster_sizes[left] = merged_size
            retired_penalties[right] = np.inf
            if not chain:
                chain.append(0)
            progress.completed_steps += 1
    return linkage
