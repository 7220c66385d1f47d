"""The `where` filters on a model's cases, which may use the declarations of its knowledge file."""

from collections.abc import Sequence
from dataclasses import replace

from ibl_cli.data.case_cells import build_case_table
from ibl_cli.errors import DataError, UsageError
from ibl_cli.model.model import Model
from ibl_cli.runtime.context import format_option
lazy from ibl_cli.filters.matcher import ConditionMatcher
lazy from ibl_cli.filters.parser import parse_condition
lazy from ibl_cli.methods.cbr.knowledge import parse_knowledge


def build_case_filters(
    model: Model, condition_texts: Sequence[str], query_column_names: Sequence[str]
) -> list[ConditionMatcher]:
    """Parse `condition_texts`, and bind each to the cases of `model` and to queries with `query_column_names`.

    The conditions come from an option, so an invalid one raises UsageError.
    """
    if not condition_texts:
        return []
    # Conditions are evaluated on the text of the cells, which only a case base stores.
    cases = model.cases
    if cases.cell_table is None:
        cases = replace(cases, cell_table=build_case_table(cases))
    knowledge = parse_knowledge(model.settings.knowledge)
    matchers = []
    try:
        for text in condition_texts:
            condition = knowledge.attach_tag_separators(parse_condition(text, format_option("where")))
            matchers.append(ConditionMatcher(condition, cases, query_column_names))
    except DataError as error:
        raise UsageError(str(error)) from None
    return matchers
