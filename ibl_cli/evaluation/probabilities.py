"""Sparse storage of the class probabilities that scores need. Among many classes, a vote leaves most at 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.decision_threshold import DecisionThreshold
from ibl_cli.neighbors.predictor import Predictions

COMPLEMENT_DECIMALS = 15  # Rounding 1 - p to these decimals removes the error of the subtraction.
MAX_UINT32_ROW_OFFSET = 2**31  # Below this offset of a row, its flat indices fit in uint32, which saves memory.


@dataclass(frozen=True, eq=False)
class SparseProbabilities:
    """The nonzero entries of a (rows, classes) matrix of probabilities.

    Attributes
    ----------
    flat_indices, values
        The position `row * class_count + class code` of each entry, in any order, and its probability.
    class_count
        The number of columns of the matrix.
    stored_class
        In a binary task, the only class whose probabilities are stored. None if those of all classes are.
    """

    flat_indices: np.ndarray
    values: FloatArray
    class_count: int
    stored_class: int | None

    @classmethod
    def concatenate(cls, blocks: Sequence[Self], row_counts: Sequence[int]) -> Self:
        """Return the vertical concatenation of `blocks`, which have `row_counts` rows."""
        offsets = np.cumsum([0, *row_counts[:-1]]) * blocks[0].class_count
        flat_indices = [
            block.flat_indices.astype(np.intp) + offset for block, offset in zip(blocks, offsets, strict=True)
        ]
        values = [block.values for block in blocks]
        return replace(blocks[0], flat_indices=np.concatenate(flat_indices), values=np.concatenate(values))

    @property
    def row_indices(self) -> IntArray:
        """The row of each entry."""
        return self.flat_indices // self.class_count

    @property
    def class_codes(self) -> IntArray:
        """The class of each entry."""
        return self.flat_indices - self.row_indices * self.class_count

    def take_rows(self, rows: IntArray) -> Self:
        """Return the matrix of the rows at the indices `rows`, which may repeat."""
        order = np.argsort(self.flat_indices)
        row_sizes = np.bincount(self.row_indices, minlength=rows.max(initial=0) + 1)
        ends = np.cumsum(row_sizes)[rows]
        entry_counts = row_sizes[rows]
        new_rows = np.repeat(np.arange(len(rows)), entry_counts)
        # A row's entries end at `ends` among the sorted entries, and at the cumulative count in the result.
        source_offsets = ends - np.cumsum(entry_counts)
        entries = order[np.arange(len(new_rows)) + source_offsets[new_rows]]
        flat_indices = new_rows * self.class_count + self.class_codes[entries]
        return replace(self, flat_indices=flat_indices, values=self.values[entries])

    def to_dense(self, row_count: int) -> FloatArray:
        """Return the full (row_count, classes) matrix."""
        matrix = np.zeros((row_count, self.class_count))
        matrix.ravel()[self.flat_indices] = self.values
        if self.stored_class is not None:
            other_class = 1 - self.stored_class
            matrix[:, other_class] = np.round(1 - matrix[:, self.stored_class], COMPLEMENT_DECIMALS)
        return matrix


class _ProbabilityBlock(NamedTuple):
    """The entries of `SparseProbabilities` for one block of queries, and the lowest row of that block."""

    first_row: int
    flat_indices: np.ndarray
    values: FloatArray


class ProbabilityCollector:
    """A `postprocess` callback for `predict_queries` that stores the probabilities and applies a threshold.

    Parameters
    ----------
    case_index
        The index from which the predictors predict.
    classes
        The labels by which the stored probabilities are coded. They may differ from those of `case_index`.
    positive_class
        The index in `classes` of the class to store in a binary task.
    threshold
        The decision rule to apply to the predictions, if any.
    """

    def __init__(
        self,
        case_index: CaseIndex,
        classes: tuple[str, ...],
        positive_class: int | None,
        threshold: DecisionThreshold | None,
    ) -> None:
        self.case_index = case_index
        self.threshold = threshold
        self.class_count = len(classes)
        codes_by_label = {label: code for code, label in enumerate(classes)}
        self._class_codes = np.array([codes_by_label.get(label, -1) for label in case_index.cases.classes], np.intp)
        # The rules of a case base may predict labels that no case has. Their probabilities are dropped.
        self._has_unknown_labels = bool((self._class_codes < 0).any())
        self.stored_class = positive_class if len(classes) == 2 and not self._has_unknown_labels else None
        self._blocks_by_predictor: dict[int, list[_ProbabilityBlock]] = {}

    def __call__(self, predictor_index: int, rows: IntArray, predictions: Predictions) -> Predictions:
        """Store the probabilities of `predictions` for the queries at `rows`, and return them with the rule applied."""
        class_codes, probabilities = self._select_stored_columns(predictions)
        probabilities = np.broadcast_to(probabilities, (len(rows), probabilities.shape[1]))  # A prior has one row.
        is_stored = probabilities != 0
        if self._has_unknown_labels:
            is_stored &= class_codes >= 0
        entries = np.flatnonzero(is_stored)
        flat_indices = (rows[:, None] * self.class_count + class_codes).take(entries)
        if rows.max(initial=0) * self.class_count < MAX_UINT32_ROW_OFFSET:
            flat_indices = flat_indices.astype(np.uint32)
        first_row = int(rows.min()) if len(rows) else 0
        block = _ProbabilityBlock(first_row, flat_indices, probabilities.take(entries))
        self._blocks_by_predictor.setdefault(predictor_index, []).append(block)
        return self.threshold.apply_threshold(self.case_index, predictions) if self.threshold else predictions

    def _select_stored_columns(self, predictions: Predictions) -> tuple[IntArray, FloatArray]:
        """Return class codes and the probabilities of those classes, in shapes that broadcast together."""
        if predictions.compact_probabilities:
            column_classes, probabilities = predictions.compact_probabilities
            return self._class_codes[column_classes], probabilities
        probabilities = predictions.require_probabilities()
        if self.stored_class is None:
            return self._class_codes, probabilities
        is_stored_class = self._class_codes == self.stored_class
        return self._class_codes[is_stored_class], probabilities[:, is_stored_class]

    def pop_probabilities(self, predictor_index: int) -> SparseProbabilities:
        """Remove and return all probabilities of one predictor.

        Blocks arrive from several threads, so they are sorted to make the result deterministic.
        """
        blocks = sorted(self._blocks_by_predictor.pop(predictor_index, []), key=lambda block: block.first_row)
        flat_indices = np.concatenate([np.zeros(0, np.uint32), *(block.flat_indices for block in blocks)])
        values = np.concatenate([np.zeros(0), *(block.values for block in blocks)])
        return SparseProbabilities(flat_indices, values, self.class_count, self.stored_class)
