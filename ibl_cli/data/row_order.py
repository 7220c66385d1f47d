"""The canonical order of cases, which depends only on their values, and reproducible samples of rows.

Sorting before any sampling or splitting makes the results independent of the order of the input rows.
"""

import numpy as np

from ibl_cli.array_types import IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.hashing import hash_rows


def compute_canonical_order(cases: Cases) -> IntArray:
    """Return the indices that sort `cases` by a hash of their features, then by target, then by weight.

    Rows that are equal in all three keep their relative order.
    """
    hashes = hash_rows(cases.values)
    order = np.argsort(hashes)
    # Only the rows with equal hashes need the slower sort by several keys.
    equals_next = np.diff(hashes[order]) == 0
    is_tied = np.append(equals_next, False) | np.append(False, equals_next)
    tied_ranks = np.flatnonzero(is_tied)
    tied_rows = order[tied_ranks]
    sort_keys = [key[tied_rows] for key in (cases.row_weights, cases.targets, hashes) if key is not None]
    order[tied_ranks] = tied_rows[np.lexsort([tied_rows, *sort_keys])]  # The last key is the primary one.
    return order


def sort_cases[AnyCases: Cases](cases: AnyCases) -> AnyCases:
    """Return `cases` in canonical order. If they are sorted already, return the same object and copy nothing."""
    order = compute_canonical_order(cases)
    is_sorted = (order[1:] > order[:-1]).all()
    return cases if is_sorted else cases.take_rows(order)


def sample_rows(row_count: int, max_count: int, seed: int) -> IntArray:
    """Return `max_count` sorted indices below `row_count`, drawn without replacement, or all if there are no more."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_count, replace=False))
