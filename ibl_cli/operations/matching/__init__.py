"""The `match` and `dedupe` operations."""
