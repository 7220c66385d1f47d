"""The `predict` operation: its options, its runner, its typed result, and the output columns and reports."""
