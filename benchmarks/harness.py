"""Runs a suite of timing jobs, each in a temporary directory, and prints the results as a Markdown table."""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measurement import (
    Measurement,
    measure_fastest_run,
    run_ibl_command,
    run_peer_command,
    sum_measurements,
)
from benchmarks.peer_environment import MissingDependencyError, build_peer_command

RESULT_COLUMNS = ("Job", "ibl, s", "Cores busy", "ibl, MB", "Peer", "Peer, s", "Peer, MB", "Speed-up", "Answers")
TEXT_COLUMNS = ("Job", "Peer", "Answers")  # The other columns are numeric, and right-aligned.

type ResultCells = dict[str, str]  # Keyed by the names in RESULT_COLUMNS.


@dataclass(frozen=True)
class Peer:
    """A script in `peers/` that does a job with another library.

    Attributes:
        name: The label in the result table.
        command_line: The script's file name and its arguments, separated by spaces.
        uses_peer_environment: Whether the script runs in `.venv-peers` instead of the current environment.
        setup_command_line: A command line to run once, untimed, before `command_line`.
    """

    name: str
    command_line: str
    uses_peer_environment: bool = False
    setup_command_line: str | None = None


@dataclass(frozen=True)
class Job:
    """A timing job whose input files are in the current directory.

    Attributes:
        commands: The steps of ibl's side, which are timed together.
        peers: Alternative implementations. Only the fastest is reported.
        compare_outputs: Returns a description of how well the output files of ibl and the peer agree.
        run_command: Runs and measures one of `commands`.
        reset_inputs: Called, untimed, before each run of `commands`.
    """

    commands: list[str]
    peers: Sequence[Peer] = ()
    compare_outputs: Callable[[], str] = lambda: ""
    run_command: Callable[[str], Measurement] = run_ibl_command
    reset_inputs: Callable[[], object] = lambda: None


# Takes the value of --data, writes a job's input files to the current directory, and returns the job.
type JobFactory = Callable[[Path | None], Job]


def run_suite(description: str, job_factories: dict[str, JobFactory], time_budget_seconds: float) -> None:
    """Run the jobs that the command line selects from `job_factories`, and print a table row for each.

    Each side of a job is repeated until it has run --repeats times or for `time_budget_seconds`.
    """
    options = _parse_arguments(description)
    data_directory = options.data.resolve() if options.data else None
    measure_runs = partial(measure_fastest_run, max_runs=options.repeats, time_budget_seconds=time_budget_seconds)
    _print_header()
    for job_name, prepare_job in job_factories.items():
        if options.names and not any(substring in job_name for substring in options.names):
            continue
        with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
            try:
                cells = _measure_job(prepare_job(data_directory), measure_runs, include_peers=not options.no_peers)
            except MissingDependencyError as error:
                cells = {"Answers": f"skipped: {error}"}
        _print_row({"Job": job_name} | cells)


def _parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="run only the jobs whose names contain one of these substrings")
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", help="a directory of public datasets as NAME.csv.gz")
    parser.add_argument("--repeats", type=int, default=3, help="the maximum number of runs (default: %(default)s)")
    parser.add_argument("--no-peers", action="store_true", help="time only ibl")
    return parser.parse_args()


def _measure_job(
    job: Job, measure_runs: Callable[[Callable[[], Measurement]], Measurement], include_peers: bool
) -> ResultCells:
    ibl_result = measure_runs(partial(_run_ibl_commands, job))
    cells = {
        "ibl, s": f"{ibl_result.wall_seconds:.2f}",
        "Cores busy": f"{ibl_result.cpu_seconds / ibl_result.wall_seconds:.1f}",
        "ibl, MB": f"{ibl_result.peak_megabytes:.0f}",
    }
    if not (job.peers and include_peers):
        return cells
    try:
        _run_setup_commands(job.peers)
        peer = _select_fastest_peer(job.peers)
        peer_result = measure_runs(partial(_run_peer, peer))
    except MissingDependencyError as error:
        return cells | {"Answers": f"peer skipped: {error}"}
    return cells | {
        "Peer": peer.name,
        "Peer, s": f"{peer_result.wall_seconds:.2f}",
        "Peer, MB": f"{peer_result.peak_megabytes:.0f}",
        "Speed-up": f"{peer_result.wall_seconds / ibl_result.wall_seconds:.1f}x",
        "Answers": job.compare_outputs(),
    }


def _run_ibl_commands(job: Job) -> Measurement:
    job.reset_inputs()
    return sum_measurements([job.run_command(command) for command in job.commands])


def _run_setup_commands(peers: Sequence[Peer]) -> None:
    for peer in peers:
        if peer.setup_command_line:
            run_peer_command(build_peer_command(peer.setup_command_line, peer.uses_peer_environment))


def _select_fastest_peer(peers: Sequence[Peer]) -> Peer:
    """Return the fastest of `peers` in one trial run. A single peer is returned without a run."""
    if len(peers) == 1:
        return peers[0]
    return min(peers, key=lambda peer: _run_peer(peer).wall_seconds)


def _run_peer(peer: Peer) -> Measurement:
    return run_peer_command(build_peer_command(peer.command_line, peer.uses_peer_environment))


def _print_header() -> None:
    _print_row({column: column for column in RESULT_COLUMNS})
    alignments = ["---" if column in TEXT_COLUMNS else "--:" for column in RESULT_COLUMNS]
    print(f"|{'|'.join(alignments)}|")


def _print_row(cells: ResultCells) -> None:
    print("|", " | ".join(cells.get(column, "") for column in RESULT_COLUMNS), "|", flush=True)
