"""Record linkage: the probability that a record of one table and a record of another are the same entity.

A fixed logistic model scores each candidate by how far its cosine exceeds those of the records' other candidates.
Self-training then adapts the model to the tables. Each round lets the candidates of a record compete, estimates how
many records have a partner and how many have several, and fits the model to the resulting probabilities. Those are
sharpened first (entropy minimization; Grandvalet and Bengio, 2004), so that a group of pairs survives only if it is
distinct from the near misses. Between tables without a common entity, no such group exists.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, Float32Array, FloatArray
from ibl_cli.matching.candidates import (
    Candidates,
    find_neighbors,
    merge_candidates,
    rank_within_groups,
)
from ibl_cli.matching.classifier import (
    LABEL_WEIGHT,
    MAX_LOG_ODDS,
    build_field_features,
    fit_logistic,
    sample_training_pairs,
    to_probabilities,
)
from ibl_cli.matching.comparison import LEVEL_BOUNDS, Comparisons, map_comparisons, pair_records
from ibl_cli.matching.competition import PartnerPrior, estimate_partner_prior, propagate_beliefs
from ibl_cli.matching.field_roles import flag_individual_fields, flag_key_fields, flag_name_fields
from ibl_cli.matching.labels import Labels
from ibl_cli.matching.records import Records
from ibl_cli.runtime.context import track_progress
from ibl_cli.search.posting_search import build_posting_index

NEIGHBOR_COUNT = 8  # The candidates of each record, in each direction.
# A candidate is compared in detail if it is among so many best of either record, or this far above the background.
COMPARED_RANK_COUNT = 3
MIN_COMPARED_EXCESS = 0.05

BACKGROUND_RANK_COUNT = 4  # A record's background is the mean cosine of this many near misses.
DEFAULT_BACKGROUND = 0.25  # Stands in for each near miss that a small table lacks.
MAX_BACKGROUND = 0.7  # Beyond this, the near misses are probably matches too.

# The fixed model, as the prior mean and precision of the coefficient of each feature. The means were fitted to the
# tuning sets of benchmarks/matching.py, and rounded.
PRIOR = {
    "intercept": (-3.5, 0.5),
    "cosine": (13.0, 0.3),
    "equal words": (4.0, 1.0),
    "background": (-12.0, 0.3),
    "both have codes": (1.5, 1.0),
    "code coverage": (0.0, 1.0),
    "conflicting fraction": (-2.5, 1.0),
    "two keys conflict": (-2.0, 1.0),
    "individual conflicts": (-1.0, 1.0),
}
CONFLICT_COLUMNS = [list(PRIOR).index(name) for name in ("two keys conflict", "individual conflicts")]
BACKGROUND_COLUMN = list(PRIOR).index("background")
FIELD_PRECISION = 1.0  # The features of single fields have a prior mean of 0.

MAX_CONFLICTING_NAME_COVERAGE = 0.65
MIN_EQUAL_COSINE = 0.95  # From here to 1, equal words set a product apart from its variants.
SERIAL_CONFLICT_COUNT = 6  # A different number in the only field weighs as much as this many conflicts.
KEY_CONFLICT_RAMP = (0.25, 0.5)  # Between these similarities, a key counts as partly conflicting.

# Self-training. The values are empirical.
ROUND_COUNT = 7
NEWTON_STEP_COUNT = 2
MAX_TRAINING_PAIRS = 20_000
MIN_SAMPLING_PRIORITY = 0.03
INITIAL_PRIOR = PartnerPrior(matched_fraction=0.5, log_factor=0.5, multiplicity=0.05)
SHARPENING_EXPONENT = 1.5
# Sharpening also erodes true matches, the more so the less similar they are. If most records have a partner, the tables
# do overlap, and the log odds are raised to make up for that. If few have one, they are lowered.
OVERLAP_SLOPE = 2.0
OVERLAP_INTERCEPT = -0.5
MIN_COMPETING_LOG_ODDS = -7.0  # Less probable pairs are left out of belief propagation.
# A dissimilarity of 1 - cosine scales the slope from this fraction of it, at 0, to all of it at TYPICAL_DISSIMILARITY.
MIN_OVERLAP_FACTOR = 0.5
TYPICAL_DISSIMILARITY = 0.4
# Relatives are as distinct from the near misses as matches are, so their conflicts also cost this much in every round.
CONFLICT_PENALTY = 0.5


@dataclass(frozen=True, eq=False)
class Links:
    """The candidate `pairs`, and the (m,) `probabilities` that they match."""

    pairs: Candidates
    probabilities: FloatArray


def link_records(records: Records, labels: Labels, are_independent: bool = False) -> Links:
    """Return the probabilities of the candidate pairs between the two tables of `records`.

    If `are_independent`, the candidates of a record do not compete. Otherwise the data decide how much they do.
    """
    pairs, backgrounds = _select_pairs(records, labels)
    is_key = flag_key_fields(records)
    is_individual = flag_individual_fields(records)
    is_short_name = is_key & flag_name_fields(records)
    features = map_comparisons(
        lambda block: _build_features(block, is_key, is_individual, is_short_name), records, pairs.left, pairs.right
    )
    features[:, BACKGROUND_COLUMN] = backgrounds
    known_targets = labels.look_up(pairs.left, pairs.right)
    return Links(pairs, _self_train(records, pairs, features, known_targets, are_independent))


def _select_pairs(records: Records, labels: Labels) -> tuple[Candidates, FloatArray]:
    """Return the pairs to compare in detail, and the background of each: the cosine that a near miss would have."""
    left_records = np.arange(records.left_count)
    right_records = np.arange(records.left_count, len(records))
    pairs = merge_candidates(
        find_neighbors(
            build_posting_index(records.vectors, records.left_count, len(records)), left_records, NEIGHBOR_COUNT
        ),
        find_neighbors(build_posting_index(records.vectors, 0, records.left_count), right_records, NEIGHBOR_COUNT),
        pair_records(records, labels.left, labels.right),
    )
    ranks = np.minimum(rank_within_groups(pairs.left, pairs.cosines), rank_within_groups(pairs.right, pairs.cosines))
    # A pair that is the best of neither record is a near miss, whatever the cardinality.
    near_misses = pairs.select(ranks > 0)
    excess_sums = np.zeros(len(records))
    for side in (near_misses.left, near_misses.right):
        is_counted = rank_within_groups(side, near_misses.cosines) < BACKGROUND_RANK_COUNT
        excess_sums += np.bincount(side[is_counted], near_misses.cosines[is_counted] - DEFAULT_BACKGROUND, len(records))
    record_backgrounds = DEFAULT_BACKGROUND + excess_sums / BACKGROUND_RANK_COUNT
    backgrounds = np.minimum((record_backgrounds[pairs.left] + record_backgrounds[pairs.right]) / 2, MAX_BACKGROUND)

    is_compared = (ranks < COMPARED_RANK_COUNT) | (pairs.cosines > backgrounds + MIN_COMPARED_EXCESS)
    is_compared |= ~np.isnan(labels.look_up(pairs.left, pairs.right))
    return pairs.select(is_compared), backgrounds[is_compared]


def _build_features(
    comparisons: Comparisons, is_key: BoolArray, is_individual: BoolArray, is_short_name: BoolArray
) -> Float32Array:
    """Return the features of PRIOR, with 0 for the background, and then those of each field."""
    pair_count = len(comparisons.left)
    low, high = KEY_CONFLICT_RAMP
    conflicts = np.fmax(np.minimum((high - comparisons.similarities) / (high - low), 1), 0)
    # The full names of relatives are half alike. Unlike a name and its abbreviation, each has a part of its own.
    coverages = np.maximum(comparisons.left_coverages, comparisons.right_coverages)
    name_conflicts = np.maximum(comparisons.similarities, coverages)[:, is_short_name] < MAX_CONFLICTING_NAME_COVERAGE
    has_other_serial = (comparisons.code_coverages < LEVEL_BOUNDS[-1]) & (is_key.sum() == len(is_key) == 1)
    columns: list[np.ndarray] = [
        np.ones(pair_count),
        comparisons.cosines,
        np.maximum(comparisons.cosines - MIN_EQUAL_COSINE, 0) / (1 - MIN_EQUAL_COSINE),
        np.zeros(pair_count),
        ~np.isnan(comparisons.code_coverages),
        np.fmax(comparisons.code_coverages, 0) ** 2,
        comparisons.sum_information()[1],
        np.clip(conflicts[:, is_key].sum(axis=1) - 1, 0, 1),
        conflicts[:, is_individual].sum(axis=1) + name_conflicts.sum(axis=1) + SERIAL_CONFLICT_COUNT * has_other_serial,
    ]
    return np.hstack(
        [np.column_stack(columns), build_field_features(comparisons, uses_coverage=True)], dtype=np.float32
    )


def _self_train(
    records: Records,
    pairs: Candidates,
    features: Float32Array,
    known_targets: FloatArray,
    are_independent: bool,
) -> FloatArray:
    """Return the probabilities of `pairs` after self-training. `known_targets` is NaN for a pair without a label."""
    field_priors = [(0, FIELD_PRECISION)] * (features.shape[1] - len(PRIOR))
    prior_means, prior_precisions = np.transpose([*PRIOR.values(), *field_priors])
    is_labeled = ~np.isnan(known_targets)
    penalties = CONFLICT_PENALTY * features[:, CONFLICT_COLUMNS].sum(axis=1, dtype=float)

    def infer_probabilities(coefficients: FloatArray, offset: float, priors: list[PartnerPrior]) -> FloatArray:
        log_odds = (
            features @ coefficients.astype(np.float32) - penalties + offset + sum(prior.log_factor for prior in priors)
        )
        log_odds[is_labeled] = np.where(known_targets[is_labeled], MAX_LOG_ODDS, -MAX_LOG_ODDS)
        left_multiplicity, right_multiplicity = (1 if are_independent else prior.multiplicity for prior in priors)
        competing = np.flatnonzero(log_odds > MIN_COMPETING_LOG_ODDS)
        probabilities = np.zeros(len(pairs))
        probabilities[competing] = propagate_beliefs(
            pairs.left[competing], pairs.right[competing], log_odds[competing], left_multiplicity, right_multiplicity
        )
        return np.where(is_labeled, known_targets, probabilities)

    coefficients = prior_means
    probabilities = infer_probabilities(coefficients, 0, [INITIAL_PRIOR] * 2)
    priorities = to_probabilities(features @ coefficients.astype(np.float32)) + MIN_SAMPLING_PRIORITY
    sample, sample_weights = sample_training_pairs(priorities, is_labeled, MAX_TRAINING_PAIRS)
    sample_weights[is_labeled[sample]] = LABEL_WEIGHT
    sample_features = features[sample]
    with track_progress("Learning", ROUND_COUNT) as progress:
        for _ in range(ROUND_COUNT):
            targets = probabilities**SHARPENING_EXPONENT
            targets /= targets + (1 - probabilities) ** SHARPENING_EXPONENT
            coefficients = fit_logistic(
                sample_features,
                targets[sample],
                sample_weights,
                prior_means,
                prior_precisions,
                coefficients,
                NEWTON_STEP_COUNT,
            )
            priors = [
                estimate_partner_prior(pairs.left, targets, records.left_count),
                estimate_partner_prior(pairs.right, targets, len(records) - records.left_count),
            ]
            probabilities = infer_probabilities(coefficients, _compute_overlap_offset(pairs, targets, priors), priors)
            progress.completed_steps += 1
    return probabilities


def _compute_overlap_offset(pairs: Candidates, probabilities: FloatArray, priors: list[PartnerPrior]) -> float:
    """Return the log odds that are added to every pair, given how many records have a partner and how similar it is."""
    dissimilarity = 1 - float(probabilities @ pairs.cosines + 1) / float(probabilities.sum() + 1)
    factor = MIN_OVERLAP_FACTOR + (1 - MIN_OVERLAP_FACTOR) * dissimilarity / TYPICAL_DISSIMILARITY
    return OVERLAP_INTERCEPT + OVERLAP_SLOPE * factor * max(prior.matched_fraction for prior in priors)
