"""Distance matrices, and what is derived from them: nearest neighbors, a cluster order and class separation."""
