"""Linear extrapolation of a numeric target beyond the range of a numeric column.

An edge of the range gets a trend only if a line that is fitted without the outermost rows predicts them significantly
better than a constant does. The targets are first adjusted for the other columns by the GAM.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.methods.auto.additive_model import AdditiveModel
from ibl_cli.methods.auto.main_effects import MainEffect
from ibl_cli.methods.auto.training_set import TrainingSet
from ibl_cli.records import stored

MAX_ROWS = 5_000  # Limits the cost of the tests.
MIN_DISTINCT_VALUES = 5  # Fewer leave no line to fit on each side of the holdout's boundary.
MIN_SEGMENT_ROWS = 4  # With fewer, a slope has no usable standard error.
HOLDOUT_FRACTION = 0.25  # The outermost rows, which are held out.
TRAINING_FRACTION = 0.5  # The adjacent rows, to which the line is fitted.
TIP_FRACTION = 0.08  # The very last rows, whose slope shows whether the effect saturates; empirical.
MIN_Z_SCORE = 3.0  # The significance threshold of the line's gain over the constant, and of a bend.
MAX_EXCESS = 2.0  # The trend ends at this multiple of the range from its edge, which bounds the effect of a typo.


@stored("EdgeTrend", "column_index direction slope")
@dataclass(frozen=True)
class EdgeTrend:
    """The linear change of the target beyond one edge of a column's range.

    Attributes
    ----------
    column_index
        The numeric column.
    direction
        1 for the upper edge, or -1 for the lower one.
    slope
        The change of the target per unit of distance from the edge.
    """

    column_index: int
    direction: int
    slope: float


@dataclass(frozen=True)
class _Line:
    """A least-squares line through the point (`mean_position`, `mean_target`)."""

    mean_position: float
    mean_target: float
    slope: float
    slope_standard_error: float

    def evaluate_positions(self, positions: FloatArray | float) -> FloatArray | float:
        """Return the line's value at `positions`."""
        return self.mean_target + self.slope * (positions - self.mean_position)


def fit_edge_trends(training_set: TrainingSet, gam: AdditiveModel) -> tuple[EdgeTrend, ...]:
    """Return a trend for each edge of a numeric column of the `gam` at which extrapolating helps on held-out rows."""
    sample = training_set.sample.take_rows(slice(MAX_ROWS))
    residuals = (training_set.require_outputs()[:MAX_ROWS] - gam.compute_scores(sample.values, np.zeros((1, 1))))[:, 0]
    trends = []
    for effect in gam.effects:
        if not isinstance(effect, MainEffect) or sample.columns[effect.column_index].column_type != "numeric":
            continue
        values = sample.values[:, effect.column_index]
        rows = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
        if (
            training_set.integer_codes[effect.column_index] is not None
            or len(np.unique(values[rows])) < MIN_DISTINCT_VALUES
        ):
            continue
        partial_residuals = residuals + effect.evaluate_rows(sample.values)[:, 0]
        value_range = float(np.ptp(values[rows]))
        for direction in (-1, 1):
            outward_rows = rows[::direction]
            positions = direction * values[outward_rows] / value_range
            slope = _estimate_edge_slope(positions, partial_residuals[outward_rows])
            if slope:
                trends.append(EdgeTrend(effect.column_index, direction, slope / value_range))
    return tuple(trends)


def _estimate_edge_slope(positions: FloatArray, targets: FloatArray) -> float:
    """Return the slope at which `targets` continue after the last of the ascending `positions`, or 0 if unconfirmed."""

    def find_segment_start(fraction: float) -> int:
        """Return the first of the last `fraction` of the rows, extended to equal positions and to two distinct ones."""
        start = max(len(positions) - max(round(fraction * len(positions)), MIN_SEGMENT_ROWS), 0)
        start = min(start, max(int(np.searchsorted(positions, positions[-1])) - 1, 0))
        return int(np.searchsorted(positions, positions[start]))

    holdout_start = find_segment_start(HOLDOUT_FRACTION)
    training_start = find_segment_start(1 - holdout_start / len(positions) + TRAINING_FRACTION)
    training_rows = slice(training_start, holdout_start)
    if holdout_start - training_start < MIN_SEGMENT_ROWS or not np.ptp(positions[training_rows]):
        return 0.0
    line = _fit_line(positions[training_rows], targets[training_rows])
    constant_errors = targets[holdout_start:] - line.evaluate_positions(positions[holdout_start - 1])
    line_errors = targets[holdout_start:] - line.evaluate_positions(positions[holdout_start:])
    gains = np.abs(constant_errors) - np.abs(line_errors)
    if gains.mean() * np.sqrt(len(gains)) <= MIN_Z_SCORE * gains.std():
        return 0.0

    slope = _fit_line(positions[training_start:], targets[training_start:]).slope
    for start in (holdout_start, find_segment_start(TIP_FRACTION)):
        outer_line = _fit_line(positions[start:], targets[start:])
        margin = MIN_Z_SCORE * outer_line.slope_standard_error
        if abs(outer_line.slope - slope) > margin:  # The effect bends, and the outer slope counts if it is significant.
            slope = outer_line.slope if abs(outer_line.slope) > margin else 0.0
    return slope if slope * line.slope > 0 else 0.0


def _fit_line(positions: FloatArray, targets: FloatArray) -> _Line:
    """Return the least-squares line of `targets` on at least three `positions`, which are not all equal."""
    offsets = positions - positions.mean()
    deviations = targets - targets.mean()
    slope = float(offsets @ deviations / (offsets @ offsets))
    residual_variance = np.sum((deviations - slope * offsets) ** 2) / (len(positions) - 2)
    return _Line(positions.mean(), targets.mean(), slope, float(np.sqrt(residual_variance / (offsets @ offsets))))
