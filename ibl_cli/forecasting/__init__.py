"""Forecasting of tables whose rows are time series.

- Recognition: `time_columns`, `time_axis` and `layout`. `observations` converts the cases to series.
- One forecast: `covariates`, `seasonal_adjustment`, `smoothing` and `analogues`, which `forecaster` combines.
  `interpolation` serves the periods before the end of a series.
- Validation: `backtest` selects the `parameters`, and `baselines` has the naive forecasts and the MASE.
- `predictor` connects a forecaster to the rest of the program, and `explanation` decomposes its predictions.
"""
