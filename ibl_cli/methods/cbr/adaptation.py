"""Transformational adaptation: rules that adjust a case's solution for its differences from the query.

Shapes use m for the number of queries, and width for the number of cases retrieved for each.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.columns import Column
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.categories import match_levels
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.queries import Queries
from ibl_cli.data.strings import to_string_array
from ibl_cli.distance.components import compute_lookup_indices
from ibl_cli.errors import format_list
from ibl_cli.filters.matcher import ConditionMatcher
from ibl_cli.methods.cbr.knowledge import AdaptationRule
from ibl_cli.methods.cbr.similarity import get_feature_index, get_text_normalizer
from ibl_cli.methods.cbr.value_parsers import MAX_MAGNITUDE, make_knowledge_error

MAX_ADAPTED_MAGNITUDE = 1e150  # A larger result is discarded, so that the square of a solution stays finite.


class _CategoryAmounts:
    """The `amounts` of an adaptation rule, as a lookup for the categories of the feature at `column_index`."""

    def __init__(self, amounts: dict[str, float], column: Column, column_index: int) -> None:
        self._column = column
        self._column_index = column_index
        self._normalize = get_text_normalizer(column)
        self._amount_by_text = {self._normalize(text): amount for text, amount in amounts.items()}
        # The last two entries are for an unknown category and a missing value.
        self._lookup_table = np.array([*map(self._get_amount, column.levels), 0, np.nan])

    def _get_amount(self, text: str) -> float:
        return self._amount_by_text.get(self._normalize(text), 0.0)

    def look_up_codes(self, codes: FloatArray) -> FloatArray:
        """Return the amount for each of the category `codes`, or NaN for a missing value."""
        return self._lookup_table[compute_lookup_indices(codes, len(self._column.levels))]

    def look_up_queries(self, queries: Queries) -> FloatArray:
        """Return the (m,) amounts for `queries`. A category that no case has is looked up by its text."""
        codes = queries.values[:, self._column_index]
        amounts = self.look_up_codes(codes)
        unseen_rows = np.flatnonzero(codes >= len(self._column.levels))
        if len(unseen_rows) and queries.table is not None:
            table_column_index = queries.table.require_column_index(self._column.name)
            cells = build_dictionary_column(queries.table.take_rows(unseen_rows), table_column_index)
            distinct_amounts = np.array([self._get_amount(text) for text in cells.distinct_texts.to_pylist()])
            amounts[unseen_rows] = distinct_amounts[cells.codes]
        return amounts


class AdaptationOperator:
    """An adaptation `rule` that is bound to `cases`. The constructor raises DataError if it does not apply to them.

    Attributes
    ----------
    name
        The operator's label in explanations.
    condition
        The matcher for `rule.if_`, or None if the rule always applies.
    column_index
        The index of the feature `rule.column`, or None if the rule has none.
    """

    def __init__(self, rule: AdaptationRule, cases: LabeledCases) -> None:
        self.rule = rule
        self.cases = cases
        action = rule.actions[0]
        default_name = rule.if_.text if rule.if_ else action
        self.name = rule.name or rule.column or default_name
        self.condition = ConditionMatcher(rule.if_, cases) if rule.if_ else None
        self.column_index = get_feature_index(cases, rule.column, f"{rule.key}.column") if rule.column else None
        if rule.if_ and self.condition and self.condition.uses_query_column(cases.target.name):
            raise rule.if_.make_error(f"{cases.target.name!r} is the target, so a rule cannot read it from the query")
        if cases.classes and not rule.set:
            raise make_knowledge_error(
                rule.key, f"{action} requires a numeric target; use the keys if and set to change a label or a text"
            )
        self._constant_solution = parse_solution(cases.target, rule.set, f"{rule.key}.set") if rule.set else None
        self._category_amounts = None
        if self.column_index is not None:
            column = cases.columns[self.column_index]
            _validate_column_type(rule, column)
            if rule.amounts is not None:
                self._category_amounts = _CategoryAmounts(rule.amounts, column, self.column_index)

    def adapt_solutions(self, solutions: FloatArray, queries: Queries, case_indices: IntArray) -> FloatArray:
        """Return the (m, width) `solutions` of the cases at `case_indices`, adapted to the m `queries`.

        A solution is unchanged where the condition is false, where the query or the case lacks a value that the rule
        reads, and where the result is undefined or too large.
        """
        with np.errstate(all="ignore"):
            adapted_solutions = self._apply_action(solutions, queries, case_indices)
        is_applicable = np.abs(adapted_solutions) < MAX_ADAPTED_MAGNITUDE  # False for NaN.
        if self.condition:
            query_indices = np.arange(len(queries))[:, None]
            is_applicable = is_applicable & self.condition.evaluate_condition(
                queries.require_table(), query_indices, case_indices, result_if_missing=False
            )
        return np.where(is_applicable, adapted_solutions, solutions)

    def _apply_action(self, solutions: FloatArray, queries: Queries, case_indices: IntArray) -> FloatArray:
        """Return the result of the rule's action regardless of its condition, with NaN where it is undefined."""
        rule = self.rule
        if self._constant_solution is not None:
            return np.full(solutions.shape, self._constant_solution)
        if rule.add is not None:
            return solutions + rule.add
        if rule.multiply is not None:
            return solutions * rule.multiply
        if self.column_index is None:
            return np.clip(solutions, rule.min, rule.max)

        query_values = queries.values[:, self.column_index, None]
        case_values = self.cases.values[case_indices, self.column_index]
        if self._category_amounts is not None:
            query_amounts = self._category_amounts.look_up_queries(queries)[:, None]
            return solutions + (query_amounts - self._category_amounts.look_up_codes(case_values))
        if rule.per_unit is not None:
            return solutions + rule.per_unit * (query_values - case_values)
        if rule.proportional is not None:
            is_defined = (query_values > 0) & (case_values > 0)
            return np.where(is_defined, solutions * (query_values / case_values) ** rule.proportional, np.nan)
        raise ValueError(f"adaptation rule {self.name!r} has a column, but no action that uses it")


def _validate_column_type(rule: AdaptationRule, column: Column) -> None:
    """Raise DataError unless the action of `rule` applies to `column`. An ordinal column accepts every action."""
    action = rule.actions[0]
    if column.column_type == "vector":
        raise make_knowledge_error(rule.key, f"column {column.name!r} holds vectors, which no adaptation rule can read")
    is_valid = bool(column.levels) if action == "amounts" else not column.is_categorical
    if not is_valid:
        valid_actions = ["amounts"] if column.is_categorical else ["per_unit", "proportional"]
        problem = f"{action} does not apply to {column.column_type} column {column.name!r}"
        raise make_knowledge_error(rule.key, f"{problem}; use {format_list(valid_actions)}")


def build_operators(
    declared_rules: Sequence[AdaptationRule], learned_rules: Sequence[AdaptationRule], cases: Cases
) -> list[AdaptationOperator]:
    """Bind `declared_rules` to `cases`, with `learned_rules` substituted for each rule that has `learn = true`.

    The learned rules inherit that rule's condition, and its name unless they have one.
    """
    rules = []
    for rule in declared_rules:
        if rule.learn is None:
            rules.append(rule)
        elif rule.learn:
            for learned_rule in learned_rules:
                rules.append(replace(learned_rule, key=rule.key, name=learned_rule.name or rule.name, if_=rule.if_))
    return [AdaptationOperator(rule, cases.require_labeled()) for rule in rules]


def add_rule_classes(cases: Cases, rules: Sequence[AdaptationRule]) -> Cases:
    """Return `cases` with the labels that `rules` set but no case has, or `cases` itself if there are none.

    The new classes are appended, so that the existing class codes stay valid.
    """
    for rule in rules:
        if cases.target and cases.classes and rule.set:
            class_code = parse_solution(cases.target, rule.set, rule.key)
            if np.isnan(class_code):
                raise make_knowledge_error(f"{rule.key}.set", f"{rule.set!r} is treated as a missing value")
            if class_code == len(cases.classes):
                cases = replace(cases, target=replace(cases.target, levels=(*cases.classes, rule.set)))
    return cases


def parse_solution(target: Column, text: str, key: str) -> float:
    """Return the solution `text` at `key` in the knowledge file as a number or a class code of `target`.

    An unknown label gets the code `len(target.levels)`. An invalid number raises DataError.
    """
    if target.levels:
        return float(match_levels(to_string_array([text]), target, ReadOptions())[0])
    with suppress(ValueError):
        number = float(text)
        if abs(number) < MAX_MAGNITUDE:
            return number
    raise make_knowledge_error(key, f"expected a number, since target {target.name!r} is numeric; got {text!r}")


def iter_adaptation_stages(
    operators: Sequence[AdaptationOperator], solutions: FloatArray, queries: Queries, case_indices: IntArray
) -> Iterator[FloatArray]:
    """Yield the (m, width) `solutions` of the cases at `case_indices`, and then their values after each operator."""
    yield solutions
    for operator in operators:
        solutions = operator.adapt_solutions(solutions, queries, case_indices)
        yield solutions
