"""The `crossval` command."""
