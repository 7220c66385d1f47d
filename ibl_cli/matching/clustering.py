"""Average-linkage clustering of records, in which the probabilities of pairs are computed on demand.

Two clusters merge if the mean probability of the pairs between them reaches the threshold. So one wrong pair does not
chain two entities together, as it would with connected components. Each round merges all reciprocal nearest neighbors
(Murtagh, 1983), and the mean is estimated from a sample of the pairs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.matching.candidates import encode_pairs, expand_counts
from ibl_cli.matching.labels import Labels

type PairScorer = Callable[[IntArray, IntArray], FloatArray]  # The probability of each pair of records.

SAMPLED_PAIR_COUNT = 12  # The pairs between two clusters from which their linkage is estimated.
SAMPLING_STRIDE = 1_000_003  # A prime, so that the sampled pairs are distinct.
# A cluster joins its nearest neighbor at once if that is this many times larger, since the linkages of the larger one
# hardly change. Otherwise a cluster of n records could take n rounds.
MIN_ABSORPTION_RATIO = 4
LINKAGE_DECIMALS = 2  # Linkages that are equal to this precision are ordered by a hash, for the same reason.
HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@dataclass(frozen=True, eq=False)
class Membership:
    """The records of each cluster. A cluster is named by one of its records.

    Attributes
    ----------
    sizes, starts
        (n,) the number of records of each cluster, and the position of the first in `members`.
    members
        (n,) the records, sorted by cluster.
    """

    sizes: IntArray
    starts: IntArray
    members: IntArray


def list_members(clusters: IntArray) -> Membership:
    """Return the records of each cluster, given the (n,) cluster of each record."""
    sizes = np.bincount(clusters, minlength=len(clusters))
    return Membership(sizes, np.cumsum(sizes) - sizes, np.argsort(clusters, kind="stable"))


def connect_components(count: int, left: IntArray, right: IntArray) -> IntArray:
    """Return the smallest node of the connected component of each of `count` nodes, given the edges `left`, `right`."""
    components: IntArray = np.arange(count)
    while (components[left] != components[right]).any():
        roots = np.sort([components[left], components[right]], axis=0)
        np.minimum.at(components, roots[1], roots[0])
        components = _follow_pointers(components)
    return components


def merge_clusters(
    clusters: IntArray, left: IntArray, right: IntArray, score_pairs: PairScorer, threshold: float, labels: Labels
) -> IntArray:
    """Return the (n,) `clusters` after merging. Only clusters that a pair of `left` and `right` connects may merge.

    No cluster gets both records of a pair that `labels` deny.
    """
    denied_left = labels.left[~labels.is_match]
    denied_right = labels.right[~labels.is_match]
    linkages = np.zeros(len(left))
    is_changed = np.ones(len(clusters), bool)
    while True:
        is_between = clusters[left] != clusters[right]
        keys, first_indices = np.unique(encode_pairs(clusters[left], clusters[right])[is_between], return_index=True)
        left, right = np.divmod(keys, 1 << 32)
        linkages = linkages[is_between][first_indices]
        membership = list_members(clusters)
        is_stale = is_changed[left] | is_changed[right]
        linkages[is_stale] = _estimate_linkages(membership, left[is_stale], right[is_stale], score_pairs)

        is_denied = np.isin(keys, encode_pairs(clusters[denied_left], clusters[denied_right]))
        edges = np.flatnonzero((linkages >= threshold) & ~is_denied)
        if not len(edges):
            return clusters
        edges = edges[np.lexsort([keys[edges] * HASH_MULTIPLIER, linkages[edges].round(LINKAGE_DECIMALS)])]
        is_constrained = np.zeros(len(clusters), bool)
        is_constrained[clusters[np.append(denied_left, denied_right)]] = True
        clusters = _choose_merges(left[edges], right[edges], membership.sizes, is_constrained)[clusters]
        is_changed = np.bincount(clusters, minlength=len(clusters)) != membership.sizes


def _choose_merges(left: IntArray, right: IntArray, sizes: IntArray, is_constrained: BoolArray) -> IntArray:
    """Return the cluster that each cluster becomes, given the edges `left`, `right` in ascending order of linkage."""
    edge_indices = np.arange(len(left))
    best_edges = np.full(len(sizes), -1)
    np.maximum.at(best_edges, left, edge_indices)
    np.maximum.at(best_edges, right, edge_indices)
    is_reciprocal = (best_edges[left] == edge_indices) & (best_edges[right] == edge_indices)
    targets = np.arange(len(sizes))
    targets[right[is_reciprocal]] = left[is_reciprocal]
    for source, target in ((left, right), (right, left)):
        is_absorbed = (best_edges[source] == edge_indices) & (sizes[target] >= MIN_ABSORPTION_RATIO * sizes[source])
        is_absorbed &= ~is_reciprocal & ~is_constrained[source]
        targets[source[is_absorbed]] = target[is_absorbed]
    return _follow_pointers(targets)


def _follow_pointers(parents: IntArray) -> IntArray:
    """Return the root of each node of the forest `parents`."""
    while (parents[parents] != parents).any():
        parents = parents[parents]
    return parents


def _estimate_linkages(membership: Membership, left: IntArray, right: IntArray, score_pairs: PairScorer) -> FloatArray:
    """Return the mean probability of the pairs of records between each of the clusters `left` and `right`."""
    pair_counts = membership.sizes[left] * membership.sizes[right]
    sample_sizes = np.minimum(pair_counts, SAMPLED_PAIR_COUNT)
    edges, counters = expand_counts(sample_sizes)
    left_positions, right_positions = np.divmod(
        counters * SAMPLING_STRIDE % pair_counts[edges], membership.sizes[right][edges]
    )
    left_records = membership.members[membership.starts[left][edges] + left_positions]
    right_records = membership.members[membership.starts[right][edges] + right_positions]
    return np.bincount(edges, score_pairs(left_records, right_records), len(left)) / sample_sizes
