"""One workflow for each command, from input tables to typed results. The CLI and the Python API both call these."""
