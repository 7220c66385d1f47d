"""Fixtures that write kernel packages and run them in isolation from the user's cache."""

import importlib
import math
import os
import subprocess
import sys
import textwrap

import pytest

from ibl_cli.jit import object_cache, sources


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """The path of an empty kernel cache, for this process and its children."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ibl"


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """A function that writes a file of the importable package `example`."""
    monkeypatch.syspath_prepend(tmp_path)

    def write_file(relative_path, source):
        path = tmp_path / "example" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        importlib.invalidate_caches()

    write_file("__init__.py", "")
    return write_file


@pytest.fixture
def simulate_restart(monkeypatch):
    """A function that makes the object cache behave as in a process that starts after all edits."""
    monkeypatch.setattr(sources, "_START_TIME", math.inf)
    members = [*vars(sources).values(), *vars(object_cache).values()]
    memoized_functions = [member for member in members if hasattr(member, "cache_clear")]

    def clear_memoized_results():
        for function in memoized_functions:
            function.cache_clear()

    clear_memoized_results()
    yield clear_memoized_results
    clear_memoized_results()


@pytest.fixture
def run_program(tmp_path, cache_directory):
    """A function that runs Python source in a new interpreter, and returns the words of its output."""

    def run_source(source, *interpreter_options, **environment):
        path = tmp_path / "program.py"
        path.write_text(textwrap.dedent(source))
        command = [sys.executable, *interpreter_options, path]
        environment = os.environ | {"PYTHON_LAZY_IMPORTS": "normal"} | environment
        return subprocess.check_output(command, env=environment, text=True).split()

    return run_source
