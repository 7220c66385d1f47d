"""What a forecaster learns from held-out periods, as a model file stores it. All else is computed from the cases."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.forecasting.layout import SeriesLayout
from ibl_cli.records import stored

# The coverages at which the distribution of the absolute errors is stored. They are denser in the tail.
COVERAGE_GRID = np.append(np.linspace(0, 0.95, 39), [0.96, 0.97, 0.98, 0.99, 0.995, 0.999])
LAPLACE_QUANTILES = -np.log1p(-COVERAGE_GRID)  # Those of the magnitude of a Laplace variable, whose mean is 1.


@stored("ErrorDistribution", "quantiles lead_exponent max_lead")
@dataclass(frozen=True, eq=False)
class ErrorDistribution:
    """The distribution of a forecast's absolute error over its error scale, which is taken to be symmetric.

    Attributes
    ----------
    quantiles
        At each of COVERAGE_GRID, for a lead of one period.
    lead_exponent, max_lead
        At a longer lead, the quantiles are multiplied by min(lead, max_lead) ** lead_exponent.
    """

    quantiles: FloatArray
    lead_exponent: float = 0.0
    max_lead: int = 1

    def compute_widths(self, coverage: float, leads: IntArray) -> FloatArray:
        """Return the half-widths, in error scales, of the intervals of `coverage` at `leads`."""
        laplace_quantile = -np.log1p(-coverage)
        tail_factor = max(laplace_quantile / LAPLACE_QUANTILES[-1], 1)
        width = np.interp(laplace_quantile, LAPLACE_QUANTILES, self.quantiles) * tail_factor
        widths = width * np.clip(leads, 1, self.max_lead) ** self.lead_exponent
        # Far beyond the leads of the backtest, a forecast is assumed to do no better than its error scale says.
        return np.maximum(widths, laplace_quantile * (1 - self.max_lead / np.maximum(leads, 1)))


@stored("Forecast", "layout component_weights errors covariate_weight covariate_errors ensemble_weight")
@dataclass(frozen=True, eq=False)
class ForecastParameters:
    """The parameters of a model of series.

    Attributes
    ----------
    layout
        The roles of the columns.
    component_weights
        The weight of each of the forecaster's COMPONENT_NAMES. They sum to 1.
    errors
        The errors of forecasts that use no covariate.
    covariate_weight, covariate_errors
        The factor on the effects of the covariates and, if that is positive, the errors of forecasts that use them.
    ensemble_weight
        The weight of the default method's ensemble in a forecast. That ensemble then also predicts every query that is
        no forecast. None if the model has no ensemble.
    """

    layout: SeriesLayout
    component_weights: tuple[float, ...]
    errors: ErrorDistribution
    covariate_weight: float = 0.0
    covariate_errors: ErrorDistribution | None = None
    ensemble_weight: float | None = None
