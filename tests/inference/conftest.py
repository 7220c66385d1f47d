"""Fixtures for the tests of intervals and submodels."""

import pytest

import ibl_cli


@pytest.fixture(scope="session")
def fit_parent_model(use_single_fold):
    """Return a function that fits the column `y` of a table, and estimates the error on only one fold.

    It is for models whose queries go to submodels. Unlike under `single_fold_estimate`, those still calibrate their
    intervals on all folds.
    """

    def fit_with_one_fold(cases, **options):
        with use_single_fold():
            return ibl_cli.fit(cases, "y", **options)

    return fit_with_one_fold
