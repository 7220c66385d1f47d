"""Times the headline jobs, each against the fastest script that an expert would write for it."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import (
    load_fashion_mnist,
    load_public_dataset,
    load_shuffled_dataset,
    make_fingerprint_dataset,
    make_gaussian_dataset,
)
from benchmarks.harness import Job, JobFactory, Peer, run_suite
from benchmarks.job_setup import (
    GOWER_KNN_OPTIONS,
    PREDICT_COMMAND,
    compare_predictions,
    prepare_knn_job,
    prepare_model_and_queries,
    prepare_peer_comparison,
    write_csv,
)
from benchmarks.measurement import run_ibl_command
from benchmarks.peer_environment import PEER_SCRIPT_DIRECTORY, PROJECT_DIRECTORY, MissingDependencyError

TIME_BUDGET_SECONDS = 15  # Enough for three runs of a typical job. The slowest peers run only once.


def prepare_gaussian_knn_job(case_count: int, query_count: int, feature_count: int, _: Path | None) -> Job:
    """Prepare Euclidean kNN regression on Gaussian features, against pykdtree."""
    dataset = make_gaussian_dataset(case_count + query_count, feature_count)
    return prepare_knn_job(dataset, query_count, "pykdtree", "euclidean")


def prepare_flights_knn_job(data_directory: Path | None) -> Job:
    """Prepare kNN regression with the Gower distance on the complete rows of flights, against SciPy's cKDTree."""
    flights = load_public_dataset("flights", data_directory).dropna().sample(frac=1, random_state=0)
    return prepare_knn_job(flights, 60_000, "cKDTree", "gower")


def prepare_fashion_mnist_job(_: Path | None) -> Job:
    """Prepare kNN classification of the Fashion-MNIST test split, against faiss."""
    training_rows = load_fashion_mnist("train")
    test_rows = load_fashion_mnist("t10k")
    dataset = pd.concat([training_rows, test_rows])
    return prepare_knn_job(dataset, len(test_rows), "faiss", "euclidean", fit_options="--task classify")


def prepare_jaccard_job(_: Path | None) -> Job:
    """Prepare kNN regression with the Jaccard distance on bit vectors, against NumPy's matrix products."""
    dataset = make_fingerprint_dataset(95_000, bit_count=512)
    prepare_peer_comparison(dataset, query_count=5_000, fit_options="--metric jaccard -k 10")
    peer = Peer("NumPy", "jaccard_numpy.py 10 cases.npz queries.csv peer.csv")
    return Job([PREDICT_COMMAND], [peer], compare_predictions)


def prepare_penguins_job(_: Path | None) -> Job:
    """Prepare prediction on a dataset so small that start-up time dominates, against a scikit-learn pipeline."""
    penguins = pd.read_csv(PROJECT_DIRECTORY / "sample_data" / "penguins.csv").sample(frac=1, random_state=0)
    prepare_model_and_queries(penguins, query_count=100, fit_options="")
    peer = Peer("scikit-learn", "pipeline_sklearn.py train.csv queries.csv peer.csv")
    return Job([PREDICT_COMMAND], [peer], compare_predictions)


def prepare_default_model_job(dataset_name: str, includes_fit: bool, data_directory: Path | None) -> Job:
    """Prepare prediction by the default model, against CatBoost. Training is timed too if `includes_fit`.

    The queries are sampled with replacement from the rows outside the training set. Their first and last features are
    then permuted to make them distinct, because ibl predicts equal queries only once.
    """
    case_count = 15_000
    query_count = 100_000
    dataset = load_shuffled_dataset(dataset_name, data_directory)
    rng = np.random.default_rng(0)
    test_rows = dataset[case_count:]
    queries = test_rows.iloc[rng.integers(len(test_rows), size=query_count), :-1]
    permuted_columns = {name: rng.permutation(queries[name]) for name in queries.columns[[0, -1]]}
    write_csv(dataset[:case_count], "train.csv")
    write_csv(queries.assign(**permuted_columns), "queries.csv")

    fit_command = f"fit train.csv --target {dataset.columns[-1]} -o model.ibl"
    peer_fit_command = "boosting_catboost.py fit train.csv queries.csv peer.csv"
    if includes_fit:
        return Job([fit_command, PREDICT_COMMAND], [Peer("CatBoost", peer_fit_command, uses_peer_environment=True)])
    run_ibl_command(fit_command)
    peer = Peer(
        "CatBoost",
        "boosting_catboost.py predict train.csv queries.csv peer.csv",
        uses_peer_environment=True,
        setup_command_line=peer_fit_command,
    )
    return Job([PREDICT_COMMAND], [peer])


def prepare_large_fit_job(_: Path | None) -> Job:
    """Prepare a fit with fixed hyperparameters, which only reads, checks and stores the cases."""
    write_csv(make_gaussian_dataset(1_000_000, 8), "train.csv")
    return Job(["fit train.csv --target y --metric euclidean -k 10 -o model.ibl"])


def prepare_gower_matrix_job(data_directory: Path | None) -> Job:
    """Prepare the export of a full Gower distance matrix, against R's `daisy`."""
    if not shutil.which("Rscript"):
        raise MissingDependencyError("requires R with cluster and data.table")
    row_count = 5_000
    compared_row_count = 500  # Reading both matrices in full would take longer than the job.
    write_csv(load_public_dataset("diamonds", data_directory).sample(row_count, random_state=0), "data.csv")

    def read_distances(file_name: str) -> np.ndarray:
        return pd.read_csv(file_name, nrows=compared_row_count).to_numpy()[:, -row_count:]

    def compare_distances() -> str:
        differences = read_distances("ibl.csv") - read_distances("peer.csv")
        return f"within {np.abs(differences).max():.0e}"

    peer = Peer("R daisy, fwrite", "gower_daisy.R data.csv peer.csv")
    return Job(["distance-matrix data.csv --metric gower --precision 6 -o ibl.csv"], [peer], compare_distances)


def prepare_neighbor_graph_job(data_directory: Path | None) -> Job:
    """Prepare the export of the 10 nearest neighbors of every row of flights."""
    write_csv(load_public_dataset("flights", data_directory), "data.csv")
    return Job(["distance-matrix data.csv --target arr_delay --nearest 10 -o ibl.csv"])


def prepare_flights_prediction_job(data_directory: Path | None) -> Job:
    """Prepare prediction for every training row of flights, as a baseline for `prepare_neighbor_graph_job`."""
    write_csv(load_public_dataset("flights", data_directory), "queries.csv")
    run_ibl_command(f"fit queries.csv --target arr_delay {GOWER_KNN_OPTIONS} -o model.ibl")
    return Job([PREDICT_COMMAND])


def prepare_grid_search_job(data_directory: Path | None) -> Job:
    """Prepare a cross-validated grid search over k and the weighting, against scikit-learn's GridSearchCV."""
    dataset = load_public_dataset("letter", data_directory)
    write_csv(dataset, "data.csv")

    def compare_best_accuracies() -> str:
        ibl_accuracy = pd.read_csv("ibl.csv").accuracy.max()
        peer_accuracy = pd.read_csv("peer.csv").mean_test_score.max()
        return f"best accuracy {ibl_accuracy:.3f}, {peer_accuracy:.3f}"

    grid_options = "--metric euclidean -k 1..20 --weighting uniform,inverse"
    command = f"crossval data.csv -t {dataset.columns[-1]} {grid_options} -o ibl.csv"
    peer = Peer("GridSearchCV", "grid_search_sklearn.py data.csv peer.csv")
    return Job([command], [peer], compare_best_accuracies)


def prepare_lwr_job(_: Path | None) -> Job:
    """Prepare locally weighted linear regression, against SciPy's cKDTree with batched NumPy solves."""
    fit_options = "--metric euclidean --method lwr --degree 1 -k 100 --ridge 0"
    prepare_peer_comparison(make_gaussian_dataset(300_000, 5), query_count=100_000, fit_options=fit_options)
    peer = Peer("cKDTree, NumPy", "lwr_ckdtree.py cases.npz queries.csv peer.csv 100")
    return Job([PREDICT_COMMAND], [peer], compare_predictions)


def prepare_rbf_job(_: Path | None) -> Job:
    """Prepare training and prediction of an RBF network, against scikit-learn's GaussianMixture and Ridge."""
    case_count = 100_000
    dataset = make_gaussian_dataset(case_count + 20_000, 5)
    test_rows = dataset[case_count:]
    write_csv(dataset[:case_count], "train.csv")
    write_csv(test_rows.drop(columns="y"), "queries.csv")

    def compute_rmse(file_name: str) -> float:
        residuals = pd.read_csv(file_name).prediction - test_rows.y.to_numpy()
        return np.sqrt(np.mean(residuals**2))

    def compare_errors() -> str:
        return f"RMSE {compute_rmse('ibl.csv'):.3f}, {compute_rmse('peer.csv'):.3f}"

    fit_command = "fit train.csv --target y --metric euclidean --method rbf --centers 200 -o model.ibl"
    peer = Peer("GaussianMixture, Ridge", "rbf_sklearn.py train.csv queries.csv peer.csv 200")
    return Job([fit_command, PREDICT_COMMAND], [peer], compare_errors)


def prepare_cbr_retrieval_job(data_directory: Path | None) -> Job:
    """Prepare case retrieval with the similarity measure of peers/diamonds.toml, against cbrkit."""
    shutil.copy(PEER_SCRIPT_DIRECTORY / "diamonds.toml", ".")
    diamonds = load_shuffled_dataset("diamonds", data_directory)
    prepare_model_and_queries(diamonds, query_count=20, fit_options="--method cbr -k 5 --knowledge diamonds.toml")

    def compare_similarities() -> str:
        differences = pd.read_csv("ibl.csv").similarity - pd.read_csv("peer.csv").similarity
        return f"within {differences.abs().max():.0e}"

    peer = Peer("cbrkit", "cbr_cbrkit.py train.csv queries.csv peer.csv 5", uses_peer_environment=True)
    return Job(["cbr retrieve model.ibl queries.csv -k 5 -o ibl.csv"], [peer], compare_similarities)


HEADLINE_JOBS: dict[str, JobFactory] = {
    "kNN: 1M cases, 1M queries, 3 columns": partial(prepare_gaussian_knn_job, 1_000_000, 1_000_000, 3),
    "kNN: 200k cases, 100k queries, 8 columns": partial(prepare_gaussian_knn_job, 200_000, 100_000, 8),
    "kNN: flights, 60k queries, Gower": prepare_flights_knn_job,
    "kNN: Fashion-MNIST, 60k by 10k": prepare_fashion_mnist_job,
    "kNN: Jaccard, 90k by 5k, 512 columns": prepare_jaccard_job,
    "Default model: penguins, 100 queries": prepare_penguins_job,
    **{
        f"Default model: {label}, {dataset_name}": partial(prepare_default_model_job, dataset_name, includes_fit)
        for dataset_name in ("adult", "california", "diamonds", "letter")
        for label, includes_fit in (("fit and predict", True), ("predict", False))
    },
    "fit: store 1M rows of 8 columns": prepare_large_fit_job,
    "Gower matrix: 5,000 diamonds to CSV": prepare_gower_matrix_job,
    "--nearest 10 on all of flights": prepare_neighbor_graph_job,
    "predict for all of flights, to compare": prepare_flights_prediction_job,
    "crossval: letter, 40 settings, 5 folds": prepare_grid_search_job,
    "LWR: 200k cases, 100k queries, k = 100": prepare_lwr_job,
    "RBF: fit and predict, 100k rows, 200 centers": prepare_rbf_job,
    "cbr retrieve: 20 queries on 54k diamonds": prepare_cbr_retrieval_job,
}

if __name__ == "__main__":
    run_suite(__doc__, HEADLINE_JOBS, TIME_BUDGET_SECONDS)
