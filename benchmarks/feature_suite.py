"""Jobs of the extended suite that time each product feature and each pathological dataset.

Each scenario runs on a small and a large dataset, through the command line and through the Python API.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.datasets import (
    make_binary_dataset,
    make_date_dataset,
    make_incomplete_dataset,
    make_mixed_dataset,
    make_ratings_dataset,
    make_text_dataset,
    make_unique_label_dataset,
)
from benchmarks.harness import Job, JobFactory
from benchmarks.job_setup import GOWER_KNN_OPTIONS, fit_cached_model, write_csv
from benchmarks.measurement import run_python_statement

SMALL_ROW_COUNT = 300  # Small enough that the time is the feature's fixed overhead.
TARGET_OPTIONS = {"target": "y"}
CBR_OPTIONS = TARGET_OPTIONS | {"method": "cbr"}


@dataclass(frozen=True)
class Scenario:
    """An operation on a synthetic dataset.

    Attributes:
        operation: The name of the Python function or method.
        options: Its keyword arguments, which are also the names of the command-line options.
        make_dataset: Generates a dataset with a given number of rows.
        large_row_count: The number of rows of the large dataset.
        query_fraction: The number of queries, as a fraction of the number of training rows.
        query_column_pattern: A regular expression for the columns that the queries have.
        fit_options: The options of the untimed `ibl fit` that precedes an operation on a model.
        file_suffix: The format of the input and output files.
    """

    operation: str
    options: dict[str, Any] = field(default_factory=dict)
    make_dataset: Callable[[int], pd.DataFrame] = make_mixed_dataset
    large_row_count: int = 20_000
    query_fraction: float = 1.0
    query_column_pattern: str = "^[^y]"
    fit_options: str = ""
    file_suffix: str = "csv"

    @property
    def requires_model(self) -> bool:
        """Whether the operation queries a fitted model."""
        return self.operation in ("predict", "page")

    @property
    def input_file_name(self) -> str:
        """The name of the file that the operation reads."""
        return f"data.{self.file_suffix}"

    @property
    def pandas_format(self) -> str:
        """The file format as it is named in pandas' `read_*` and `to_*` functions."""
        return "excel" if self.file_suffix == "xlsx" else self.file_suffix


def prepare_cli_job(scenario: Scenario, row_count: int, _: Path | None) -> Job:
    """Prepare `scenario` on `row_count` rows as an `ibl` command."""
    _write_input_files(scenario, row_count)
    subcommand = "predict model.ibl" if scenario.requires_model else scenario.operation
    flags = [f"--{name}" if value is True else f"--{name} {value}" for name, value in scenario.options.items()]
    match scenario.operation:
        case "fit":
            output_options = "-o output.ibl"
        case "page":
            output_options = "-o output.html --explain"
        case _:
            output_options = f"-o output.{scenario.file_suffix}"
    return Job([" ".join([subcommand, scenario.input_file_name, *flags, output_options])])


def prepare_python_job(scenario: Scenario, row_count: int, _: Path | None) -> Job:
    """Prepare `scenario` on `row_count` rows as a call of the Python API."""
    _write_input_files(scenario, row_count)
    receiver = "ibl_cli.load('model.ibl')" if scenario.requires_model else "ibl_cli"
    read_expression = f"pd.read_{scenario.pandas_format}({scenario.input_file_name!r})"
    statement = f"{receiver}.{scenario.operation}({read_expression}, **{scenario.options})"
    return Job([statement], run_command=run_python_statement)


def prepare_single_query_job(fit_options: str, _: Path | None) -> Job:
    """Prepare 1,000 calls of `predict` on a loaded model, with one query each."""
    fit_cached_model(make_mixed_dataset(100_000), fit_options)
    write_csv(make_mixed_dataset(1_000).drop(columns="y"), "queries.csv")
    statement = "[*map(ibl_cli.load('model.ibl').predict, pd.read_csv('queries.csv').to_dict('records'))]"
    return Job([statement], run_command=run_python_statement)


def _write_input_files(scenario: Scenario, row_count: int) -> None:
    input_rows = scenario.make_dataset(row_count)
    if scenario.requires_model:
        fit_cached_model(input_rows, scenario.fit_options)
        query_count = max(int(row_count * scenario.query_fraction), 1)
        query_rows = scenario.make_dataset(row_count + query_count)[row_count:]
        input_rows = query_rows.filter(regex=scenario.query_column_pattern)
    write_file = getattr(input_rows, f"to_{scenario.pandas_format}")
    write_file(scenario.input_file_name, index=False)
    for similarity in ("edit", "tags"):
        Path(f"{similarity}.toml").write_text(f'[similarity]\nt = "{similarity}"\nx0 = 1\nx1 = 1\n')


SCENARIOS = {
    "intervals and novelty": Scenario("predict", {"interval": 0.9, "novelty": True}),
    "drivers": Scenario("predict", {"drivers": True}, query_fraction=0.01),
    "contrast": Scenario("predict", {"contrast": ">1"}, query_fraction=0.01),
    "report page": Scenario("page", query_fraction=0.005),
    "Parquet": Scenario("predict", large_row_count=100_000, fit_options=GOWER_KNN_OPTIONS, file_suffix="parquet"),
    "Excel": Scenario("predict", large_row_count=10_000, fit_options=GOWER_KNN_OPTIONS, file_suffix="xlsx"),
    "dates": Scenario("fit", TARGET_OPTIONS, make_date_dataset, large_row_count=3_000),
    "text": Scenario("fit", TARGET_OPTIONS, partial(make_text_dataset, word_count=12), large_row_count=3_000),
    "impute": Scenario(
        "impute",
        make_dataset=partial(make_incomplete_dataset, feature_count=5, missing_fraction=0.1),
        large_row_count=5_000,
    ),
    "audit": Scenario("audit", TARGET_OPTIONS, large_row_count=5_000),
    "case base of two 0/1 columns": Scenario(
        "fit", CBR_OPTIONS, partial(make_binary_dataset, feature_count=2), large_row_count=100_000
    ),
    "a label for each row": Scenario("fit", TARGET_OPTIONS, make_unique_label_dataset),
    "ratings by user and item": Scenario("fit", TARGET_OPTIONS, make_ratings_dataset, large_row_count=100_000),
    "ratings under Gower": Scenario(
        "predict", make_dataset=make_ratings_dataset, large_row_count=100_000, fit_options=GOWER_KNN_OPTIONS
    ),
    "intervals from two categories": Scenario(
        "predict",
        {"partial": True, "interval": 0.9},
        large_row_count=100_000,
        query_fraction=0.01,
        query_column_pattern="^c",
    ),
    "edit similarity": Scenario(
        "fit", CBR_OPTIONS | {"knowledge": "edit.toml"}, make_text_dataset, large_row_count=4_000
    ),
    "tags": Scenario(
        "fit",
        CBR_OPTIONS | {"knowledge": "tags.toml"},
        partial(make_text_dataset, separator=";"),
        large_row_count=4_000,
    ),
}

FEATURE_JOBS: dict[str, JobFactory] = {
    **{
        f"feature: {scenario_name}, {row_count:,} rows, {interface_name}": partial(prepare_job, scenario, row_count)
        for scenario_name, scenario in SCENARIOS.items()
        for row_count in (SMALL_ROW_COUNT, scenario.large_row_count)
        for interface_name, prepare_job in (("command", prepare_cli_job), ("Python", prepare_python_job))
    },
    **{
        f"feature: 1,000 single queries on 100,000 cases, {method}, Python": partial(
            prepare_single_query_job, fit_options
        )
        for method, fit_options in (("knn", GOWER_KNN_OPTIONS), ("auto", ""))
    },
}
