"""Compares forecasts with statsforecast's AutoETS, as whole commands. docs/forecasting.md gives the results.

Usage: python -m benchmarks.forecasting DIRECTORY

The last `horizon` dates of each panel are held out. ibl is told only the target, and AutoETS also the season length.
`python -m benchmarks.forecast_panels DIRECTORY` writes such panels.
"""

import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measurement import run_ibl_command, run_peer_command, sum_measurements
from benchmarks.peer_environment import build_peer_command
from benchmarks.problems import create_argument_parser

NOMINAL_COVERAGE = 0.9


def compute_mase(training: pd.DataFrame, test: pd.DataFrame, predictions: np.ndarray, season_length: int) -> float:
    """Return the mean over the series of their mean absolute error, over that of the in-sample seasonal naive forecast.

    Both tables have the columns series and value, in the order of time. A series whose scale is 0 is skipped.
    """
    scales = training.groupby("series").value.diff(season_length).abs().groupby(training.series).mean()
    errors = (test.value - predictions).abs().groupby(test.series).mean()
    return float((errors / scales[scales > 0]).mean())


def compare_with_auto_ets(path: Path, panel: Any) -> dict[str, float]:
    """Return the errors and times of both tools on the table at `path`, which the index row `panel` describes."""
    table = pd.read_csv(path).sort_values(panel.date, kind="stable")
    test_dates = np.unique(table[panel.date])[-panel.horizon :]
    is_test = table[panel.date].isin(test_dates)
    series_codes = table.groupby(panel.series.split(";")).ngroup()
    long_table = pd.DataFrame({"series": series_codes, "date": table[panel.date], "value": table[panel.target]})
    training = long_table[~is_test]
    test = long_table[is_test].assign(step=lambda rows: np.searchsorted(test_dates, rows.date) + 1)

    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        table[~is_test].to_csv("train.csv", index=False)
        table[is_test].drop(columns=panel.target).to_csv("queries.csv", index=False)
        training.to_csv("peer_train.csv", index=False)
        fit = run_ibl_command(f"fit train.csv --target {panel.target} --task regress -o model.ibl")
        predict = run_ibl_command(f"predict model.ibl queries.csv --interval {NOMINAL_COVERAGE} -o ibl.csv")
        peer_arguments = f"forecast_statsforecast.py peer_train.csv peer.csv {panel.season_length} {panel.horizon}"
        peer = run_peer_command(build_peer_command(peer_arguments, uses_peer_environment=True))
        forecasts = pd.read_csv("ibl.csv").set_axis(test.index)
        peer_forecasts = test.merge(pd.read_csv("peer.csv"), "left", on=["series", "step"])

    error = compute_mase(training, test, forecasts.prediction.to_numpy(), panel.season_length)
    peer_error = compute_mase(training, test, peer_forecasts.prediction.to_numpy(), panel.season_length)
    seconds = sum_measurements([fit, predict]).wall_seconds
    return {
        "mase": error,
        "peer_mase": peer_error,
        "ratio": error / peer_error,
        "coverage": test.value.between(forecasts.lower, forecasts.upper).mean(),
        "seconds": seconds,
        "peer_seconds": peer.wall_seconds,
        "speedup": peer.wall_seconds / seconds,
    }


def main() -> None:
    """Print the comparison for each panel that the command line selects, and the means."""
    parser = create_argument_parser(__doc__)
    parser.add_argument(
        "directory", type=Path, help="has an index.csv: file, target, date, series, season_length, horizon"
    )
    options = parser.parse_args()
    index = pd.read_csv(options.directory / "index.csv")
    results = pd.DataFrame(
        {
            panel.file: compare_with_auto_ets(options.directory.resolve() / panel.file, panel)
            for panel in index.itertuples()
            if not options.only or any(name in panel.file for name in options.only)
        }
    ).T
    print(results.to_csv(float_format="%.3f", index_label="file"), end="")
    ratio, speedup = np.exp(np.log(results[["ratio", "speedup"]]).mean())
    print(f"# geometric means: ratio {ratio:.3f}, speedup {speedup:.1f}; mean coverage {results.coverage.mean():.1%}")


if __name__ == "__main__":
    main()
