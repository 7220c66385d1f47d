"""A Fellegi-Sunter model of the pairs of one table, with extra classes for related records, fitted by EM.

Within a class, the levels of the fields are independent (Fellegi and Sunter, 1969; Winkler, 1988). Two classes always
exist: matches and random pairs. But members of a household, or albums of an artist, share several fields too, and two
classes would count them as matches. They show as pairs that disagree in two fields at once far more often than
independent errors explain. Each such excess gets a class of its own, in which those fields disagree.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.matching.classifier import MAX_LOG_ODDS
from ibl_cli.matching.comparison import (
    EQUAL_LEVEL,
    FIRST_AGREEING_LEVEL,
    LEVEL_COUNT,
    MISSING_LEVEL,
    Comparisons,
    count_levels,
    normalize_level_counts,
)
from ibl_cli.matching.field_roles import (
    flag_individual_fields,
    flag_informative_fields,
    flag_name_fields,
    measure_field_overlaps,
)
from ibl_cli.matching.records import Records

MATCH_CLASS = 0
RANDOM_CLASS = 1
FIRST_RELATED_CLASS = 2
AGREEING_LEVELS = slice(FIRST_AGREEING_LEVEL, MISSING_LEVEL)

ITERATION_COUNT = 20
LEVEL_PSEUDOCOUNT = 0.3
RANDOM_VALUE_RATE = 0.02  # In any field, at least this fraction of the matches are like random pairs.
FREQUENCY_WEIGHT = 0.5  # The exponent of the term-frequency adjustment. Errors make a full one overconfident.
# A random pair stands for very many others, so the sample counts toward the matches only from about this many on.
MIN_SAMPLED_MATCHES = 20

# The rows of a large cluster may share little but a name, and EM would take very long to reach them from near copies.
# It then starts from all pairs that are equal in the anchor field.
MIN_RESEMBLANCE_RATIO = 1.5
SEED_PROBABILITY = 0.9
LARGE_CLUSTER_ITERATION_COUNT = 40

# When two fields get a class of related records. The values are empirical.
MAX_CLASS_COUNT = 10
MAX_CHANCE_AGREEMENT = 0.1  # Both fields seldom agree in random pairs,
MIN_ODDS_RATIO = 5.0  # they agree or disagree together,
MIN_JOINT_AGREEMENT = 0.5  # the agreement of either predicts that of the other,
MIN_RELATED_COUNT = 3  # and this many pairs agree in both, and disagree in both.
MIN_RELATED_FRACTION = 0.01  # The latter are also this fraction of the matches.
MIN_RELATED_CONFLICT = 0.35  # On average, they conflict in this fraction of their information.
MAX_RELATED_AGREEMENT_RATIO = 3.0  # In the class, they agree at most this much more often than in random pairs.

# Without a constraint, EM calls any kind of similar rows matches, such as the penguins of one species. So at most this
# fraction of the matches may disagree in each anchor field, and a related class takes the other pairs.
MAX_ANCHOR_DISAGREEMENT = 0.25
MAX_INDIVIDUAL_DISAGREEMENT = 0.5  # For each one of several fields that identify an individual.
MIN_ANCHOR_INFORMATION_RATIO = 0.5  # Relative to the most informative field.
ANCHOR_ITERATION_COUNT = 6

# Duplicates have an equal value in an informative field at least this often. Serial numbers are only ever similar.
MIN_EQUAL_FRACTION = 0.15
MIN_EQUAL_INFORMATION_RATIO = 0.55

MIN_EQUIVALENT_JACCARD = 0.9
REDUNDANCY_EXPONENT = 0.75  # k fields that repeat each other count as k^(1 - this) independent ones (empirical).


@dataclass(frozen=True, eq=False)
class Mixture:
    """A fitted model with c classes.

    Attributes
    ----------
    log_sizes
        (c,) the logarithm of the number of pairs in each class.
    level_weights
        (p * LEVEL_COUNT, c) the log likelihood ratio of each level of each field, against a random pair.
    frequency_weights
        (v,) what equality in each value adds to the log odds against a random pair, because of its rarity.
    """

    log_sizes: FloatArray
    level_weights: FloatArray
    frequency_weights: FloatArray

    def compute_log_odds(self, comparisons: Comparisons) -> FloatArray:
        """Return the log odds that each pair of `comparisons` is a match."""
        scores = np.tile(self.log_sizes, (len(comparisons.left), 1))
        for field_index, levels in enumerate(comparisons.levels.T):
            scores += self.level_weights[field_index * LEVEL_COUNT :].take(levels, axis=0)
        frequency_weights = self.frequency_weights[comparisons.records.cells[comparisons.left]]
        scores[:, RANDOM_CLASS] -= np.einsum("ij,ij->i", frequency_weights, comparisons.levels == EQUAL_LEVEL)
        return scores[:, MATCH_CLASS] - np.logaddexp.reduce(scores[:, RANDOM_CLASS:], axis=1)


@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """The m pairs that a mixture is fitted to: candidates, and a random sample of the other pairs.

    Attributes
    ----------
    levels
        (m, p) the levels of their similarities.
    weights
        (m,) the number of pairs that each stands for.
    is_random
        (m,) whether it is of the random sample.
    probabilities
        (m,) the initial probability of a match.
    is_labeled
        (m,) whether that probability is the user's label, and so stays.
    """

    levels: np.ndarray
    weights: FloatArray
    is_random: BoolArray
    probabilities: FloatArray
    is_labeled: BoolArray


def _compute_frequency_weights(records: Records) -> FloatArray:
    """Return, for each value, the log of how much less often it is shared by chance than its field's values are."""
    other_counts = np.maximum(records.values.counts - 1, 1)
    return np.log(records.average_by_field(other_counts)[records.values.field_indices] / other_counts)


def fit_mixture(records: Records, pairs: TrainingPairs) -> Mixture | None:
    """Fit a mixture to `pairs` of `records`. Return None if its matches are only similar rows, and not duplicates."""
    estimator = _Estimator(records, pairs)
    individual_fields = np.flatnonzero(flag_individual_fields(records)).tolist()
    if len(individual_fields) > 1:
        limits = [(individual_fields, MAX_ANCHOR_DISAGREEMENT ** len(individual_fields))]
        limits += [([field_index], MAX_INDIVIDUAL_DISAGREEMENT) for field_index in individual_fields]
    else:
        limits = [(individual_fields or [_choose_anchor_field(records, pairs)], MAX_ANCHOR_DISAGREEMENT)]
    # Records that agree in the individual fields and differ in others are of someone who moved, not of relatives.
    search = None if individual_fields else _RelatedClassSearch(records, pairs, estimator.is_redundant)
    iteration_count = ITERATION_COUNT
    if not individual_fields and _has_large_clusters(records, pairs, anchor_index := limits[0][0][0]):
        is_seed = (pairs.levels[:, anchor_index] == EQUAL_LEVEL) & ~pairs.is_labeled
        seeds = np.maximum(pairs.probabilities, SEED_PROBABILITY * is_seed)
        estimator.responsibilities = np.array([seeds, 1 - seeds])
        iteration_count = LARGE_CLUSTER_ITERATION_COUNT
    estimator.move_matches(limits[0][0], np.zeros(len(pairs.levels)))
    for iteration in range(iteration_count):
        for field_indices, max_fraction in limits:
            estimator.limit_disagreement(field_indices, max_fraction)
        can_add_class = iteration > 0 and len(estimator.disagreeing_fields) < MAX_CLASS_COUNT
        if search and can_add_class and (related := search.find_class(estimator.responsibilities[MATCH_CLASS])):
            estimator.move_matches(*related)
        mixture = estimator.iterate()

    has_equal_value = (
        pairs.levels[:, flag_informative_fields(records, MIN_EQUAL_INFORMATION_RATIO)] == EQUAL_LEVEL
    ).any(axis=1)
    match_weights = estimator.responsibilities[MATCH_CLASS] * pairs.weights
    return mixture if match_weights @ has_equal_value >= MIN_EQUAL_FRACTION * match_weights.sum() else None


def _has_large_clusters(records: Records, pairs: TrainingPairs, anchor_index: int) -> bool:
    """Return whether many random pairs are equal in the anchor field, and resemble each other in the others too."""
    levels = pairs.levels[pairs.is_random]
    is_equal = levels[:, anchor_index] == EQUAL_LEVEL
    is_other = flag_informative_fields(records, MIN_ANCHOR_INFORMATION_RATIO)
    is_other[anchor_index] = False
    is_similar = ((levels[:, is_other] > 0) & (levels[:, is_other] != MISSING_LEVEL)).any(axis=1)
    return (
        is_equal.sum() >= MIN_SAMPLED_MATCHES
        and is_similar[is_equal].mean() > MIN_RESEMBLANCE_RATIO * is_similar.mean()
    )


def _choose_anchor_field(records: Records, pairs: TrainingPairs) -> int:
    """Return the informative field in which the matches of an unconstrained model agree most, if possible a name."""
    is_eligible = flag_informative_fields(records, MIN_ANCHOR_INFORMATION_RATIO)
    is_name = is_eligible & flag_name_fields(records)
    if is_name.sum() == 1:
        return int(is_name.argmax())
    estimator = _Estimator(records, pairs)
    for _ in range(ANCHOR_ITERATION_COUNT):
        estimator.iterate()
    level_counts = count_levels(pairs.levels, estimator.responsibilities[MATCH_CLASS] * pairs.weights)
    scores = level_counts[:, AGREEING_LEVELS].sum(axis=1) * np.sqrt(records.field_information)
    return int(np.argmax(np.where(is_name if is_name.any() else is_eligible, scores, -1)))


class _Estimator:
    """The state of expectation maximization.

    Attributes
    ----------
    responsibilities
        (c, m) the probability of each class for each pair.
    disagreeing_fields
        For each class, the fields in which its pairs disagree.
    """

    def __init__(self, records: Records, pairs: TrainingPairs) -> None:
        self.records = records
        self.pairs = pairs
        overlaps = measure_field_overlaps(records)
        is_equivalent = _flag_equivalent_fields(pairs.levels[pairs.is_random])
        self.is_redundant = (overlaps > 0) | is_equivalent
        self.field_exponents = np.minimum(overlaps.sum(axis=1) ** -REDUNDANCY_EXPONENT, 1 / is_equivalent.sum(axis=1))
        self.indicators = np.eye(LEVEL_COUNT, dtype=np.float32)[pairs.levels].reshape(len(pairs.levels), -1)
        self.frequency_weights = _compute_frequency_weights(records)
        self.responsibilities = np.array([pairs.probabilities, 1 - pairs.probabilities])
        self.disagreeing_fields: list[list[int]] = [[], []]

    def move_matches(self, disagreeing_fields: list[int], probabilities: FloatArray) -> None:
        """Move `probabilities` from the match class to the class with `disagreeing_fields`, which may be new."""
        if disagreeing_fields not in self.disagreeing_fields:
            self.responsibilities = np.vstack([self.responsibilities, np.zeros(len(probabilities))])
            self.disagreeing_fields.append(disagreeing_fields)
        self.responsibilities[MATCH_CLASS] -= probabilities
        self.responsibilities[self.disagreeing_fields.index(disagreeing_fields)] += probabilities

    def limit_disagreement(self, field_indices: list[int], max_fraction: float) -> None:
        """Move the matches that disagree in all of `field_indices`, beyond `max_fraction`, to a related class."""
        levels = self.pairs.levels.T[field_indices]
        disagrees = (levels < FIRST_AGREEING_LEVEL).all(axis=0) & ~self.pairs.is_labeled
        agrees = ((levels >= FIRST_AGREEING_LEVEL) & (levels != MISSING_LEVEL)).any(axis=0)
        match_weights = self.responsibilities[MATCH_CLASS] * self.pairs.weights
        allowed_weight = match_weights @ agrees * max_fraction / (1 - max_fraction)
        if match_weights @ disagrees > allowed_weight:
            excess = self.responsibilities[MATCH_CLASS] * disagrees * (1 - allowed_weight / (match_weights @ disagrees))
            self.move_matches(field_indices, excess)

    def iterate(self) -> Mixture:
        """Estimate a model from the responsibilities, update them from it, and return it."""
        pairs = self.pairs
        # Candidates show only part of the pairs of a large cluster. The random sample then shows the rest.
        sampled_match_count = self.responsibilities[MATCH_CLASS] @ pairs.is_random
        sample_trust = sampled_match_count**2 / (sampled_match_count**2 + MIN_SAMPLED_MATCHES**2)
        class_weights = self.responsibilities * pairs.weights
        class_weights[MATCH_CLASS] *= np.where(pairs.is_random, sample_trust, 1)
        class_weights[FIRST_RELATED_CLASS:] *= ~pairs.is_random
        log_sizes = np.log(class_weights.sum(axis=1) + LEVEL_PSEUDOCOUNT)

        level_counts = (class_weights.astype(np.float32) @ self.indicators).reshape(len(log_sizes), -1, LEVEL_COUNT)
        probabilities = self._estimate_level_probabilities(level_counts.astype(float))
        level_weights = np.log(probabilities / probabilities[RANDOM_CLASS]) * self.field_exponents[:, None]
        level_weights = level_weights.reshape(len(log_sizes), -1)
        scores = level_weights.astype(np.float32) @ self.indicators.T + log_sizes[:, None].astype(np.float32)
        self.responsibilities = _compute_responsibilities(scores, pairs)

        # In large clusters, a value is frequent because it is that of the entity.
        frequency_exponents = (
            FREQUENCY_WEIGHT * (1 - sample_trust) * self.field_exponents[self.records.values.field_indices]
        )
        return Mixture(log_sizes, level_weights.T.copy(), frequency_exponents * self.frequency_weights)

    def _estimate_level_probabilities(self, level_counts: FloatArray) -> FloatArray:
        """Return the (c, p, LEVEL_COUNT) probabilities for `level_counts`, under the constraints of each class."""
        random_pseudocount = LEVEL_PSEUDOCOUNT * self.pairs.weights.max()
        random_probabilities = normalize_level_counts(level_counts[RANDOM_CLASS] + random_pseudocount)
        probabilities = normalize_level_counts(level_counts + random_probabilities + LEVEL_PSEUDOCOUNT)
        probabilities[RANDOM_CLASS] = random_probabilities
        probabilities[MATCH_CLASS] += RANDOM_VALUE_RATE * (random_probabilities - probabilities[MATCH_CLASS])
        max_agreements = MAX_RELATED_AGREEMENT_RATIO * random_probabilities[:, AGREEING_LEVELS]
        for class_probabilities, field_indices in zip(probabilities, self.disagreeing_fields, strict=True):
            agreements = class_probabilities[field_indices, AGREEING_LEVELS]
            class_probabilities[field_indices, AGREEING_LEVELS] = np.minimum(agreements, max_agreements[field_indices])
        return probabilities


def _flag_equivalent_fields(random_levels: np.ndarray) -> BoolArray:
    """Return a (p, p) mask of the fields that are equal in the same random pairs, as a latitude and a longitude are."""
    is_equal = (random_levels == EQUAL_LEVEL).astype(np.float32)
    joint_counts = is_equal.T @ is_equal
    union_counts = np.add.outer(joint_counts.diagonal(), joint_counts.diagonal()) - joint_counts
    is_equivalent = (joint_counts >= MIN_EQUIVALENT_JACCARD * union_counts) & (joint_counts >= MIN_SAMPLED_MATCHES)
    return is_equivalent | np.eye(len(joint_counts), dtype=bool)


def _compute_responsibilities(scores: np.ndarray, pairs: TrainingPairs) -> FloatArray:
    """Return the softmax of the (c, m) `scores`, over the classes that the labels of `pairs` allow."""
    labeled = np.flatnonzero(pairs.is_labeled)
    scores[MATCH_CLASS, labeled[pairs.probabilities[labeled] == 0]] = -np.inf
    scores[RANDOM_CLASS:, labeled[pairs.probabilities[labeled] == 1]] = -np.inf
    likelihoods = np.exp(np.maximum(scores - scores.max(axis=0), -MAX_LOG_ODDS)).astype(float)
    return likelihoods / likelihoods.sum(axis=0)


class _RelatedClassSearch:
    """Finds the fields in which a part of the supposed matches disagrees, each set of fields once."""

    def __init__(self, records: Records, pairs: TrainingPairs, is_redundant: BoolArray) -> None:
        self.information = records.field_information
        self.weights = np.where(pairs.is_random, 0, pairs.weights)
        self.disagrees = pairs.levels < FIRST_AGREEING_LEVEL
        self.agrees = ~self.disagrees & (pairs.levels != MISSING_LEVEL)
        present_counts = pairs.weights @ (pairs.levels != MISSING_LEVEL)
        is_identifying = pairs.weights @ self.agrees < MAX_CHANCE_AGREEMENT * present_counts
        self.is_eligible = ~is_redundant & is_identifying & is_identifying[:, None]

    def find_class(self, probabilities: FloatArray) -> tuple[list[int], FloatArray] | None:
        """Return the fields of a new class, and its part of each of the match `probabilities`."""
        likely = np.flatnonzero(probabilities * self.weights > MIN_RELATED_FRACTION)
        weights = probabilities[likely] * self.weights[likely]
        agrees = self.agrees[likely].astype(float)
        disagrees = self.disagrees[likely].astype(float)
        both_agree = agrees.T * weights @ agrees
        one_agrees = agrees.T * weights @ disagrees
        neither_agrees = disagrees.T * weights @ disagrees
        expected = (one_agrees + 1) * (one_agrees.T + 1) / (both_agree + 1)

        is_related = self.is_eligible & (neither_agrees > MIN_ODDS_RATIO * expected)
        is_related &= both_agree >= MIN_JOINT_AGREEMENT * (both_agree + np.maximum(one_agrees, one_agrees.T))
        is_related &= np.minimum(both_agree, neither_agrees) >= MIN_RELATED_COUNT
        is_related &= neither_agrees >= MIN_RELATED_FRACTION * weights.sum()
        conflicts = disagrees @ self.information / np.maximum((agrees + disagrees) @ self.information, 1)
        is_related &= disagrees.T * (weights * conflicts) @ disagrees >= MIN_RELATED_CONFLICT * neither_agrees
        if not is_related.any():
            return None
        first, second = np.unravel_index(np.argmax(is_related * (neither_agrees - expected)), is_related.shape)
        self.is_eligible[[first, second], [second, first]] = False
        excess_fraction = 1 - expected[first, second] / neither_agrees[first, second]
        field_indices = [int(first), int(second)]
        return field_indices, probabilities * self.disagrees[:, field_indices].all(axis=1) * excess_fraction
