"""The temporal holdout: the latest rows of a table with dates, predicted by a model of the earlier rows."""

import numpy as np

from ibl_cli.data.cases import LabeledCases
from ibl_cli.data.row_order import sample_rows
from ibl_cli.evaluation.error_estimate import evaluate_fold
from ibl_cli.evaluation.fold_job import FoldResult
from ibl_cli.evaluation.splitters import select_latest_rows
from ibl_cli.forecasting.time_columns import find_date_column
from ibl_cli.settings.model_settings import Settings

HOLDOUT_FRACTION = 0.2  # The same as that of one fold of the shuffled estimate.
MIN_SPLIT_ROWS = 5  # With fewer training or test rows, no estimate is made.
MAX_TEST_ROWS = 4_000  # A larger holdout is sampled, to bound the prediction time.


def evaluate_temporal_holdout(cases: LabeledCases, settings: Settings) -> FoldResult | None:
    """Fit `settings` to the earlier rows of `cases`, and predict the latest HOLDOUT_FRACTION.

    Rows without a date or of weight 0 take no part. Return None if there is no time column, or too few rows on either
    side of the split.
    """
    time_column_index = find_date_column(cases)
    if time_column_index is None:
        return None
    timestamps = cases.values[:, time_column_index]
    if cases.row_weights is not None:
        timestamps = np.where(cases.row_weights > 0, timestamps, np.nan)
    test_rows = select_latest_rows(timestamps, HOLDOUT_FRACTION)
    training_count = int((~np.isnan(timestamps)).sum()) - len(test_rows)
    if min(len(test_rows), training_count) < MIN_SPLIT_ROWS:
        return None
    sampled_rows = np.sort(test_rows[sample_rows(len(test_rows), MAX_TEST_ROWS, settings.seed)])
    return evaluate_fold(cases, settings, sampled_rows, timestamps)
