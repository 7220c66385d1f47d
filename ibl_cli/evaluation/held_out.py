"""Out-of-sample predictions for a model's own cases, whose errors stand for its errors on new rows."""

import numpy as np

from ibl_cli.array_types import BoolArray, IntArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.methods.base import HeldOutPredictions
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import predict_queries


def compute_held_out_predictions(
    model: Model, max_rows: int, absent_columns: BoolArray | None = None
) -> HeldOutPredictions:
    """Return the stored held-out predictions of `model`, or else leave-one-out ones for up to `max_rows` cases.

    Cases of weight 0 are omitted. With `absent_columns`, up to `max_rows` stored predictions are each shifted by the
    change that removing those columns causes in the leave-one-out prediction. That prediction alone would be
    optimistic, because the model has learned from the case.
    """
    stored = model.held_out
    if stored is None:
        rows: IntArray = np.arange(len(model.cases) if len(model.cases) > 1 else 0)
    else:
        rows = stored.row_indices
    weights = model.case_index.sample_weights
    selected = np.arange(len(rows)) if weights is None else np.flatnonzero(weights[rows] > 0)
    if stored is not None and absent_columns is None:
        return HeldOutPredictions(rows[selected], stored.predictions[selected])

    selected = selected[sample_rows(len(selected), max_rows, model.settings.seed)]
    sampled_rows = rows[selected]
    leave_one_out = predict_leave_one_out(model, sampled_rows, absent_columns)
    if stored is None:
        return leave_one_out
    shifts = leave_one_out.predictions - predict_leave_one_out(model, sampled_rows).predictions
    return HeldOutPredictions(sampled_rows, stored.predictions[selected] + shifts)


def predict_leave_one_out(model: Model, rows: IntArray, absent_columns: BoolArray | None = None) -> HeldOutPredictions:
    """Predict each case at `rows` from the other cases, without its values in `absent_columns`."""
    if not len(rows):
        return HeldOutPredictions(rows, np.empty(0))
    queries = model.case_index.make_queries(rows, absent_columns)
    [predictions] = predict_queries(model.case_index, [model.predictor], queries, excluded_rows=rows)
    return HeldOutPredictions(rows, predictions.values)
