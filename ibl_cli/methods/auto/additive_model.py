"""Additive models: an intercept plus functions of single columns and of pairs of columns.

`gam` fits one that consists of effects, and `gradient_boosting` one that consists of lookup tables.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.methods.auto.interaction_effects import InteractionEffect
from ibl_cli.methods.auto.lookup_tables import LookupTables
from ibl_cli.methods.auto.main_effects import MainEffect
from ibl_cli.methods.auto.text_effects import TextEffect
from ibl_cli.methods.auto.vector_effects import VectorEffect
from ibl_cli.records import stored

MIN_RELATIVE_LOGIT = -200  # Keeps every probability positive, so that its logarithm is finite.

type Effect = MainEffect | TextEffect | VectorEffect | InteractionEffect


@stored("Trend", "intercept:origin is_logistic:logistic effects lookup_tables:grids")
@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """A model whose score is the sum of `intercept`, the `effects` and the `lookup_tables`.

    Attributes
    ----------
    intercept : (outputs,) or None
        None means the mean output of the cases, which the caller of `compute_scores` supplies.
    is_logistic
        Whether scores are logits rather than in the units of the target. A binary logistic model stores only the
        logit of the second class; that of the first is 0.
    effects
        The terms with coefficients for knots, levels, pairs of levels, text features or the coordinates of vectors.
    lookup_tables
        The piecewise constant terms on binned columns.
    """

    intercept: FloatArray | None = None
    is_logistic: bool = False
    effects: tuple[Effect, ...] = ()
    lookup_tables: LookupTables | None = None

    def compute_scores(self, values: FloatArray, default_intercept: FloatArray) -> FloatArray:
        """Return the scores of (rows, columns) `values`: (rows, 1) for regression, else (rows, classes).

        The (1, outputs) `default_intercept` is used only if the model has no intercept.
        """
        intercept = default_intercept if self.intercept is None else self.intercept[None]
        scores = np.repeat(intercept, len(values), axis=0)
        for effect in self.effects:
            scores += effect.evaluate_rows(values)
        if self.lookup_tables is not None:
            scores = scores + self.lookup_tables.compute_scores(values)
        return self._expand_binary_logits(scores)

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        """Return the predictions for `scores`: their softmax if the model is logistic, else the scores themselves."""
        return compute_softmax(scores) if self.is_logistic else scores

    def decompose_by_column(self, values: FloatArray) -> dict[int, FloatArray]:
        """Return each column's contribution to the scores of `values`, by column index, without the intercept.

        An interaction is divided equally between its two columns.
        """
        contributions: dict[int, FloatArray] = {}
        for effect in self.effects:
            if isinstance(effect, InteractionEffect):
                column_indices = [effect.first_effect.column_index, effect.second_effect.column_index]
            else:
                column_indices = [effect.column_index]
            scores = effect.evaluate_rows(values)
            for column_index in column_indices:
                contributions[column_index] = contributions.get(column_index, 0) + scores / len(column_indices)
        if self.lookup_tables is not None:
            for column_index, scores in self.lookup_tables.decompose_by_column(values).items():
                contributions[column_index] = contributions.get(column_index, 0) + scores
        return {column_index: self._expand_binary_logits(scores) for column_index, scores in contributions.items()}

    def _expand_binary_logits(self, scores: FloatArray) -> FloatArray:
        """Prepend the first class's logit of 0 to the `scores` of a binary logistic model."""
        if self.is_logistic and scores.shape[1] == 1:
            return np.hstack([np.zeros(scores.shape), scores])
        return scores


def compute_softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax of `logits` along the last axis."""
    odds = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), MIN_RELATIVE_LOGIT))
    return odds / np.einsum("...c->...", odds)[..., None]
