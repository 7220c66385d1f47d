"""Black-box access to a model: predictions for perturbed copies of queries, on which the explanations are built."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.case_cells import format_cells
from ibl_cli.data.queries import Queries
from ibl_cli.data.strings import to_string_array
from ibl_cli.data.table import Table
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.predictor import Predictions, Predictor
from ibl_cli.neighbors.query_deduplication import QueryDeduplicator
from ibl_cli.runtime.context import suppress_warnings

MAX_BATCH_CELLS = 2_000_000  # Keeps a batch's values, and its probabilities, to 16 MB each.


@dataclass(frozen=True, eq=False)
class ModelProbe:
    """A model together with the queries to explain.

    Attributes
    ----------
    postprocess
        Converts the predictor's output to the predictions that the user gets, for example by a decision threshold.
    has_rules
        Whether the model has adaptation rules, which may read any cell of a query and not only the distance's columns.
    """

    case_index: CaseIndex
    predictor: Predictor
    queries: Queries
    postprocess: Callable[[Predictions], Predictions]
    has_rules: bool

    @property
    def active_column_indices(self) -> IntArray:
        """The columns that the queries have and that can change a prediction."""
        present_indices = np.flatnonzero(~self.queries.is_column_absent)
        if self.has_rules:
            return present_indices
        return np.intersect1d(present_indices, self.case_index.distance.column_indices)

    @property
    def batch_size(self) -> int:
        """The number of rows to pass to one call of `predict_perturbed`."""
        cases = self.case_index.cases
        row_width = max(len(cases.columns), len(cases.classes))
        return max(MAX_BATCH_CELLS // row_width, 1)

    def predict_perturbed(
        self, query_indices: IntArray | None, values: FloatArray, excluded_rows: IntArray | None = None
    ) -> Predictions:
        """Predict the queries at `query_indices` with their features replaced by the (rows, columns) `values`.

        If `query_indices` is None, the rows consist of `values` alone. `excluded_rows` has, for each row, a case that
        may not be its neighbor. Warnings are suppressed.
        """
        extra_keys = []
        if self.has_rules and query_indices is not None:
            extra_keys.append(query_indices)
        if excluded_rows is not None:
            extra_keys.append(excluded_rows)
        deduplicator = QueryDeduplicator.from_values(values, extra_keys)
        query_indices = deduplicator.select_unique(query_indices)
        values = deduplicator.select_unique(values)
        excluded_rows = deduplicator.select_unique(excluded_rows)

        table = self._build_perturbed_table(query_indices, values) if self.has_rules else None
        queries = Queries(values, self.queries.is_column_absent, table)
        with suppress_warnings():
            [predictions] = predict_queries(
                self.case_index, [self.predictor], queries, excluded_rows, return_probabilities=True
            )
            predictions = self.postprocess(predictions)
        return Predictions(
            deduplicator.expand_rows(predictions.values), deduplicator.expand_rows(predictions.probabilities)
        )

    def _build_perturbed_table(self, query_indices: IntArray | None, values: FloatArray) -> Table:
        """Return the cells that rules read: those of the queries, with each changed value formatted as text."""
        table = self.queries.require_table()
        if query_indices is None:
            blank_columns = (to_string_array([""] * len(values)),) * len(table.column_names)
            table = replace(table, columns=blank_columns, row_numbers=np.arange(len(values)))
            is_changed = ~np.isnan(values)
        else:
            table = table.take_rows(query_indices)
            is_changed = mark_differences(values, self.queries.values[query_indices])
        text_columns = list(table.text_columns)
        for feature_index, column in enumerate(self.case_index.cases.columns):
            table_index = table.find_column_index(column.name)
            if table_index is not None:
                is_cell_changed = is_changed[:, feature_index]
                changed_values = np.where(is_cell_changed, values[:, feature_index], np.nan)
                changed_texts = format_cells(column, changed_values, table.options)
                text_columns[table_index] = pc.if_else(is_cell_changed, changed_texts, text_columns[table_index])
        return replace(table, columns=tuple(text_columns), keeps_blank_rows=False)


def mark_differences(left: FloatArray, right: FloatArray) -> BoolArray:
    """Return where `left` and `right` differ. Two missing values are equal."""
    return (left != right) & ~(np.isnan(left) & np.isnan(right))
