"""The sample of cases on which the ensemble's base learners are trained, and its division into folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.seasonality import SeasonalFeature
from ibl_cli.methods.outputs import encode_targets
from ibl_cli.metric_learning.feature_importance import compute_feature_importances, expand_seasonal_columns
from ibl_cli.metric_learning.integer_codes import detect_integer_codes
from ibl_cli.metric_learning.seasonality_detection import find_confounded_date_columns
from ibl_cli.metric_learning.training_sample import MAX_ONE_HOT_CLASSES, center_targets, sample_training_rows
from ibl_cli.neighbors.case_index import CaseIndex

# These limit the time and memory of training. Cases outside the sample still serve as neighbors.
MAX_TRAINING_ROWS = 120_000
MAX_TRAINING_CELLS = 3_000_000
MAX_CODE_DETECTION_ROWS = 50_000

VALIDATION_ROW_COUNT = 3_500  # The number of held-out rows that stacking aims for; empirical.
DEFAULT_FOLD_COUNT = 5
MAX_FOLD_COUNT = 10  # A large table gets more folds, so that each fold has about VALIDATION_ROW_COUNT rows.
CLASS_PSEUDOCOUNT = 0.25  # Additive smoothing of the class frequencies, which keeps the intercept finite.


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A sample of cases in random order, so that any prefix is a random sample too.

    Attributes
    ----------
    sample
        The sampled cases. Its last columns are the `seasonalities`, such as the weekday of a date.
    case_indices : (rows,)
        The index of each sampled row among all cases.
    outputs : (rows, outputs) or None
        The encoded target: a number or a one-hot class; of two classes, the indicator of the second. None if there are
        more than MAX_ONE_HOT_CLASSES classes.
    sample_weights : (rows,)
        Normalized to a mean of 1.
    feature_importances : (columns,)
        Each column's normalized contribution to the distance between cases.
    column_indices
        The columns to learn from, by decreasing importance: those of the distance, except for dates that are
        confounded with their seasonal features (see `find_confounded_date_columns`).
    integer_codes
        For each of `column_indices`, its distinct values if they are integers that act as categories, else None.
    fold_count
        Row i belongs to fold i % `fold_count`.
    validation_fold_count
        Only this many folds, the first ones, are held out for stacking.
    seed
        The seed of all random choices in training.
    seasonalities
        The seasonal features that the distance uses.
    """

    sample: Cases
    case_indices: IntArray
    outputs: FloatArray | None
    sample_weights: FloatArray
    feature_importances: FloatArray
    column_indices: list[int]
    integer_codes: dict[int, FloatArray | None]
    fold_count: int
    validation_fold_count: int
    seed: int
    seasonalities: tuple[SeasonalFeature, ...] = ()

    @classmethod
    def from_case_index(cls, case_index: CaseIndex, seed: int) -> Self:
        """Sample the cases of `case_index`, and rank the columns by their importance in its distance."""
        rows = sample_training_rows(case_index.cases, seed, MAX_TRAINING_ROWS, MAX_TRAINING_CELLS)
        seasonalities, sample, distance = expand_seasonal_columns(case_index.cases.take_rows(rows), case_index.distance)

        importances = compute_feature_importances(sample, distance)
        distance_columns = np.unique(distance.column_indices)
        ranked_columns = distance_columns[np.argsort(-importances[distance_columns], kind="stable")].tolist()
        confounded_columns = find_confounded_date_columns(sample, seasonalities)
        column_indices = [index for index in ranked_columns if index not in confounded_columns]

        detection_sample = sample.take_rows(slice(MAX_CODE_DETECTION_ROWS))
        centered_targets = center_targets(detection_sample)
        codes = {index: detect_integer_codes(detection_sample, index, centered_targets) for index in column_indices}

        fold_count, validation_fold_count = _choose_fold_counts(len(rows))
        return cls(
            sample=sample,
            case_indices=rows,
            outputs=_encode_outputs(case_index, rows),
            sample_weights=_normalize_sample_weights(case_index, rows),
            feature_importances=importances,
            column_indices=column_indices,
            integer_codes=codes,
            fold_count=fold_count,
            validation_fold_count=validation_fold_count,
            seed=seed,
            seasonalities=seasonalities,
        )

    def __len__(self) -> int:
        return len(self.case_indices)

    @property
    def is_classification(self) -> bool:
        """Whether the target is a class."""
        return bool(self.sample.classes)

    def require_outputs(self) -> FloatArray:
        """Return `outputs`. Raise ValueError if there are too many classes to encode."""
        if self.outputs is None:
            raise ValueError(f"expected at most {MAX_ONE_HOT_CLASSES} classes, got {len(self.sample.classes)}")
        return self.outputs

    def get_fold_mask(self, fold: int) -> BoolArray:
        """Return a (rows,) mask of the rows that belong to `fold`."""
        return np.arange(len(self)) % self.fold_count == fold

    def compute_intercept(self) -> FloatArray:
        """Return the (outputs,) score of a constant model: the mean target, or the logits of the class frequencies."""
        outputs = self.require_outputs()
        if not self.is_classification:
            # Averaging the differences from one row makes the mean of a constant target exact.
            return outputs[0] + self.sample_weights @ (outputs - outputs[0]) / len(self)
        frequencies = (self.sample_weights @ outputs + CLASS_PSEUDOCOUNT) / (len(self) + 2 * CLASS_PSEUDOCOUNT)
        is_binary = len(frequencies) == 1
        return np.log(frequencies / (1 - frequencies) if is_binary else frequencies)


def _encode_outputs(case_index: CaseIndex, rows: IntArray) -> FloatArray | None:
    class_count = len(case_index.cases.classes)
    if class_count > MAX_ONE_HOT_CLASSES:
        return None
    outputs = encode_targets(case_index, case_index.targets[rows])
    return outputs[:, 1:] if class_count == 2 else outputs


def _normalize_sample_weights(case_index: CaseIndex, rows: IntArray) -> FloatArray:
    """Return the sample weights of `rows` with a mean of 1; all 1 if there are none or if all are 0."""
    if case_index.sample_weights is None or not case_index.sample_weights[rows].any():
        return np.ones(len(rows))
    weights = case_index.sample_weights[rows]
    return weights / weights.mean()


def _choose_fold_counts(row_count: int) -> tuple[int, int]:
    """Return the number of folds, and how many of them contain about VALIDATION_ROW_COUNT rows together."""
    fold_count = min(max(DEFAULT_FOLD_COUNT, row_count // VALIDATION_ROW_COUNT), MAX_FOLD_COUNT, row_count)
    required_fold_count = round(VALIDATION_ROW_COUNT * fold_count / row_count)
    return fold_count, min(max(required_fold_count, 1), DEFAULT_FOLD_COUNT, fold_count)
