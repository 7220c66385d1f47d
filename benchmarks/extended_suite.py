"""Times every command, method, metric and output option, and data shapes for which ibl was not tuned."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import (
    load_public_dataset,
    load_shuffled_dataset,
    make_binary_dataset,
    make_categorical_dataset,
    make_gaussian_dataset,
    make_incomplete_dataset,
    make_multiclass_dataset,
)
from benchmarks.feature_suite import FEATURE_JOBS
from benchmarks.harness import Job, JobFactory, run_suite
from benchmarks.job_setup import (
    GOWER_KNN_OPTIONS,
    PREDICT_COMMAND,
    fit_cached_model,
    fit_model,
    prepare_knn_job,
    prepare_model_and_queries,
    write_csv,
)
from ibl_cli.settings.metrics import METRICS

TIME_BUDGET_SECONDS = 1  # The suite has many jobs, so only those that take under a second are repeated.
EUCLIDEAN_KNN_OPTIONS = "--metric euclidean -k 10"
METHOD_NAMES = ("auto", "knn", "lwr", "rbf", "cbr")


def prepare_prediction_job(dataset: pd.DataFrame, query_count: int, fit_options: str) -> Job:
    """Prepare prediction for the last `query_count` rows of `dataset`, without a peer."""
    prepare_model_and_queries(dataset, query_count, fit_options)
    return Job([PREDICT_COMMAND])


def prepare_metric_job(metric: str, _: Path | None) -> Job:
    """Prepare kNN prediction with `metric`, on a synthetic dataset of the column types that it expects."""
    row_count = 60_000
    if METRICS[metric].comparison != "values":
        dataset = make_binary_dataset(row_count, 24)
    elif metric == "haversine":
        dataset = make_gaussian_dataset(row_count, 2)
    else:
        dataset = make_gaussian_dataset(row_count, 6)
    fit_options = f"--metric {metric} -k 10"
    if metric == "minkowski":
        fit_options += " --p 2.5"
    return prepare_prediction_job(dataset, 10_000, fit_options)


def prepare_diamonds_job(fit_options: str, predict_options: str, data_directory: Path | None) -> Job:
    """Prepare prediction for 100,000 queries that are sampled with replacement from held-out diamonds.

    Noise in the columns x and y makes the queries distinct, because ibl predicts equal queries only once.
    """
    held_out_count = 10_000
    query_count = 100_000
    diamonds = load_shuffled_dataset("diamonds", data_directory)
    fit_cached_model(diamonds[:-held_out_count], fit_options)
    queries = diamonds[-held_out_count:].sample(query_count, replace=True, random_state=0).drop(columns="price")
    noise = np.random.default_rng(0).normal(0, 0.02, (query_count, 2))
    queries[["x", "y"]] = (queries[["x", "y"]] + noise).round(3)
    write_csv(queries, "queries.csv")
    return Job([f"predict model.ibl queries.csv {predict_options} -o ibl.csv"])


def prepare_command_job(
    load_dataset: Callable[[Path | None], pd.DataFrame], command_template: str, data_directory: Path | None
) -> Job:
    """Write the dataset to data.csv, and prepare `command_template` with the target's name in place of {target}."""
    dataset = load_dataset(data_directory)
    write_csv(dataset, "data.csv")
    return Job([command_template.format(target=dataset.columns[-1])])


def prepare_gaussian_fit_job(row_count: int, fit_options: str, _: Path | None) -> Job:
    """Prepare a fit to `row_count` rows of 8 Gaussian features."""
    write_csv(make_gaussian_dataset(row_count, 8), "train.csv")
    return Job([f"fit train.csv --target y {fit_options} -o model.ibl"])


def prepare_case_base_job(cbr_arguments: str, _: Path | None) -> Job:
    """Prepare `ibl cbr` with `cbr_arguments` on a case base of 1,000,000 cases.

    The model is restored before each run, because a second `retain` would skip its case as a duplicate.
    """
    dataset = make_gaussian_dataset(1_000_001, 8)
    prepare_model_and_queries(dataset, query_count=1, fit_options="--method cbr")
    write_csv(dataset[-1:], "new_cases.csv")
    Path("model.ibl").rename("original.ibl")
    return Job([f"cbr {cbr_arguments}"], reset_inputs=partial(shutil.copy, "original.ibl", "model.ibl"))


def prepare_scaling_job(case_count: int, query_count: int, feature_count: int, _: Path | None) -> Job:
    """Prepare Euclidean kNN prediction on Gaussian features, without a peer."""
    write_csv(make_gaussian_dataset(query_count, feature_count, seed=1).drop(columns="y"), "queries.csv")
    fit_model(make_gaussian_dataset(case_count, feature_count), EUCLIDEAN_KNN_OPTIONS)
    return Job([PREDICT_COMMAND])


SHAPE_JOBS: dict[str, JobFactory] = {
    "30% gaps, 50k by 5k, 8 columns": lambda _: prepare_knn_job(
        make_incomplete_dataset(55_000, 8, missing_fraction=0.3), 5_000, "scikit-learn", "euclidean"
    ),
    "all nominal, 100k by 10k, 12 columns": lambda _: prepare_knn_job(
        make_categorical_dataset(110_000, level_counts=[6] * 12), 10_000, "faiss", "gower"
    ),
    "50k categories, 200k by 50k": lambda _: prepare_prediction_job(
        make_categorical_dataset(250_000, level_counts=[50_000], numeric_count=4), 50_000, GOWER_KNN_OPTIONS
    ),
    "1,000 classes, 200k by 200k": lambda _: prepare_knn_job(
        make_multiclass_dataset(400_000, class_count=1_000), 200_000, "pykdtree", "euclidean"
    ),
    "heavy duplicates, 1M by 100k": lambda _: prepare_knn_job(
        make_gaussian_dataset(1_100_000, 3).round(), 100_000, "pykdtree", "euclidean"
    ),
    "16 Gaussian columns, 100k by 20k": lambda _: prepare_knn_job(
        make_gaussian_dataset(120_000, 16), 20_000, "faiss", "euclidean"
    ),
    "64 Gaussian columns, 100k by 20k": lambda _: prepare_knn_job(
        make_gaussian_dataset(120_000, 64), 20_000, "faiss", "euclidean"
    ),
    "300 Gaussian columns, 50k by 5k": lambda _: prepare_knn_job(
        make_gaussian_dataset(55_000, 300), 5_000, "faiss", "euclidean"
    ),
    "Manhattan, 200 columns, 50k by 5k": lambda _: prepare_knn_job(
        make_gaussian_dataset(55_000, 200), 5_000, "faiss", "manhattan"
    ),
    "cosine, 200 columns, 50k by 10k": lambda _: prepare_knn_job(
        make_gaussian_dataset(60_000, 200), 10_000, "faiss", "cosine"
    ),
    "Jaccard, 64 columns, 50k by 5k": lambda _: prepare_knn_job(
        make_binary_dataset(55_000, 64), 5_000, "scikit-learn", "jaccard"
    ),
    "k = 500, 200k by 20k, 5 columns": lambda _: prepare_knn_job(
        make_gaussian_dataset(220_000, 5), 20_000, "cKDTree", "euclidean", k=500
    ),
    "one query on 1M cases, 8 columns": lambda _: prepare_knn_job(
        make_gaussian_dataset(1_000_001, 8), 1, "NumPy", "euclidean"
    ),
    "k = all, 20k by 10k, 5 columns": lambda _: prepare_prediction_job(
        make_gaussian_dataset(30_000, 5), 10_000, "--metric euclidean -k all --weighting inverse-square"
    ),
}

load_diamonds = partial(load_public_dataset, "diamonds")
load_flights = partial(load_public_dataset, "flights")

EXTENDED_JOBS: dict[str, JobFactory] = {
    **{f"shape: {name}": prepare_job for name, prepare_job in SHAPE_JOBS.items()},
    **{
        f"metric: {metric}, 50k by 10k": partial(prepare_metric_job, metric)
        for metric in METRICS
        if metric != "condorcet"
    },
    **{
        f"fit: diamonds, {method}": partial(
            prepare_command_job, load_diamonds, f"fit data.csv --target {{target}} --method {method} -o model.ibl"
        )
        for method in METHOD_NAMES
    },
    "fit: 1M rows of 8 columns, auto": partial(prepare_gaussian_fit_job, 1_000_000, ""),
    **{
        f"method: {method}, 100k diamonds": partial(
            prepare_diamonds_job, "" if method == "auto" else f"--method {method}", "--bare"
        )
        for method in METHOD_NAMES
    },
    **{
        f"output: {options or 'CSV'}, 100k diamonds": partial(prepare_diamonds_job, GOWER_KNN_OPTIONS, options)
        for options in ("", "--format json", "--interval 0.9 --novelty", "--explain", "--explain --format json")
    },
    "output: --explain of the default model, 100k diamonds": partial(prepare_diamonds_job, "", "--explain"),
    "crossval: diamonds, k = 1..30": partial(
        prepare_command_job, load_diamonds, "crossval data.csv --target {target} --metric gower -k 1..30"
    ),
    "crossval: diamonds, --loo": partial(
        prepare_command_job, load_diamonds, f"crossval data.csv --target {{target}} {GOWER_KNN_OPTIONS} --loo"
    ),
    "cbr retrieve: one query on 1M cases": partial(prepare_case_base_job, "retrieve model.ibl queries.csv"),
    "cbr retain: one case on 1M cases": partial(prepare_case_base_job, "retain model.ibl new_cases.csv"),
    "inspect: flights": partial(prepare_command_job, load_flights, "inspect data.csv"),
    **FEATURE_JOBS,
    "scale: 1M by 1M, 3 columns": partial(prepare_scaling_job, 1_000_000, 1_000_000, 3),
    "scale: 10M by 10M, 3 columns": partial(prepare_scaling_job, 10_000_000, 10_000_000, 3),
    "scale: 100k by 2M, 3 columns": partial(prepare_scaling_job, 100_000, 2_000_000, 3),
    "scale: 100k by 20M, 3 columns": partial(prepare_scaling_job, 100_000, 20_000_000, 3),
    "scale: fit 10M rows of 8 columns": partial(prepare_gaussian_fit_job, 10_000_000, EUCLIDEAN_KNN_OPTIONS),
    "scale: fit 10M rows of 8 columns, auto": partial(prepare_gaussian_fit_job, 10_000_000, ""),
    "scale: 10M by 100k, 8 columns": partial(prepare_scaling_job, 10_000_000, 100_000, 8),
}

if __name__ == "__main__":
    run_suite(__doc__, EXTENDED_JOBS, TIME_BUDGET_SECONDS)
