"""Writing results to a terminal or a file: the output sink, text tables and paging."""
