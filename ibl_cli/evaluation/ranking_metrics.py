"""Scores of class probabilities: one-vs-rest ROC AUC, average precision, recall in the top ranks, and log loss."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.evaluation.probabilities import SparseProbabilities

EPSILON = float(np.finfo(float).eps)  # The log loss clips probabilities this far from 0 and 1, as scikit-learn does.

# A sum of rankings is kept within MAX_THRESHOLDS, to bound its memory, by truncating the probabilities until enough
# of them tie. The precision drops at once to MAX_TRUNCATED_BITS, and then in steps.
MAX_THRESHOLDS = 200_000
FLOAT64_PRECISION_BITS = 53
MAX_TRUNCATED_BITS = 30
PRECISION_STEP_BITS = 2


@dataclass(frozen=True, eq=False)
class ProbabilityRanking:
    """A weighted histogram of each class's predicted probabilities. Rankings of several blocks are combined with `+`.

    The first four arrays have an entry for each distinct positive probability of each class, sorted by class and then
    by probability. The rows with probability 0 follow from `class_totals`.

    Attributes
    ----------
    class_codes, thresholds
        The class and the probability of each entry.
    positive_weights, negative_weights
        Among the rows that got that probability, the weight of those that have the class, and of those that do not.
    class_totals
        The (classes + 1,) weight of each class's rows. The last is for labels that the model lacks.
    log_loss_sum
        The weighted sum of the rows' log losses.
    precision_bits
        The number of significant bits to which `thresholds` are truncated.
    """

    class_codes: IntArray
    thresholds: FloatArray
    positive_weights: FloatArray
    negative_weights: FloatArray
    class_totals: FloatArray
    log_loss_sum: float
    precision_bits: int = FLOAT64_PRECISION_BITS

    @classmethod
    def from_probabilities(
        cls, probabilities: SparseProbabilities, targets: FloatArray, weights: FloatArray | None
    ) -> Self:
        """Return the ranking of `probabilities` against the class codes `targets`. NaN targets are skipped."""
        true_classes = np.nan_to_num(targets).astype(np.intp)
        weights = np.where(np.isnan(targets), 0.0, 1.0 if weights is None else weights)
        rows = probabilities.row_indices
        class_codes = probabilities.class_codes
        thresholds = probabilities.values
        is_positive = true_classes.take(rows) == class_codes
        entry_weights = weights.take(rows)

        true_class_probabilities = np.zeros(len(targets))
        if probabilities.stored_class is None:
            true_class_probabilities[rows[is_positive]] = thresholds[is_positive]
        else:
            # The other class of a binary task has the complement. A label that the model lacks has probability 0.
            true_class_probabilities[rows] = thresholds
            true_class_probabilities = np.where(
                true_classes == probabilities.stored_class,
                true_class_probabilities,
                (1 - true_class_probabilities) * (true_classes < probabilities.class_count),
            )

        if not weights.all():
            has_weight = entry_weights > 0
            class_codes = class_codes[has_weight]
            thresholds = thresholds[has_weight]
            is_positive = is_positive[has_weight]
            entry_weights = entry_weights[has_weight]
        positive_weights = entry_weights * is_positive
        ranking = cls(
            class_codes=class_codes,
            thresholds=thresholds,
            positive_weights=positive_weights,
            negative_weights=entry_weights - positive_weights,
            class_totals=np.bincount(true_classes, weights, probabilities.class_count + 1).astype(float),
            log_loss_sum=_sum_log_losses(true_class_probabilities, weights),
        )
        return ranking._sort_entries()

    @classmethod
    def from_prior(cls, prior: FloatArray, class_totals: FloatArray) -> Self:
        """Return the ranking in which every row has the (classes,) probabilities `prior`, so that all rows tie."""
        empty = np.zeros(0)
        return cls(empty.astype(np.intp), empty, empty, empty, class_totals, _sum_log_losses(prior, class_totals[:-1]))

    def __add__(self, other: ProbabilityRanking) -> ProbabilityRanking:
        """Return the ranking of the rows of both, truncated if it would have more than MAX_THRESHOLDS entries."""
        combined = ProbabilityRanking(
            class_codes=np.concatenate([self.class_codes, other.class_codes]),
            thresholds=np.concatenate([self.thresholds, other.thresholds]),
            positive_weights=np.concatenate([self.positive_weights, other.positive_weights]),
            negative_weights=np.concatenate([self.negative_weights, other.negative_weights]),
            class_totals=self.class_totals + other.class_totals,
            log_loss_sum=self.log_loss_sum + other.log_loss_sum,
        )
        combined = combined._sort_entries()._truncate_thresholds(min(self.precision_bits, other.precision_bits))
        while len(combined.thresholds) > MAX_THRESHOLDS and combined.precision_bits > PRECISION_STEP_BITS:
            precision_bits = min(combined.precision_bits - PRECISION_STEP_BITS, MAX_TRUNCATED_BITS)
            combined = combined._truncate_thresholds(precision_bits)
        return combined

    def compute_log_loss(self) -> float:
        """Return the weighted mean log loss."""
        return float(self.log_loss_sum / self.class_totals.sum())

    def compute_auc(self, class_code: int | None) -> float:
        """Return the one-vs-rest ROC AUC of `class_code`, or for None the unweighted mean over the classes.

        The AUC is 1 minus the weighted fraction of (positive, negative) pairs in which the negative row has the higher
        probability, with a tie counting half. A class without such pairs is skipped, and NaN results if none is left.
        """
        class_count = len(self.class_totals) - 1
        positive_totals = self.class_totals[:-1]
        negative_totals = self.class_totals.sum() - positive_totals
        nonzero_negatives = np.bincount(self.class_codes, self.negative_weights, class_count)
        negatives_above = np.cumsum(nonzero_negatives)[self.class_codes] - np.cumsum(self.negative_weights)
        entry_discordance = self.positive_weights * (negatives_above + self.negative_weights / 2)
        # A positive row with probability 0 ranks below the negatives that have an entry, and ties with the others.
        zero_positives = positive_totals - np.bincount(self.class_codes, self.positive_weights, class_count)
        zero_discordance = zero_positives * (nonzero_negatives + negative_totals) / 2
        discordance = np.bincount(self.class_codes, entry_discordance, class_count) + zero_discordance

        is_scored = (positive_totals > 0) & (negative_totals > 0)
        if class_code is not None:
            is_scored &= np.arange(class_count) == class_code
        if not is_scored.any():
            return np.nan
        return float(1 - np.mean(discordance[is_scored] / (positive_totals * negative_totals)[is_scored]))

    def compute_threshold_curve(self, class_code: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the thresholds of `class_code`, descending to 0, and two weights for the rows at or above each.

        These are the weight of the true positives, and the weight of all predicted positives.
        """
        start, stop = np.searchsorted(self.class_codes, [class_code, class_code + 1])
        thresholds = self.thresholds[start:stop][::-1]
        positive_weights = self.positive_weights[start:stop][::-1]
        negative_weights = self.negative_weights[start:stop][::-1]
        true_positives = np.append(np.cumsum(positive_weights), self.class_totals[class_code])
        predicted_positives = np.append(np.cumsum(positive_weights + negative_weights), self.class_totals.sum())
        return np.append(thresholds, 0), true_positives, predicted_positives

    def compute_average_precision(self, class_code: int) -> float:
        """Return the mean precision of `class_code` over its thresholds, each weighted by its increase in recall."""
        _, true_positives, predicted_positives = self.compute_threshold_curve(class_code)
        recall_increments = np.diff(true_positives, prepend=0) / (true_positives[-1] or 1)
        precisions = true_positives / np.where(predicted_positives > 0, predicted_positives, 1)
        return float(recall_increments @ precisions)

    def compute_top_recall(self, class_code: int, row_fraction: float) -> float:
        """Return the recall of `class_code` within the `row_fraction` of the rows where it is most probable."""
        _, true_positives, predicted_positives = self.compute_threshold_curve(class_code)
        top_weight = row_fraction * predicted_positives[-1]
        top_positives = np.interp(top_weight, np.append(0, predicted_positives), np.append(0, true_positives))
        return float(top_positives / (true_positives[-1] or 1))

    def _sort_entries(self) -> Self:
        """Return the ranking with its entries sorted by class and by threshold, and equal ones merged."""
        order = np.argsort(self.thresholds)
        # NumPy's stable sort is a radix sort for small integer types.
        small_codes = self.class_codes.take(order).astype(np.min_scalar_type(len(self.class_totals)))
        order = order.take(np.argsort(small_codes, kind="stable"))
        sorted_ranking = replace(
            self,
            class_codes=self.class_codes.take(order),
            thresholds=self.thresholds.take(order),
            positive_weights=self.positive_weights.take(order),
            negative_weights=self.negative_weights.take(order),
        )
        return sorted_ranking._merge_equal_entries()

    def _truncate_thresholds(self, precision_bits: int) -> Self:
        """Truncate each threshold's distance from the nearer of 0 and 1 to `precision_bits` significant bits."""
        if precision_bits == FLOAT64_PRECISION_BITS:
            return self
        mantissas, exponents = np.frexp(np.minimum(self.thresholds, 1 - self.thresholds))
        margins = np.ldexp(np.floor(np.ldexp(mantissas, precision_bits)), exponents - precision_bits)
        thresholds = np.where(self.thresholds > 0.5, 1 - margins, margins)
        return replace(self, thresholds=thresholds, precision_bits=precision_bits)._merge_equal_entries()

    def _merge_equal_entries(self) -> Self:
        """Merge the adjacent entries that have the same class and threshold, by summing their weights."""
        starts_run = np.ones(len(self.thresholds), bool)
        starts_run[1:] = (self.thresholds[1:] != self.thresholds[:-1]) | (self.class_codes[1:] != self.class_codes[:-1])
        if starts_run.all():
            return replace(self, class_codes=self.class_codes.astype(np.intp))
        run_starts = np.flatnonzero(starts_run)
        return replace(
            self,
            class_codes=self.class_codes.take(run_starts).astype(np.intp),
            thresholds=self.thresholds.take(run_starts),
            positive_weights=np.add.reduceat(self.positive_weights, run_starts),
            negative_weights=np.add.reduceat(self.negative_weights, run_starts),
        )


def _sum_log_losses(true_class_probabilities: FloatArray, weights: FloatArray) -> float:
    return float(-np.log(np.clip(true_class_probabilities, EPSILON, 1 - EPSILON)) @ weights)
