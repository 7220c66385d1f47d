"""Bounded L-BFGS minimization, shared by metric learning and the methods."""

from collections.abc import Callable, Sequence

lazy from scipy import optimize

from ibl_cli.array_types import FloatArray
from ibl_cli.runtime.parallel import raise_if_cancelled

# A line search may evaluate the loss several times. This bounds the cost of a run to about one evaluation a step.
EXTRA_EVALUATION_COUNT = 8


def minimize_lbfgs(
    loss: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    bounds: Sequence[tuple[float, float]] | None,
    max_iterations: int,
    tolerance: float = 1e-5,
) -> FloatArray:
    """Return the point that minimizes `loss`, searching from `start` with L-BFGS-B (Byrd et al., 1995).

    `loss` returns its value and its gradient. `bounds` has a (lower, upper) pair for each coordinate. The search stops
    after `max_iterations`, or when the relative decrease of the loss is below `tolerance`.
    """

    def evaluate_loss(point: FloatArray) -> tuple[float, FloatArray]:
        raise_if_cancelled()
        return loss(point)

    options = {"maxiter": max_iterations, "maxfun": max_iterations + EXTRA_EVALUATION_COUNT, "ftol": tolerance}
    return optimize.minimize(evaluate_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
