"""The compiled steps of RBF training agree with their NumPy versions."""

import numpy as np
import pytest

from ibl_cli.methods.rbf.compiled_gaussians import evaluate_gaussian_compiled
from ibl_cli.methods.rbf.gaussian_mixture import fit_gaussian_mixture
from ibl_cli.methods.rbf.network import MIN_LOG_ACTIVATION, evaluate_gaussian

pytestmark = pytest.mark.slow


def test_compiled_activations_match_numpy():
    rng = np.random.default_rng(0)
    distances = 10 * rng.random((7, 19))
    distances[0, :3] = [0, np.inf, 1e200]
    widths = 0.2 + rng.random(19)
    activations = evaluate_gaussian_compiled(distances, widths, MIN_LOG_ACTIVATION)
    np.testing.assert_allclose(activations, evaluate_gaussian(distances, widths), rtol=1e-13)


def test_compiled_em_matches_numpy(monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.standard_t(2, size=(203, 3))
    sample_weights = 0.5 + rng.random(203)
    expected = fit_gaussian_mixture(points, sample_weights, unit_count=19, seed=0)
    monkeypatch.setattr("ibl_cli.methods.rbf.compiled_gaussians.MIN_CELLS_FOR_JIT", 0)
    mixture = fit_gaussian_mixture(points, sample_weights, unit_count=19, seed=0)
    np.testing.assert_allclose(mixture.log_likelihoods, expected.log_likelihoods, atol=1e-5)
    np.testing.assert_allclose(mixture.responsibilities, expected.responsibilities, atol=1e-6)
