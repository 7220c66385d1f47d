"""The weight of evidence of each field for a pair, as Fellegi and Sunter (1969) define it.

It is log2(m / u), where m is the probability of the field's level of similarity among the matches, and u that among
random pairs. For equal values, u is the frequency of that value. A missing value has weight 0.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.matching.comparison import (
    EQUAL_LEVEL,
    Comparisons,
    compare_pairs,
    count_levels,
    map_comparisons,
    normalize_level_counts,
    sample_random_pairs,
)
from ibl_cli.matching.records import Records

SAMPLE_SIZE = 3000  # Of the matches, and of the random pairs.
# Pseudocounts for each level, which decide in small tables: matches mostly agree, and random pairs do not.
MATCH_PSEUDOCOUNTS = np.array([0.3, 0.2, 0.2, 0.3, 0.5, 0.5, 3.0, 0.0])
RANDOM_PSEUDOCOUNTS = np.array([3.0, 1.0, 0.4, 0.2, 0.1, 0.1, 0.1, 0.0])


@dataclass(frozen=True, eq=False)
class EvidenceWeights:
    """The (p, LEVEL_COUNT) probabilities m and u of the fields of `records`, and the (p,) mean weight in a match."""

    records: Records
    match_probabilities: FloatArray
    random_probabilities: FloatArray
    mean_weights: FloatArray

    def weigh_pairs(self, left: IntArray, right: IntArray) -> FloatArray:
        """Return the (m, p) weights for the pairs of the records `left` and `right`."""
        return map_comparisons(
            lambda block: _weigh_comparisons(block, self.match_probabilities, self.random_probabilities),
            self.records,
            left,
            right,
        )


def estimate_evidence_weights(records: Records, left: IntArray, right: IntArray) -> EvidenceWeights:
    """Return the weights for `records`, of which the pairs `left` and `right` are the matches."""
    step = len(left) // SAMPLE_SIZE + 1
    matches = compare_pairs(records, left[::step].copy(), right[::step].copy())
    random_pairs = compare_pairs(records, *sample_random_pairs(records, min(SAMPLE_SIZE, len(records) ** 2)))
    match_probabilities = normalize_level_counts(count_levels(matches.levels) + MATCH_PSEUDOCOUNTS)
    random_probabilities = normalize_level_counts(count_levels(random_pairs.levels) + RANDOM_PSEUDOCOUNTS)
    weight_sums = _weigh_comparisons(matches, match_probabilities, random_probabilities).sum(axis=0)
    return EvidenceWeights(records, match_probabilities, random_probabilities, weight_sums / max(len(matches.left), 1))


def _weigh_comparisons(
    comparisons: Comparisons, match_probabilities: FloatArray, random_probabilities: FloatArray
) -> FloatArray:
    field_indices = np.arange(len(match_probabilities))
    levels = comparisons.levels
    frequencies = np.minimum(1 / np.expm1(comparisons.information), 1)
    chance_probabilities = np.where(levels == EQUAL_LEVEL, frequencies, random_probabilities[field_indices, levels])
    return np.log2(match_probabilities[field_indices, levels] / chance_probabilities)
