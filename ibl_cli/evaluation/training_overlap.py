"""Detection of queries that are among a model's training cases, and so say nothing about its error on new rows."""

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.row_order import sample_rows

PERMUTED_ROW_COUNT = 2_000  # The number of synthetic rows from which the rate of chance matches is estimated.
MAX_CHANCE_MATCH_RATE = 0.02  # If more of the synthetic rows equal a case, new rows are expected to match by chance.
MIN_Z_SCORE = 3  # An overlap is significant if it exceeds the chance rate by this many standard errors.


class TrainingOverlapDetector:
    """Matches rows against `cases`, by their target and their values outside `absent_columns`.

    In a table of a few categories, new rows also equal training cases, about as often as the cases equal each other.
    A permutation test recognizes such a table: if each column is shuffled separately, rows still equal some case.

    Attributes
    ----------
    case_hashes
        The sorted, distinct hashes of the cases.
    chance_overlap_rate
        The fraction of new rows that is expected to equal a case.
    """

    def __init__(self, cases: Cases, absent_columns: BoolArray) -> None:
        targets = cases.require_labeled().targets
        self.absent_columns = absent_columns
        self.case_hashes, counts = np.unique(self._hash_labeled_rows(cases.values, targets), return_counts=True)
        rows = np.resize(sample_rows(len(cases), PERMUTED_ROW_COUNT, 0), PERMUTED_ROW_COUNT)
        sample = np.column_stack([cases.values[rows], targets[rows]])
        permuted = np.random.default_rng(0).permuted(sample, axis=0)
        chance_match_rate = self.contains_rows(permuted[:, :-1], permuted[:, -1]).mean()
        repeated_fraction = counts[counts > 1].sum() / len(cases)
        self.chance_overlap_rate = repeated_fraction if chance_match_rate > MAX_CHANCE_MATCH_RATE else 0.0

    def contains_rows(self, values: FloatArray, targets: FloatArray) -> BoolArray:
        """Return a mask of the rows, given as (m, columns) `values` and (m,) `targets`, that equal a case."""
        hashes = self._hash_labeled_rows(values, targets)
        return self.case_hashes.take(np.searchsorted(self.case_hashes, hashes), mode="clip") == hashes

    def is_overlap_significant(self, match_count: int, row_count: int) -> bool:
        """Return whether `match_count` of `row_count` rows is more than chance explains, by a two-proportion z-test."""
        rate = self.chance_overlap_rate
        variance = rate * (1 - rate) * (1 / row_count + 1 / len(self.case_hashes))
        return match_count / row_count > rate + MIN_Z_SCORE * variance**0.5

    def _hash_labeled_rows(self, values: FloatArray, targets: FloatArray) -> np.ndarray:
        return hash_rows(np.column_stack([values[:, ~self.absent_columns], targets]))
