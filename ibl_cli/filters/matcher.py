"""Evaluate a parsed condition on the cells of cases and queries."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column, ColumnType
from ibl_cli.data.corpus import hash_text
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.column_parser import parse_column
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.parse.numbers import parse_numbers
from ibl_cli.data.parse.vectors import is_vector_column
from ibl_cli.data.queries import encode_column
from ibl_cli.data.strings import normalize_text, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.distance.local_similarity import TAG_SEPARATORS, split_tags
from ibl_cli.errors import DataError, format_list, suggest_names
from ibl_cli.filters.parser import ORDERING_OPERATORS, ColumnReference, Condition, FilterComparison
from ibl_cli.search.unique_points import UniquePoints

COMPARISON_FUNCTIONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
EXPECTED_LITERAL_BY_TYPE = {"date": "a date like 2024-01-31", "time": "a time like 18:08", "asymmetric": "yes or no"}


class ConditionMatcher:
    """A `condition` whose column names and literals are resolved against `cases`, which must have a cell table.

    `query_only_names` are columns that the queries have and the cases lack. If `is_check` is true, the condition is a
    revision check: every name refers to the query, and `prediction` has the type of the target.
    """

    def __init__(
        self, condition: Condition, cases: Cases, query_only_names: Sequence[str] = (), is_check: bool = False
    ) -> None:
        self.alternatives = [
            [_BoundComparison(condition, comparison, cases, query_only_names, is_check) for comparison in conjunction]
            for conjunction in condition.alternatives
        ]

    def evaluate_condition(
        self, queries: Table, query_indices: IntArray, case_indices: IntArray, result_if_missing: bool
    ) -> BoolArray:
        """Return whether the condition is true for the broadcast pairs of `query_indices` and `case_indices`.

        A comparison with a missing query value gives `result_if_missing`. Otherwise, a missing case value gives False.
        """

        def evaluate_conjunction(comparisons: list[_BoundComparison]) -> BoolArray:
            results = (
                comparison.evaluate_pairs(queries, query_indices, case_indices, result_if_missing)
                for comparison in comparisons
            )
            return reduce(operator.and_, results)

        result = reduce(operator.or_, map(evaluate_conjunction, self.alternatives))
        return np.broadcast_to(result, np.broadcast_shapes(query_indices.shape, case_indices.shape))

    def read_query_columns(self, queries: Table) -> list[FloatArray]:
        """Return the encoded values of each column of `queries` that the condition reads."""
        return [comparison.encode_operand(queries, operand) for comparison, operand in self._iter_query_operands()]

    def uses_query_column(self, name: str) -> bool:
        """Return whether the condition reads the query's column `name`."""
        return any(normalize_text(operand.name) == normalize_text(name) for _, operand in self._iter_query_operands())

    def _iter_query_operands(self) -> Iterator[tuple[_BoundComparison, ColumnReference]]:
        for conjunction in self.alternatives:
            for comparison in conjunction:
                for operand in comparison.operands:
                    if operand.is_query_column:
                        yield comparison, operand


class _BoundComparison:
    """One comparison with its operands encoded as floats: the values of an ordered column, or hashes of texts.

    Attributes
    ----------
    operands
        The one or two operands that are columns.
    column
        The type by which all operands and literals are encoded.
    literals, literal_values
        The right operand's texts and their encoding. Both are empty if it is a column.
    case_values
        The encoded column for each operand that refers to the case.
    """

    def __init__(
        self,
        condition: Condition,
        comparison: FilterComparison,
        cases: Cases,
        query_only_names: Sequence[str],
        is_check: bool,
    ) -> None:
        cell_table = cases.cell_table
        if cell_table is None:
            raise ValueError("a condition requires cases with a cell_table")
        self.operator = comparison.operator
        self.operands = list(comparison.references)
        if is_check:
            self.operands = [replace(operand, is_query_column=True) for operand in self.operands]
            query_only_names = ["prediction"]

        columns = []
        for operand in self.operands:
            if is_check and operand.name == "prediction":
                columns.append(cases.target)
            else:
                allowed_names = query_only_names if operand.is_query_column else ()
                columns.append(_resolve_column(condition, operand.name, cases, cell_table, allowed_names))
        self.column = self._choose_encoding(condition, [column for column in columns if column], cell_table.options)
        self.tag_separators = _find_tag_separators(condition, self.operands[0].name)
        self.literals = () if isinstance(comparison.right, ColumnReference) else comparison.right
        self.literal_values = self._encode_literals(condition)
        self.case_values = {
            operand: self.encode_operand(cell_table, operand)
            for operand in self.operands
            if not operand.is_query_column
        }

    def encode_operand(self, table: Table, operand: ColumnReference) -> FloatArray:
        """Return the column `operand` of `table` as floats, with NaN for a missing value or an absent column.

        For `has`, a value is 1 if the cell has the tags, and otherwise 0.
        """
        column_index = table.find_column_index(operand.name)
        if column_index is None or not len(table):
            return np.full(len(table), np.nan)
        if not self.column.is_categorical:
            return encode_column(table, replace(self.column, name=table.column_names[column_index])) * operand.factor
        cells = build_dictionary_column(table, column_index, self.column.missing_tokens)
        distinct_values = [self._encode_text(text) if text else np.nan for text in cells.distinct_texts.to_pylist()]
        return np.array(distinct_values)[cells.codes]

    def evaluate_pairs(
        self, queries: Table, query_indices: IntArray, case_indices: IntArray, result_if_missing: bool
    ) -> BoolArray:
        """Evaluate this comparison as `ConditionMatcher.evaluate_condition` describes, without the final broadcast."""
        operand_values = []
        for operand in self.operands:
            if operand.is_query_column:
                operand_values.append(self.encode_operand(queries, operand)[query_indices])
            else:
                operand_values.append(self.case_values[operand][case_indices])
        if self.operator in ("in", "has"):
            result = np.isin(operand_values[0], self.literal_values)
        else:
            right_values = operand_values[1] if len(operand_values) > 1 else self.literal_values[0]
            result = COMPARISON_FUNCTIONS[self.operator](operand_values[0], right_values)
        # Query operands come last, so that their missing values take precedence.
        pairs = sorted(zip(self.operands, operand_values, strict=True), key=lambda pair: pair[0].is_query_column)
        for operand, values in pairs:
            result = np.where(np.isnan(values), result_if_missing and operand.is_query_column, result)
        return result

    def _choose_encoding(self, condition: Condition, columns: list[Column], read_options: ReadOptions) -> Column:
        """Return the type by which to compare operands with the known types `columns`, which must be compatible."""
        type_signatures = {
            (column.is_categorical or column.levels, column.column_type == "date", column.column_type == "time")
            for column in columns
        }
        if len(type_signatures) > 1:
            type_names = format_list(column.column_type for column in columns)
            raise condition.make_error(f"the columns have different types: {type_names}")
        needs_numbers = self.operator in ORDERING_OPERATORS or self.operands[-1].factor != 1
        default_type: ColumnType = "numeric" if needs_numbers else "nominal"
        column = columns[0] if columns else Column("", default_type)
        if self.operator == "has":
            return replace(column, column_type="nominal")
        if column.is_categorical and needs_numbers:
            level_numbers = parse_numbers(to_string_array(column.levels), read_options)[0]
            if np.isnan(level_numbers).any():
                raise condition.make_error(f"{column.name!r} holds categories, which take only =, !=, in and has")
            return Column(column.name, "numeric", missing_tokens=column.missing_tokens)
        return column

    def _encode_literals(self, condition: Condition) -> FloatArray:
        """Encode the literals like cells of the column. Raise DataError if one is invalid for its type."""
        if not self.literals:
            return np.empty(0)
        table = Table("", ("",), (to_string_array(self.literals),), np.arange(len(self.literals)), ReadOptions())
        with suppress(DataError):
            values = self.encode_operand(table, ColumnReference("", is_query_column=False))
            if not np.isnan(values).any():
                return values
        if self.column.levels:
            expected = f"one of {format_list(self.column.levels)}"
        else:
            expected = EXPECTED_LITERAL_BY_TYPE.get(self.column.column_type, "a number like 1500.5")
        raise condition.make_error(f"{self.operands[0].name!r} takes {expected}; another column is written query.NAME")

    def _encode_text(self, text: str) -> float:
        if self.operator == "has":
            required_tags = split_tags(self.literals[0], self.tag_separators)
            return float(required_tags <= split_tags(text, self.tag_separators))
        return hash_text(text if self.column.is_spelling_significant else normalize_text(text))


def _find_tag_separators(condition: Condition, column_name: str) -> str:
    """Return the tag separators that `condition` declares for `column_name`, or the default ones."""
    for name, separators in condition.tag_separators:
        if normalize_text(name) == normalize_text(column_name):
            return separators
    return TAG_SEPARATORS


def _resolve_column(
    condition: Condition, name: str, cases: Cases, cell_table: Table, query_only_names: Sequence[str]
) -> Column | None:
    """Return the type of the column `name` of `cases`, or None if it is one of `query_only_names`."""
    column_index = cell_table.find_column_index(name)
    if column_index is None:
        if normalize_text(name) in map(normalize_text, query_only_names):
            return None
        hint = suggest_names(name, [*cell_table.column_names, *query_only_names])
        raise condition.make_error(f"there is no column {name!r}; {hint}")
    stored_name = cell_table.column_names[column_index]
    for column in (*cases.columns, cases.target):
        if column and column.name == stored_name:
            if column.column_type == "vector":
                raise condition.make_error(f"column {stored_name!r} holds vectors, which a condition cannot compare")
            return column
    with suppress(DataError):  # A stored column that is not a feature was never validated.
        if not is_vector_column(cell_table, column_index):
            return parse_column(cell_table, column_index, None)[0]
    return parse_column(cell_table, column_index, Column(stored_name, "nominal"))[0]


def iter_filter_groups(
    filters: Sequence[ConditionMatcher], queries: Table, case_count: int
) -> Iterator[tuple[IntArray, IntArray]]:
    """Group `queries` by the values that `filters` read, and yield each group's query indices and matching cases."""
    key_columns = [values for matcher in filters for values in matcher.read_query_columns(queries)]
    # The constant column makes one group if the filters read no query column.
    unique_keys = UniquePoints.from_points(np.column_stack([np.zeros(len(queries)), *key_columns]))
    groups: Iterable[IntArray]
    if unique_keys is None:
        groups = np.arange(len(queries))[:, None]
    else:
        groups = np.split(unique_keys.case_indices, unique_keys.start_offsets[1:])
    for query_indices in groups:
        representative = queries.take_rows(query_indices[:1])
        case_indices = np.arange(case_count)
        for matcher in filters:
            is_match = matcher.evaluate_condition(
                representative, np.zeros(1, int), case_indices, result_if_missing=True
            )
            case_indices = case_indices[is_match]
        yield np.sort(query_indices), case_indices
