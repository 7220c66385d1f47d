"""The `cbr` subcommands."""
