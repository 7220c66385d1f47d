"""Numbers with a flag: a status letter as Eurostat writes it (1234 p), a footnote mark (12*), or a limit (<0.5)."""

import pyarrow as pa
import pyarrow.compute as pc

FLAGGED_ARGUMENT = "flagged"  # As in the declaration numeric:flagged.
# Group 1 is the number. The letters after a space are Eurostat's observation flags.
FLAGGED_NUMBER_PATTERN = (
    r"^(?:[<>]=?|[≤≥~])? ?([-+]?\.?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?(?: ?%)?)"
    r"(?: [bcdefnprsuz]{1,3}| ?\*{1,3}| ?\([a-zA-Z]\)| ?\[[a-z]\])?$"
)
# Flags that are evidence even without plain numbers, since they are not units: break, estimate, provisional.
UNAMBIGUOUS_FLAG_PATTERN = r".* [bep]{1,3}"


def strip_flags(texts: pa.Array) -> pa.Array:
    """Return the trimmed `texts` with each flagged number replaced by the number alone."""
    return pc.replace_substring_regex(texts, FLAGGED_NUMBER_PATTERN, r"\1")
