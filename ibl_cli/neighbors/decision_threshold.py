"""The positive class of a classifier, and a decision threshold on its probability."""

from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from ibl_cli.data.cases import Cases
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.categories import match_levels
from ibl_cli.data.strings import to_string_array
from ibl_cli.errors import UsageError, suggest_names
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.voting import select_most_probable_class
from ibl_cli.runtime.context import format_option
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE


def resolve_positive_class(cases: Cases, label: object = None) -> int | None:
    """Return the code of the class `label`. Raise UsageError if `cases` have no such class.

    Without a `label`, return the minority class of a binary target, and None for any other target.
    """
    if label is None:
        return _find_minority_class(cases)
    _require_classification(cases, "positive")
    text = str(label)
    [class_code] = match_levels(to_string_array([text.strip()]), cases.require_labeled().target, ReadOptions())
    if not class_code < len(cases.classes):  # Also true for NaN, the code of an empty label.
        suggestion = suggest_names(text, cases.classes)
        raise UsageError(f"{format_option('positive')}: there is no class {text!r}; {suggestion}")
    return int(class_code)


def _find_minority_class(cases: Cases) -> int | None:
    """Return the code of the class with less total weight, or 1 in a tie. Return None unless there are two classes."""
    if len(cases.classes) != 2 or cases.targets is None:
        return None
    has_target = ~np.isnan(cases.targets)
    weights = None if cases.row_weights is None else cases.row_weights[has_target]
    first_total, second_total = np.bincount(cases.targets[has_target].astype(np.intp), weights, minlength=2)
    return 1 if second_total <= first_total * (1 + TIE_TOLERANCE) else 0


def _require_classification(cases: Cases, option_name: str) -> None:
    """Raise a UsageError that names the option `option_name` if the target of `cases` is numeric."""
    if not cases.classes:
        target_name = cases.require_labeled().target.name
        raise UsageError(f"{format_option(option_name)} requires classification, but target {target_name!r} is numeric")


@dataclass(frozen=True)
class DecisionThreshold:
    """A decision rule: predict the positive class if it is probable enough, and otherwise the best other class.

    Attributes
    ----------
    positive_label
        The label of the positive class. Its code is not stored, since folds and submodels code classes differently.
    min_probability
        The lowest probability at which the positive class is predicted.
    """

    positive_label: str
    min_probability: float

    @classmethod
    def from_options(cls, cases: Cases, positive_class: int | None, threshold: float | None) -> Self | None:
        """Return the rule for the `threshold` option, or None if it is not set. Raise UsageError if it is invalid."""
        if threshold is None:
            return None
        _require_classification(cases, "threshold")
        option = format_option("threshold")
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise UsageError(f"{option} requires a probability from 0 to 1, got {threshold!r}")
        if positive_class is None:
            raise UsageError(f"{option} requires a positive class; name it with {format_option('positive', 'LABEL')}")
        return cls(cases.classes[positive_class], float(threshold))

    def apply_threshold(self, case_index: CaseIndex, predictions: Predictions) -> Predictions:
        """Return `predictions` with the same probabilities, and the classes that this rule selects.

        They are unchanged if `case_index` lacks the positive class, as a fold or a submodel may, or has no other class.
        """
        classes = case_index.cases.classes
        if self.positive_label not in classes or len(classes) == 1:
            return predictions
        probabilities = predictions.require_probabilities()
        positive_class = classes.index(self.positive_label)
        is_positive = probabilities[:, positive_class] >= self.min_probability * (1 - TIE_TOLERANCE)
        is_rejected = ~is_positive & (predictions.values == positive_class)
        # A probability of -1 keeps the positive class from being selected again.
        other_probabilities = np.where(np.arange(len(classes)) == positive_class, -1, probabilities[is_rejected])
        class_codes = predictions.values.copy()
        class_codes[is_positive] = positive_class
        class_codes[is_rejected] = select_most_probable_class(case_index, other_probabilities)
        return Predictions(class_codes, probabilities)
