"""statsforecast's AutoETS on all cores, for the forecasting benchmark.

Usage: forecast_statsforecast.py INPUT OUTPUT SEASON_LENGTH HORIZON

INPUT is a CSV file with the columns series, date and value. OUTPUT gets series, step and prediction. AutoETS knows no
calendar, so the rows of each series are numbered consecutively.
"""

import sys

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS, Naive


def main(input_path: str, output_path: str, season_length: str, horizon: str) -> None:
    """Write the next `horizon` steps of every series in `input_path`."""
    table = pd.read_csv(input_path, dtype={"series": str}).sort_values(["series", "date"])
    table["date"] = -table.groupby("series").cumcount(ascending=False)
    model = AutoETS(season_length=int(season_length), alias="prediction")
    forecaster = StatsForecast([model], freq=1, n_jobs=-1, fallback_model=Naive())
    forecasts = forecaster.forecast(int(horizon), table, id_col="series", time_col="date", target_col="value")
    forecasts.rename(columns={"date": "step"}).to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
