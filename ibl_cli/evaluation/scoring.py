"""The scores that apply to a target, the class to which they refer, and their order of importance."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.errors import UsageError, suggest_names
from ibl_cli.neighbors.decision_threshold import DecisionThreshold, resolve_positive_class
from ibl_cli.runtime.context import format_option

LABEL_SCORES = ("accuracy", "balanced_accuracy", "f1")
PROBABILITY_SCORES = ("auc", "log_loss")
POSITIVE_CLASS_SCORES = ("average_precision", "precision", "recall")
REGRESSION_SCORES = ("rmse", "mae", "r2")
LOWER_IS_BETTER_SCORES = ("rmse", "mae", "mape", "mase", "log_loss")

IMBALANCE_RATIO = 0.4  # A class is rare if its frequency is below this / class_count: 20%, for two classes.
MIN_CLASS_ROWS = 5  # A smaller class is not reported as rare, provided that two classes have this many rows.
TOP_DECILE = 0.1  # A rare class's recall is reported for this fraction of the rows, those with its highest probability.
COMPARED_MANTISSA_DIGITS = 12  # Scores are compared at this precision, so that rounding error breaks no tie.


@dataclass(frozen=True)
class ScoringConfig:
    """How the predictions for a target are scored.

    Attributes
    ----------
    score_names
        The scores that apply to the target.
    primary_score
        The score by which hyperparameter settings are ranked.
    positive_class
        The code of the class to which POSITIVE_CLASS_SCORES refer, if there is one.
    threshold
        The decision rule for the positive class, if the user set one.
    class_of_interest
        The positive class if there is one, and otherwise the rarest class (see MIN_CLASS_ROWS).
    is_imbalanced
        Whether the rarest class is below IMBALANCE_RATIO.
    """

    score_names: tuple[str, ...]
    primary_score: str
    positive_class: int | None = None
    threshold: DecisionThreshold | None = None
    class_of_interest: int = 0
    is_imbalanced: bool = False

    @classmethod
    def from_cases(
        cls,
        cases: Cases,
        positive: object = None,
        threshold: float | None = None,
        score: str | None = None,
        has_series: bool = False,
    ) -> Self:
        """Return the configuration for the target of `cases` and the options `positive`, `threshold` and `score`.

        `has_series` adds the MASE. Raise UsageError if an option does not apply to that target.
        """
        cases = cases.require_labeled()
        positive_class = resolve_positive_class(cases, positive)
        decision_threshold = DecisionThreshold.from_options(cases, positive_class, threshold)
        has_target = ~np.isnan(cases.targets)
        targets = cases.targets[has_target]
        weights = np.ones(len(targets)) if cases.row_weights is None else cases.row_weights[has_target]

        score_names: tuple[str, ...]
        if not cases.classes:
            score_names = REGRESSION_SCORES
            if (targets[weights > 0] > 0).all():
                score_names += ("mape",)
            if has_series:
                score_names += ("mase",)
            return cls(score_names, _resolve_primary_score(score, score_names))

        score_names = LABEL_SCORES + PROBABILITY_SCORES
        if positive_class is not None:
            score_names += POSITIVE_CLASS_SCORES
        rarest_class, rarest_fraction = _find_rarest_class(targets.astype(np.intp), weights, len(cases.classes))
        return cls(
            score_names=score_names,
            primary_score=_resolve_primary_score(score, score_names),
            positive_class=positive_class,
            threshold=decision_threshold,
            class_of_interest=rarest_class if positive_class is None else positive_class,
            is_imbalanced=rarest_fraction < IMBALANCE_RATIO / len(cases.classes),
        )

    def sort_score_names(self, names: Iterable[str]) -> list[str]:
        """Return `names` with the most informative scores first. Accuracy is uninformative if a class is rare."""
        priority = []
        if self.primary_score != self.score_names[0]:
            priority.append(self.primary_score)
        if self.threshold:
            priority += ["recall", "precision", "auc", "average_precision"]
        elif self.is_imbalanced and self.positive_class is not None:
            priority += ["auc", "average_precision", "recall", "precision"]
        elif self.is_imbalanced:
            priority += ["balanced_accuracy", "auc"]
        priority += ["accuracy", "auc", "balanced_accuracy", "rmse", "mae", "mase", "r2", "mape"]
        return sorted(names, key=lambda name: priority.index(name) if name in priority else len(priority))

    def compute_sort_key(self, scores: dict[str, float]) -> float:
        """Return a key that sorts the `scores` with the best primary score first, and those with NaN last."""
        score = float(f"{scores[self.primary_score]:.{COMPARED_MANTISSA_DIGITS}e}")
        if np.isnan(score):
            return np.inf
        return score if self.primary_score in LOWER_IS_BETTER_SCORES else -score


def _find_rarest_class(class_codes: IntArray, weights: FloatArray, class_count: int) -> tuple[int, float]:
    """Return the code of the class with the smallest nonzero weight, and its fraction of the total weight.

    Classes with fewer than MIN_CLASS_ROWS rows are skipped, unless that leaves fewer than two.
    """
    fractions = np.bincount(class_codes, weights, class_count) / (weights.sum() or 1)
    is_present = fractions > 0
    is_learnable = is_present & (np.bincount(class_codes, minlength=class_count) >= MIN_CLASS_ROWS)
    is_eligible = is_learnable if is_learnable.sum() > 1 else is_present
    rarest_class = int(np.where(is_eligible, fractions, np.inf).argmin())
    return rarest_class, float(fractions[rarest_class])


def _resolve_primary_score(score: str | None, score_names: tuple[str, ...]) -> str:
    """Return `score`, or the first of `score_names` if it is None. Raise UsageError if it is not among them."""
    if score is None:
        return score_names[0]
    if score in score_names:
        return score
    option = format_option("score", score)
    is_classification = "auc" in score_names
    if is_classification and score in POSITIVE_CLASS_SCORES:
        raise UsageError(f"{option} requires two classes, or {format_option('positive', 'LABEL')}")
    if not is_classification and score == "mape":
        raise UsageError(f"{option} requires targets that are all positive")
    if not is_classification and score == "mase":
        raise UsageError(f"{option} requires rows that are series; see {format_option('series', 'A,B')}")
    raise UsageError(f"{option} does not apply to this target; {suggest_names(str(score), score_names)}")
