"""ibl's models as scikit-learn estimators. Requires the `sklearn` extra.

Pickled estimators contain this module's path, the class names and the attribute names, so those cannot change.
"""

from typing import Any, Self

import numpy as np
import pandas as pd

from ibl_cli.api.fitting import fit
from ibl_cli.data.io.arrow_tables import import_arrow_table
from ibl_cli.data.io.dataframes import build_record_frame, is_record_list, read_dataframe
from ibl_cli.data.io.index_levels import has_data_levels
from ibl_cli.data.options import ReadOptions, parse_column_values
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.errors import make_missing_extra_error
from ibl_cli.settings.structured_values import MissingToken

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError:
    raise ImportError(str(make_missing_extra_error("the estimators need scikit-learn", "sklearn"))) from None

__all__ = ["IBLClassifier", "IBLRegressor"]


class _BaseIBLEstimator(BaseEstimator):
    """The parameters and the data conversion that both estimators share."""

    # Estimators that were pickled before these parameters existed lack the attributes.
    group: str | None = None
    series: Any = None

    def __init__(
        self,
        *,
        method: str | None = None,
        metric: str | None = None,
        k: int | str | None = None,
        weighting: str | None = None,
        p: float | None = None,
        scale: str | None = None,
        nominal: str | None = None,
        feature_weights: str | dict[str, float] | None = None,
        select_features: bool = False,
        bandwidth: float | None = None,
        span: float | None = None,
        degree: int | None = None,
        centers: int | str | None = None,
        width: float | None = None,
        ridge: float | None = None,
        balance: bool = False,
        reduce: str | None = None,
        knowledge: str | None = None,
        id: str | None = None,
        group: str | None = None,
        series: Any = None,
        columns: Any = None,
        ignore: Any = None,
        type: Any = None,
        na: Any = None,
        exact_text: bool = False,
        date_order: str | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit_model(self, X: Any, y: np.ndarray | pd.arrays.IntegerArray, sample_weight: Any, task: str) -> Self:
        """Set `model_` by calling `ibl_cli.fit` on a DataFrame of `X`, with `y` and `sample_weight` as columns."""
        frame = self._build_feature_frame(X, reset=True)
        options = self.get_params()
        check_consistent_length(frame, y)
        if not hasattr(self, "feature_names_in_") and self.columns is None and self.id is None:
            options["columns"] = [name for name in frame.columns if name != self.group]  # Disables ID detection.
        # Longer than every feature name, so that they cannot collide with one, even case-insensitively.
        suffix = "_" * max(len(str(column)) for column in frame.columns)
        target_name = "y" + suffix
        weights_name = "weight" + suffix
        # Neither the class indices nor the weights are the user's cells, so `na` must not apply to them.
        options["na"] = _restrict_tokens(self.na, [*frame.columns, *([target_name] if task == "regress" else [])])
        frame[target_name] = y
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            frame[weights_name] = column_or_1d(weights)
            if not frame[weights_name].any():
                raise ValueError("sample_weight is zero for every row")
            options["row_weights"] = weights_name
        self.model_ = fit(frame, target_name, task=task, **options)
        return self

    def _predict_values(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        frame = self.model_.predict(self._build_feature_frame(X, reset=False), **self._get_query_options())
        return frame["prediction"].to_numpy(copy=True)

    def _get_query_options(self) -> dict[str, Any]:
        return {"date_order": self.date_order, "jobs": self.jobs}

    def _build_feature_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate `X` and return it as a DataFrame. An array becomes numeric columns named x0, x1, ...

        If `reset` is true, record the number and names of the features; otherwise check `X` against them.
        """
        if is_record_list(X):
            X = build_record_frame(X).sort_index(axis=1)  # The order of the keys may differ between calls.
        elif hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame):
            X = import_arrow_table(X).to_pandas(types_mapper=pd.ArrowDtype)
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = X if has_data_levels(X.index) else X.reset_index(drop=True)
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"))
        default_names = [f"x{index}" for index in range(frame.shape[1])]
        return frame.set_axis(getattr(self, "feature_names_in_", default_names), axis=1)


class IBLClassifier(ClassifierMixin, _BaseIBLEstimator):
    """An instance-based classifier. Each parameter is the keyword of the same name of `ibl_cli.fit`.

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels, except for those that `na` names.
    model_ : IBLModel
        The fitted model. Its labels are indices into `classes_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on the features `X` and the class labels `y`, with an optional `sample_weight` for each row."""
        y = _validate_target(y, dtype=None)
        check_classification_targets(y)
        labels, label_indices = np.unique(y, return_inverse=True)
        is_class = ~_flag_missing_labels(labels, self.na)
        self.classes_ = labels[is_class]
        class_indices = (np.cumsum(is_class) - 1)[label_indices]
        if not is_class.all():
            class_indices = pd.arrays.IntegerArray(class_indices, mask=~is_class[label_indices])
        return self._fit_model(X, class_indices, sample_weight, "classify")

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted class label for each row of `X`."""
        class_indices = self._predict_values(X)
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities for the rows of `X`, with a column for each of `classes_`.

        Among tied classes, the one that `predict` chooses is higher by one unit in the last place.
        """
        check_is_fitted(self, "model_")
        frame = self._build_feature_frame(X, reset=False)
        model_probabilities = self.model_._predict_probabilities(frame, **self._get_query_options())
        # The model lacks any class whose rows it dropped, and its labels are indices into `classes_`.
        probabilities = np.zeros((len(frame), len(self.classes_)))
        probabilities[:, self.model_.classes.to_numpy(dtype=int)] = model_probabilities
        return probabilities


class IBLRegressor(RegressorMixin, _BaseIBLEstimator):
    """An instance-based regressor. Each parameter is the keyword of the same name of `ibl_cli.fit`.

    Attributes
    ----------
    model_ : IBLModel
        The fitted model, which also gives prediction intervals and explanations.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on the features `X` and the numeric target `y`, with an optional `sample_weight` for each row."""
        return self._fit_model(X, _validate_target(y, dtype=np.float64), sample_weight, "regress")

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted target for each row of `X`."""
        return self._predict_values(X)


def _restrict_tokens(na: Any, column_names: list[str]) -> list[MissingToken]:
    """Return the tokens of `na`, with each that names no column repeated for each of `column_names`."""
    tokens = []
    for entry in parse_column_values(na, MissingToken):
        if entry.column is None:
            tokens += [MissingToken.from_pair(name, entry.token) for name in column_names]
        else:
            tokens.append(entry)
    return tokens


def _flag_missing_labels(labels: np.ndarray, na: Any) -> np.ndarray:
    """Return a mask of the `labels` that match a token of `na` which names no column."""
    tokens = tuple(entry.token for entry in parse_column_values(na, MissingToken) if entry.column is None)
    if not tokens:
        return np.zeros(len(labels), bool)
    cells = build_dictionary_column(read_dataframe(pd.DataFrame({"label": labels}), ReadOptions()), 0, tokens)
    return (cells.distinct_texts.to_numpy(zero_copy_only=False) == "")[cells.codes]


def _validate_target(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
