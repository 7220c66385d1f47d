"""The MASE of cross-validated predictions, and the naive forecasts that they are compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.evaluation.split_plans import SplitPlan
from ibl_cli.evaluation.splitters import select_training_rows
from ibl_cli.forecasting.baselines import compute_mase
from ibl_cli.forecasting.layout import SeriesLayout
from ibl_cli.forecasting.series_index import SeriesIndex


@dataclass(frozen=True, eq=False)
class SeriesScorer:
    """Scores predictions for the `test_folds` of `cases`, by the series of each fold's training rows in `indexes`."""

    cases: LabeledCases
    test_folds: Sequence[IntArray]
    indexes: Sequence[SeriesIndex]

    @classmethod
    def from_plan(cls, cases: LabeledCases, layout: SeriesLayout, plan: SplitPlan) -> Self:
        """Return the scorer for the splits of `plan`. Leave-one-out is one split, scaled by all `cases`."""
        if plan.test_folds is None:
            return cls(cases, [np.arange(len(cases))], [SeriesIndex(cases, layout)])
        training_rows = (select_training_rows(cases, fold, plan.timestamps) for fold in plan.test_folds)
        return cls(cases, plan.test_folds, [SeriesIndex(cases.take_rows(rows), layout) for rows in training_rows])

    def compute_mase(self, predictions: FloatArray) -> float:
        """Return the MASE of the `predictions` for all folds. A series counts once for each fold that tests it."""
        boundaries = np.cumsum([len(fold) for fold in self.test_folds])[:-1]
        error_sums = [
            index.sum_scaled_errors(self.cases.values[fold], fold_predictions - self.cases.targets[fold])
            for index, fold, fold_predictions in zip(
                self.indexes, self.test_folds, np.split(predictions, boundaries), strict=True
            )
        ]
        return compute_mase(np.hstack(error_sums))

    def forecast_baselines(self) -> dict[str, list[FloatArray]]:
        """Return, by the name of each naive forecast, its predictions for each fold."""
        forecasts = [
            index.forecast_baselines(self.cases.values[fold])
            for index, fold in zip(self.indexes, self.test_folds, strict=True)
        ]
        return {name: [fold_forecasts[name] for fold_forecasts in forecasts] for name in forecasts[0]}
