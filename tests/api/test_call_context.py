"""Errors, warnings, threads and process state in calls from Python."""

import logging
import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ibl_cli

PROCESS_STATE_SCRIPT = """
import csv, gc, logging, os, signal, sys, warnings
import numpy, pandas, scipy.linalg, scipy.optimize, threadpoolctl

def capture_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    blas = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    others = gc.get_threshold(), csv.field_size_limit(), numpy.geterr(), logging.root.handlers[:], warnings.filters[:]
    return dict(os.environ), handlers, blas, others

initial_state = capture_state()
import ibl_cli.evaluation.error_estimate
ibl_cli.evaluation.error_estimate.SUFFICIENT_TEST_ROWS = 1  # As in the fixture `single_fold_estimate`.
model = ibl_cli.fit(sys.argv[1], "price")
print(model.predict(sys.argv[1]).prediction.sum().hex())
assert capture_state() == initial_state
"""


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"scale": "typo"}, "`scale` has no choice 'typo'"),
        ({"k": 0}, "`k` requires an integer of at least 1"),
        ({"k": 2.5}, "`k` requires an integer"),
        ({"k": [1, 2]}, "`crossval` scores several"),
        ({"k": 5000}, "`k` is 5000, but there are only 932"),
        ({"method": "rbf", "k": 3}, "`k` is for `method` knn or lwr or cbr"),
        ({"metrik": "gower"}, "did you mean 'metric'"),
        ({"balance": "yes"}, "True or False"),
        ({"ignore": ["prize"]}, "no column 'prize'"),
        ({"metric": "jaccard"}, "ignore='baths'"),
        ({"jobs": 0}, "`jobs` requires an integer"),
        ({"seed": -1}, "`seed` requires an integer"),
    ],
)
def test_error_names_python_keyword(houses, options, expected_message):
    with pytest.raises(ValueError, match=expected_message) as error_info:
        ibl_cli.fit(houses, "price", **options)
    assert "--" not in str(error_info.value)


def test_warnings_are_logged_and_kept_as_notes(penguins, caplog, capfd):
    with caplog.at_level(logging.WARNING, "ibl_cli"):
        model = ibl_cli.fit(penguins, "body_mass_g", metric="gower", k=3)
    assert caplog.messages == list(model.notes) == ["left out 2 rows without 'body_mass_g'"]
    assert capfd.readouterr() == ("", "")


def test_dropped_rows_warn_at_line_of_caller(penguins):
    with pytest.warns(ibl_cli.DataWarning, match="left out 2 rows") as caught_warnings:
        ibl_cli.fit(penguins, "body_mass_g", metric="gower", k=3)
    assert [warning.filename for warning in caught_warnings] == [__file__]


def test_warning_from_worker_thread_obeys_filter(houses):
    model = ibl_cli.fit(houses, "price", columns=["sqft", "type"], metric="gower", k=3)
    with (
        warnings.catch_warnings(action="error", category=ibl_cli.DataWarning),
        pytest.raises(ibl_cli.DataWarning, match="never saw 'Castle'"),
    ):
        model.predict({"sqft": 900, "type": "Castle"})


def test_reuse_warns_of_query_outside_range(houses):
    model = ibl_cli.fit(houses, "price", columns=["sqft"], metric="gower", k=3)
    with pytest.warns(ibl_cli.DataWarning, match="far outside the range of the cases, in 'sqft'"):
        model.reuse({"sqft": 90_000})


def test_description_of_distance_is_logged_without_warning(houses, caplog):
    with warnings.catch_warnings(action="error", category=ibl_cli.DataWarning):
        ibl_cli.distance_matrix(houses[:5], columns=["beds", "sqft"], metric="euclidean")
    assert caplog.messages == ["euclidean distance over beds, sqft"]


def test_repr_uses_python_keywords(penguins):
    model = ibl_cli.fit(penguins, "body_mass_g", metric="gower", k=3)
    assert "model: metric='gower', method='knn', k=3" in repr(model)


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_concurrent_calls_agree(penguins):
    shared_model = pickle.loads(pickle.dumps(ibl_cli.fit(penguins, "species")))

    def predict_shuffled(seed):
        shuffled = penguins.sample(frac=1, random_state=seed).iloc[:, ::-1]
        model = shared_model if seed % 2 else ibl_cli.fit(shuffled, "species", jobs=1 + seed)
        return model.predict(shuffled, probabilities=True).sort_index().p_Adelie

    with ThreadPoolExecutor(4) as pool:
        expected, *other_results = pool.map(predict_shuffled, range(4))
    assert np.abs(np.array(other_results) - expected.to_numpy()).max() < 1e-10


@pytest.fixture(scope="module")
def processes_by_blas_threads(sample_directory):
    command = [sys.executable, "-c", PROCESS_STATE_SCRIPT, sample_directory / "house_prices.csv"]
    return {
        count: subprocess.run(command, env=os.environ | {"OPENBLAS_NUM_THREADS": count}, capture_output=True, text=True)
        for count in ("1", "2")
    }


@pytest.mark.slow
def test_call_restores_process_state(processes_by_blas_threads):
    assert [process.stderr for process in processes_by_blas_threads.values()] == ["", ""]


@pytest.mark.slow
def test_blas_thread_count_does_not_change_result(processes_by_blas_threads):
    assert processes_by_blas_threads["1"].stdout == processes_by_blas_threads["2"].stdout != ""
