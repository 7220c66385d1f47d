"""Interactions of two categorical columns in the GAM, for columns with too many levels for the boosted model's bins."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.methods.auto.main_effects import MainEffect
from ibl_cli.records import stored

MAX_INTERACTION_COLUMNS = 9  # The number of candidate pairs is quadratic in this.


@stored("PairEffect", "first_effect:first second_effect:second pair_keys:keys coefficients:amounts")
@dataclass(frozen=True, eq=False)
class InteractionEffect:
    """A sparse table of coefficients for combinations of the categories of two columns.

    Attributes
    ----------
    first_effect, second_effect
        Effects with zero outputs, which map each column's values to category indices.
    pair_keys : (pairs,)
        The combinations that have their own coefficients, each encoded as one integer, in ascending order.
    coefficients : (pairs + 1, outputs)
        The last row is for all other combinations.
    """

    first_effect: MainEffect
    second_effect: MainEffect
    pair_keys: IntArray
    coefficients: FloatArray

    def evaluate_rows(self, values: FloatArray) -> FloatArray:
        """Return the (rows, outputs) effect for (rows, columns) `values`."""
        return self.coefficients.take(self.find_coefficient_indices(values), axis=0)

    def find_coefficient_indices(self, values: FloatArray) -> IntArray:
        """Return the (rows,) index into `coefficients` for (rows, columns) `values`."""
        keys = _compute_pair_keys(self.first_effect, self.second_effect, values)
        indices = np.searchsorted(self.pair_keys, keys)
        return np.where(self.pair_keys.take(indices, mode="clip") == keys, indices, len(self.pair_keys))


def find_interaction_candidates(
    categorical_effects: list[MainEffect], values: FloatArray, level_threshold: int
) -> list[InteractionEffect]:
    """Return interactions with zero outputs for pairs of the first MAX_INTERACTION_COLUMNS `categorical_effects`.

    At least one effect of a pair has more than `level_threshold` categories. A combination gets a key if it occurs
    at least twice in `values`, and a pair without such a combination is omitted.
    """
    candidates = []
    for first_effect, second_effect in combinations(categorical_effects[:MAX_INTERACTION_COLUMNS], 2):
        if max(len(first_effect.knots), len(second_effect.knots)) <= level_threshold:
            continue
        keys, counts = np.unique(_compute_pair_keys(first_effect, second_effect, values), return_counts=True)
        repeated_keys = keys[counts > 1]
        if len(repeated_keys):
            coefficients = np.empty((len(repeated_keys) + 1, 0))
            candidates.append(InteractionEffect(first_effect, second_effect, repeated_keys, coefficients))
    return candidates


def _compute_pair_keys(first_effect: MainEffect, second_effect: MainEffect, values: FloatArray) -> IntArray:
    """Return each row's pair of category indices as one integer, in row-major order."""
    row_length = len(second_effect.knots) + 1
    return first_effect.find_coefficient_indices(values) * row_length + second_effect.find_coefficient_indices(values)
