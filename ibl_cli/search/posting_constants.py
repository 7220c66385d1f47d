"""The constants that `posting_search` shares with its kernels."""

HISTOGRAM_BIN_COUNT = 256  # The resolution at which the search ranks partial scores.
LENGTH_CLASS_COUNT = 40  # Posting lists are classed by the number of bits of their length.
