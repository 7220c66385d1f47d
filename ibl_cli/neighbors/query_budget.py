"""A limit on the number of partial queries, whose ties make their neighbor lists long."""

import numpy as np

from ibl_cli.array_types import BoolArray
from ibl_cli.data.hashing import hash_rows
from ibl_cli.neighbors.case_index import CaseIndex

MAX_TOTAL_NEIGHBORS = 2_000_000  # Limits the expected total length of the neighbor lists, and so the search time.


def compute_query_budget(case_index: CaseIndex, absent_columns: BoolArray) -> int:
    """Return how many queries without `absent_columns` are expected to list MAX_TOTAL_NEIGHBORS neighbors in all.

    Such a query ties with all cases that are equal in the remaining columns. If it is drawn from the cases, and the
    groups of equal cases have sizes s, its tie has an expected length of sum(s ** 2) / sum(s).
    """
    if not absent_columns.any():
        return MAX_TOTAL_NEIGHBORS
    _, group_sizes = np.unique(hash_rows(case_index.cases.values[:, ~absent_columns]), return_counts=True)
    return int(MAX_TOTAL_NEIGHBORS * group_sizes.sum() / (group_sizes @ group_sizes))
