"""Look up cases by ID, and find the number from which new IDs continue."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.strings import to_string_array

# The prefix has no braces, since it becomes part of a format string. The number fits an int64.
NUMBERED_ID_PATTERN = r"^(?P<prefix>[^\d{}]{0,12})(?P<number>\d{1,17})$"


def find_case_indices(cases: Cases, ids: list[str]) -> IntArray:
    """Return the index of the first case with each of `ids`, or -1 for an ID that is unknown or empty."""
    if not any(ids):
        return np.full(len(ids), -1)
    requested_ids = to_string_array(ids)
    case_ids = cases.ids.cast(pa.string())
    # Filtering first builds the hash table from the few requested IDs instead of the many stored ones.
    matching_rows = pc.indices_nonzero(pc.is_in(case_ids, requested_ids))
    match_indices = pc.index_in(requested_ids, case_ids.take(matching_rows))
    case_indices = matching_rows.take(match_indices).cast(pa.int64()).fill_null(-1).to_numpy()
    is_nonempty = [bool(case_id) for case_id in ids]
    return np.where(is_nonempty, case_indices, -1)


def find_last_id(ids: pa.Array) -> tuple[int, str]:
    """Return the highest numeric suffix among `ids`, and a format string for IDs like the one that has it.

    For D01 to D14 the result is (14, "D{:02}"). If no ID ends in a number, it is (0, "{}").
    """
    if pa.types.is_integer(ids.type):
        return pc.max(ids).as_py(), "{}"
    matches = pc.extract_regex(ids, NUMBERED_ID_PATTERN).drop_null()
    if not len(matches):
        return 0, "{}"
    numbers = matches.field("number").cast(pa.int64()).to_numpy()
    last_match = matches[int(numbers.argmax())].as_py()
    digit_count = len(last_match["number"])
    return int(last_match["number"]), f"{last_match['prefix']}{{:0{digit_count}}}"
