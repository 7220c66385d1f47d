"""De-duplication: the clusters of the records of one table that are the same entity.

A Fellegi-Sunter mixture gives the first clusters. A logistic regression is then trained to tell the pairs within those
clusters from the others, and the records are clustered again. That teaches it the differences that occur between
records which a third one connects. Where a mixture cannot be estimated, a model of `fixed_models` takes its place.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import Float32Array, FloatArray, IntArray
from ibl_cli.matching.candidates import (
    Candidates,
    encode_pairs,
    find_neighbors,
    merge_candidates,
)
from ibl_cli.matching.classifier import (
    LABEL_WEIGHT,
    build_field_features,
    fit_logistic,
    sample_training_pairs,
    to_probabilities,
)
from ibl_cli.matching.clustering import connect_components, list_members, merge_clusters
from ibl_cli.matching.comparison import Comparisons, compare_pairs, map_comparisons, pair_records, sample_random_pairs
from ibl_cli.matching.field_roles import has_identifiers
from ibl_cli.matching.fixed_models import score_copies, score_measurements, score_names
from ibl_cli.matching.labels import Labels
from ibl_cli.matching.mixture import TrainingPairs, fit_mixture
from ibl_cli.matching.records import Records
from ibl_cli.runtime.context import track_progress
from ibl_cli.search.posting_search import PostingIndex, build_posting_index

type LogOddsModel = Callable[[Comparisons], np.ndarray]

NEIGHBOR_COUNT = 10
MEASUREMENT_NEIGHBOR_COUNT = 4  # Only near copies of measurements match, and those are among the very nearest.
MAX_TRAINING_PAIRS = 20_000
RANDOM_PAIR_COUNT = 10_000
SAMPLING_EXPONENT = 3  # A candidate is sampled for training in proportion to its cosine to this power.
MIN_SAMPLING_PRIORITY = 0.01
MIN_PLAUSIBLE_PROBABILITY = 3e-4  # Candidates that the first model puts below this are not scored again.
MIN_EDGE_PROBABILITY = 0.25  # Two clusters are compared if a candidate pair between them reaches this or the threshold.
TRAINING_THRESHOLD = 0.45  # Clusters that serve as training labels do not depend on the user's threshold.

# EM cannot identify the classes from fewer fields, or estimate them from fewer records. Wider tables would be slow.
MIXTURE_FIELD_COUNTS = range(3, 101)
MIN_MIXTURE_RECORDS = 50

REFINEMENT_COUNT = 2
NEWTON_STEP_COUNT = 5
MAX_MIXTURE_LOG_ODDS = 12.0  # As a feature. Beyond this, the mixture's independence assumption is all that speaks.
MAX_RANDOM_PAIR_WEIGHT = 20.0  # In the regression, so that no single random pair dominates it.
PRIOR_PRECISION = 1.0

# The candidates of a record in a large cluster all lie within it, so a few of its records search again outside it.
MAX_EXPANSION_COUNT = 4
EXPANDING_RECORD_COUNT = 8


@dataclass(frozen=True, eq=False)
class Clustering:
    """The entities of a table.

    Attributes
    ----------
    clusters
        (n,) the cluster of each record, which is one of its records.
    pairs, probabilities
        The plausible candidate pairs, and the (m,) probability of each. A record is paired with itself if it has
        several rows.
    """

    clusters: IntArray
    pairs: Candidates
    probabilities: FloatArray


@dataclass(frozen=True, eq=False)
class _TrainingSample:
    """The `comparisons` of a sample of all pairs, and their weights and labels in `pairs`."""

    comparisons: Comparisons
    pairs: TrainingPairs


class _PairCache:
    """Computes the probability of a pair under a model once, or looks its label up."""

    def __init__(self, records: Records, model: LogOddsModel, labels: Labels) -> None:
        self.records = records
        self.model = model
        self.labels = labels
        self.keys = np.array([np.iinfo(np.int64).max])  # Sorted. The sentinel keeps each search within the array.
        self.log_odds = np.zeros(1)

    def get_log_odds(self, left: IntArray, right: IntArray) -> FloatArray:
        """Return the model's log odds for each pair of the records `left` and `right`."""
        keys, key_indices = np.unique(encode_pairs(left, right), return_inverse=True)
        positions = np.searchsorted(self.keys, keys)
        is_new = self.keys[positions] != keys
        if is_new.any():
            new_log_odds = map_comparisons(self.model, self.records, *np.divmod(keys[is_new], 1 << 32))
            self.keys = np.insert(self.keys, positions[is_new], keys[is_new])
            self.log_odds = np.insert(self.log_odds, positions[is_new], new_log_odds)
        return self.log_odds[np.searchsorted(self.keys, keys)][key_indices]

    def get_probabilities(self, left: IntArray, right: IntArray) -> FloatArray:
        """Return the label of each pair of the records `left` and `right` or, without one, its probability."""
        known_targets = self.labels.look_up(left, right)
        return np.where(np.isnan(known_targets), to_probabilities(self.get_log_odds(left, right)), known_targets)


def cluster_records(records: Records, labels: Labels, threshold: float, measurement_offset: float = 0) -> Clustering:
    """Return the clusters of `records` whose mean probability of a match between their parts reaches `threshold`.

    `measurement_offset` is added to the log odds if the records have no identifiers.
    """
    index = build_posting_index(records.vectors, 0, len(records))
    pairs = _find_candidates(records, index, labels)
    with track_progress("Learning"):
        model, sample = _choose_model(records, pairs, labels, measurement_offset)
        cache = _PairCache(records, model, labels)
        is_plausible = cache.get_probabilities(pairs.left, pairs.right) > MIN_PLAUSIBLE_PROBABILITY
        pairs = pairs.select(is_plausible | (pairs.left == pairs.right))
        if sample is not None:
            cache = _refine_model(index, pairs, cache, sample)
    with track_progress("Clustering"):
        clusters = _form_clusters(index, pairs, cache, threshold)
        # Each record keeps a pair within its cluster, even if that was reached only through other records.
        members = np.flatnonzero(clusters != np.arange(len(records)))
        pairs = merge_candidates(pairs, pair_records(records, clusters[members], members))
    return Clustering(clusters, pairs, _score_final_pairs(pairs, cache))


def _choose_model(
    records: Records, pairs: Candidates, labels: Labels, measurement_offset: float
) -> tuple[LogOddsModel, _TrainingSample | None]:
    """Return the first model for `records`, and the sample to refine it on if there is anything to learn from."""
    is_named = has_identifiers(records)
    can_estimate = is_named and len(records) >= MIN_MIXTURE_RECORDS and len(records.fields) in MIXTURE_FIELD_COUNTS
    sample = _compare_training_pairs(records, pairs, labels) if can_estimate or len(labels.left) else None
    if can_estimate and sample and (mixture := fit_mixture(records, sample.pairs)):
        return mixture.compute_log_odds, sample
    sample = sample if len(labels.left) else None
    if is_named and not can_estimate:
        return score_names, sample
    return lambda comparisons: score_measurements(comparisons) + measurement_offset, sample


def _score_final_pairs(pairs: Candidates, cache: _PairCache) -> FloatArray:
    """Return the probabilities of `pairs`. Equal rows match for certain if they are complete, and never if empty."""
    probabilities = cache.get_probabilities(pairs.left, pairs.right)
    self_pairs = np.flatnonzero(pairs.left == pairs.right)
    has_value = cache.records.cells[pairs.left[self_pairs]] >= 0
    probabilities[self_pairs[has_value.all(axis=1)]] = 1
    probabilities[self_pairs[~has_value.any(axis=1)]] = 0
    return probabilities


def _refine_model(index: PostingIndex, pairs: Candidates, cache: _PairCache, sample: _TrainingSample) -> _PairCache:
    """Return a cache for a regression on the model of `cache` and on the fields, which is trained on the clusters."""
    initial_model = cache.model

    def build_features(comparisons: Comparisons) -> Float32Array:
        log_odds = np.clip(initial_model(comparisons), -MAX_MIXTURE_LOG_ODDS, MAX_MIXTURE_LOG_ODDS)
        columns = np.column_stack([log_odds, np.ones(len(log_odds)), comparisons.cosines])
        return np.hstack([columns, build_field_features(comparisons, uses_coverage=False)], dtype=np.float32)

    def make_model(coefficients: FloatArray) -> LogOddsModel:
        return lambda comparisons: build_features(comparisons) @ coefficients.astype(np.float32)

    features = build_features(sample.comparisons)
    weights = np.minimum(sample.pairs.weights, np.where(sample.pairs.is_random, MAX_RANDOM_PAIR_WEIGHT, np.inf))
    prior_means = np.eye(1, features.shape[1])[0]  # The initial model, unchanged.
    prior_precisions = np.full(len(prior_means), PRIOR_PRECISION)
    coefficients = prior_means
    for _ in range(REFINEMENT_COUNT):
        clusters = _form_clusters(index, pairs, cache, TRAINING_THRESHOLD)
        targets = (clusters[sample.comparisons.left] == clusters[sample.comparisons.right]).astype(float)
        coefficients = fit_logistic(
            features, targets, weights, prior_means, prior_precisions, coefficients, NEWTON_STEP_COUNT
        )
        cache = _PairCache(cache.records, make_model(coefficients), cache.labels)
    return cache


def _find_candidates(records: Records, index: PostingIndex, labels: Labels) -> Candidates:
    """Return each record's nearest neighbors, each record of several rows with itself, and the labeled pairs."""
    neighbor_count = NEIGHBOR_COUNT if has_identifiers(records) else MEASUREMENT_NEIGHBOR_COUNT
    repeated = np.flatnonzero(records.row_counts > 1)
    return merge_candidates(
        find_neighbors(index, np.arange(len(records)), neighbor_count),
        pair_records(records, repeated, repeated),
        pair_records(records, labels.left, labels.right),
    )


def _compare_training_pairs(records: Records, pairs: Candidates, labels: Labels) -> _TrainingSample:
    """Return a weighted sample of all pairs of `records`: some of the candidate `pairs`, and random other ones."""
    is_labeled = ~np.isnan(labels.look_up(pairs.left, pairs.right))
    priorities = pairs.cosines.astype(float) ** SAMPLING_EXPONENT + MIN_SAMPLING_PRIORITY
    sample, weights = sample_training_pairs(priorities, is_labeled, MAX_TRAINING_PAIRS)
    weights[is_labeled[sample]] = LABEL_WEIGHT

    all_pair_count = len(records) * (len(records) - 1) // 2
    random_left, random_right = sample_random_pairs(records, min(RANDOM_PAIR_COUNT, all_pair_count))
    random_weight = all_pair_count / max(len(random_left), 1)
    is_other = ~np.isin(encode_pairs(random_left, random_right), encode_pairs(pairs.left, pairs.right))
    left = np.append(pairs.left[sample], random_left[is_other])
    right = np.append(pairs.right[sample], random_right[is_other])
    comparisons = compare_pairs(records, left, right)

    is_random = np.arange(len(left)) >= len(sample)
    known_targets = labels.look_up(left, right)
    seed_probabilities = np.where(is_random, 0, to_probabilities(score_copies(comparisons)))
    training_pairs = TrainingPairs(
        levels=comparisons.levels,
        weights=np.append(weights, np.full(is_other.sum(), random_weight)),
        is_random=is_random,
        probabilities=np.where(np.isnan(known_targets), seed_probabilities, known_targets),
        is_labeled=~np.isnan(known_targets),
    )
    return _TrainingSample(comparisons, training_pairs)


def _form_clusters(index: PostingIndex, pairs: Candidates, cache: _PairCache, threshold: float) -> IntArray:
    """Return the cluster of each record, starting from the labeled matches and the candidate `pairs`."""
    labels = cache.labels
    clusters = connect_components(len(cache.records), labels.left[labels.is_match], labels.right[labels.is_match])
    for _ in range(MAX_EXPANSION_COUNT + 1):
        edges = pairs.select(cache.get_probabilities(pairs.left, pairs.right) >= min(MIN_EDGE_PROBABILITY, threshold))
        merged_clusters = merge_clusters(clusters, edges.left, edges.right, cache.get_probabilities, threshold, labels)
        membership = list_members(merged_clusters)
        is_grown = membership.sizes > np.maximum(np.bincount(clusters, minlength=len(clusters)), NEIGHBOR_COUNT)
        clusters = merged_clusters
        if not is_grown.any():
            break
        steps = np.arange(EXPANDING_RECORD_COUNT) * membership.sizes[is_grown, None] // EXPANDING_RECORD_COUNT
        queries = membership.members[membership.starts[is_grown, None] + steps].ravel()
        pairs = find_neighbors(index, queries, NEIGHBOR_COUNT, groups=clusters)
    return clusters
