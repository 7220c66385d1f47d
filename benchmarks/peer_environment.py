"""Locates the peer scripts and the interpreters that run them.

CatBoost, cbrkit and pykdtree have no wheels for the project's Python version, so the Makefile installs them in a
separate virtual environment. pykdtree also builds from source, but it is then single-threaded unless the compiler
supports OpenMP.
"""

import sys
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parent.parent
PEER_SCRIPT_DIRECTORY = PROJECT_DIRECTORY / "benchmarks" / "peers"
PEER_ENVIRONMENT_DIRECTORY = PROJECT_DIRECTORY / ".venv-peers"


class MissingDependencyError(Exception):
    """A dataset, program or environment that a benchmark requires is not installed."""


def build_peer_command(command_line: str, uses_peer_environment: bool) -> list[str]:
    """Return the argument vector for `command_line`, whose first word names a script in PEER_SCRIPT_DIRECTORY."""
    script_name, *arguments = command_line.split()
    if script_name.endswith(".R"):
        interpreter = "Rscript"
    elif uses_peer_environment:
        interpreter = find_peer_interpreter()
    else:
        interpreter = sys.executable
    return [interpreter, str(PEER_SCRIPT_DIRECTORY / script_name), *arguments]


def find_peer_interpreter() -> str:
    """Return the path of the peer environment's Python, or raise MissingDependencyError if it is not installed."""
    if not (PEER_ENVIRONMENT_DIRECTORY / "installed").exists():
        raise MissingDependencyError(
            "requires the environment .venv-peers: run `make .venv-peers/installed PEER_PYTHON=<path of Python 3.14>`"
        )
    return str(PEER_ENVIRONMENT_DIRECTORY / "bin" / "python")
