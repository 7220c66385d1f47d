"""The pairs that the user has labeled."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.matching.candidates import encode_pairs
from ibl_cli.matching.records import Records


@dataclass(frozen=True, eq=False)
class Labels:
    """m distinct pairs of rows or of records, and the (m,) mask `is_match` of those that are the same entity."""

    left: IntArray
    right: IntArray
    is_match: BoolArray

    def get_row_keys(self, row_count: int) -> IntArray:
        """Return keys for `build_records` that give each labeled row a record of its own."""
        row_keys = np.zeros(row_count, np.int64)
        labeled_rows = np.append(self.left, self.right)
        row_keys[labeled_rows] = 1 + np.arange(len(labeled_rows))
        return row_keys

    def convert_to_records(self, records: Records) -> Labels:
        """Return these pairs of rows as pairs of `records`."""
        return Labels(records.row_records[self.left], records.row_records[self.right], self.is_match)

    def look_up(self, left: IntArray, right: IntArray) -> FloatArray:
        """Return 1 for each pair of `left` and `right` that is labeled as a match, 0 for another label, or NaN."""
        if not len(self.left):
            return np.full(len(left), np.nan)
        label_keys = encode_pairs(self.left, self.right)
        keys = encode_pairs(left, right)
        order = np.argsort(label_keys)
        indices = order[np.minimum(np.searchsorted(label_keys[order], keys), len(order) - 1)]
        return np.where(label_keys[indices] == keys, self.is_match[indices], np.nan)


NO_LABELS = Labels(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))
