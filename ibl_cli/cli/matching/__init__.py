"""The `ibl match` and `ibl dedupe` commands."""
