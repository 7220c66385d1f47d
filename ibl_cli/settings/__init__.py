"""Validated options, and the tables of methods and metrics. Nothing here imports a numerical library."""
