"""Chooses and builds the accelerator for a distance and a set of points. The choice affects only speed."""

from functools import partial
from typing import Literal

from ibl_cli.array_types import FloatArray
from ibl_cli.distance.aggregation import Distance, LowerBound
from ibl_cli.jit.loader import can_run_kernels
from ibl_cli.jit.target import MAX_REGISTER_BITS, detect_host_target
from ibl_cli.search.bitset import build_bitset_search
from ibl_cli.search.candidates import Accelerator
from ibl_cli.search.gemm import GemmSearch, find_euclidean_components
from ibl_cli.search.inverted_index import InvertedIndex, find_high_cardinality_component
from ibl_cli.search.kd_tree import KdTree
from ibl_cli.search.projection import has_low_rank
from ibl_cli.search.text_search import TextSearch
from ibl_cli.search.vector_search import build_column_search, build_coordinate_search

# "scan" forces brute force. "tree", "product" and "bits" force `KdTree`, `GemmSearch` and `BitsetSearch`, where the
# distance allows it.
type SearchStrategy = Literal["auto", "scan", "tree", "product", "bits"]

# These values are empirical.
MIN_GEMM_COMPONENTS = 8  # With fewer components, the k-d tree is used without a trial.
MAX_TREE_COMPONENTS = 128  # With more, the GEMM search is used without a trial.
MIN_EUCLIDEAN_FRACTION = 0.8  # The GEMM search filters by the Euclidean components alone, so they must predominate.
TRIAL_QUERY_COUNT = 32  # The points that serve as queries in a trial of the tree.
# A tree that scans more of the points loses to the GEMM search, whose pairs are cheaper, above all with AVX-512.
MAX_SCANNED_FRACTION = 0.4
MAX_SCANNED_FRACTION_WITH_AVX512 = 0.08
GEMM_COST_PER_CANDIDATE = 200  # Each candidate costs the GEMM search as much as this many scanned points cost the tree.


def build_accelerator(
    distance: Distance, points: FloatArray, strategy: SearchStrategy, candidate_count: int
) -> Accelerator | None:
    """Return the accelerator that should find `candidate_count` candidates among `points` fastest.

    Return None if `distance` has no suitable lower bound, or if kernels cannot run. `strategy` must not be "scan".
    """
    if strategy in ("auto", "bits"):
        bitset_search = build_bitset_search(points, distance.build_binary_lower_bound())
        if bitset_search is not None:
            return bitset_search
    lower_bound = distance.build_lower_bound()
    if lower_bound is None or not can_run_kernels():
        return None
    if len(lower_bound.scales) != points.shape[1]:  # The kernels check no index.
        raise ValueError(f"expected points with {len(lower_bound.scales)} components, got {points.shape[1]}")
    if lower_bound.vector_components:
        return build_column_search(points, lower_bound)
    if strategy == "auto" and _are_long_vectors(points, lower_bound):
        return build_coordinate_search(points)
    return _build_for_bound(points, lower_bound, strategy, candidate_count)


def _are_long_vectors(points: FloatArray, lower_bound: LowerBound) -> bool:
    """Return whether `points` are like embeddings: long, complete, under a plain Euclidean norm, and of high rank."""
    point_count, component_count = points.shape
    if not MAX_TREE_COMPONENTS < component_count < point_count or lower_bound.power != 2:
        return False
    is_unweighted = (lower_bound.scales == 1).all() and find_euclidean_components(points, lower_bound).all()
    return bool(is_unweighted) and not has_low_rank(points)


def _build_for_bound(
    points: FloatArray, lower_bound: LowerBound, strategy: SearchStrategy, candidate_count: int
) -> Accelerator:
    """Return an accelerator for `lower_bound`, wrapped in an `InvertedIndex` for each high-cardinality component."""
    if lower_bound.corpora:
        return TextSearch(points, lower_bound)
    component_index = None if strategy == "product" else find_high_cardinality_component(points, lower_bound)
    if component_index is None:
        return _build_tree_or_gemm(points, lower_bound, strategy, candidate_count)
    return InvertedIndex(
        points,
        lower_bound,
        component_index,
        build_remainder_accelerator=partial(_build_for_bound, strategy=strategy, candidate_count=candidate_count),
        build_fallback_accelerator=partial(KdTree, points, lower_bound),
    )


def _estimate_gemm_cost(point_count: int, candidate_count: int) -> float:
    """Return the number of points that a tree can scan in the time that the GEMM search takes for one query."""
    has_avx512 = detect_host_target().register_bits == MAX_REGISTER_BITS
    scanned_fraction = MAX_SCANNED_FRACTION_WITH_AVX512 if has_avx512 else MAX_SCANNED_FRACTION
    return scanned_fraction * point_count + GEMM_COST_PER_CANDIDATE * candidate_count


def _build_tree_or_gemm(
    points: FloatArray, lower_bound: LowerBound, strategy: SearchStrategy, candidate_count: int
) -> Accelerator:
    """Return a `KdTree`, unless the bound is Euclidean and a trial shows that the tree prunes too few points."""
    point_count, component_count = points.shape
    is_automatic = strategy == "auto"
    if lower_bound.power != 2 or strategy == "tree" or (is_automatic and component_count < MIN_GEMM_COMPONENTS):
        return KdTree(points, lower_bound)
    is_euclidean = find_euclidean_components(points, lower_bound)
    euclidean_threshold = MIN_EUCLIDEAN_FRACTION * component_count if is_automatic else 0
    if is_euclidean.sum() <= euclidean_threshold:
        return KdTree(points, lower_bound)
    if is_automatic and component_count <= MAX_TREE_COMPONENTS:
        tree = KdTree(points, lower_bound)
        trial_queries = points[:: max(1, point_count // TRIAL_QUERY_COUNT)].copy()
        tree_cost = tree.count_scanned_points(trial_queries, candidate_count + 1)  # Each query also finds itself.
        if tree_cost < _estimate_gemm_cost(point_count, candidate_count):
            return tree
    return GemmSearch(points, lower_bound, is_euclidean)
