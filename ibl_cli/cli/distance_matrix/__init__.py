"""The `distance-matrix` command."""
