"""The schema of the knowledge file, which docs/cbr.md describes for users.

Each dataclass corresponds to a TOML table. A field that is `Annotated` with a parser is a key of that table, so its
name is part of the file format. The field `key` is the table's own path in the file, for error messages.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, Self

from ibl_cli.distance.local_similarity import DISSIMILARITY_FUNCTIONS, TAG_SEPARATORS
from ibl_cli.errors import MAX_LISTED_CHOICES, format_list
from ibl_cli.filters.parser import Condition, parse_condition
from ibl_cli.methods.cbr.value_parsers import (
    format_choices,
    make_knowledge_error,
    make_list_parser,
    make_number_parser,
    make_table_parser,
    make_value_error,
    parse_boolean,
    parse_character,
    parse_fields,
    parse_positive_integer,
    parse_text,
)
from ibl_cli.records import stored
from ibl_cli.settings.knowledge_file import parse_knowledge_toml

NUMERIC_SIMILARITY_KINDS = tuple(DISSIMILARITY_FUNCTIONS)
CATEGORICAL_SIMILARITY_KINDS = ("table", "taxonomy", "edit", "tags")
VECTOR_SIMILARITY_KINDS = ("cosine", "euclidean")
# The one key that each kind of local similarity accepts in addition to `kind` and `weight`, or "" if there is none.
PARAMETER_KEY_BY_KIND = dict.fromkeys(NUMERIC_SIMILARITY_KINDS, "width") | {
    "equal": "",
    "text": "",
    "cosine": "",
    "euclidean": "width",
    "order": "order",
    "table": "table",
    "taxonomy": "taxonomy",
    "edit": "",
    "tags": "separator",
}
KINDS_WITH_REQUIRED_PARAMETER = ("step", "order", "table", "taxonomy")
DIFFERENCE_ACTIONS = ("per_unit", "proportional", "amounts")  # They compare the query and the case in one column.
ADAPTATION_ACTIONS = (*DIFFERENCE_ACTIONS, "add", "multiply", "set", "min", "max", "learn")
MIN_WIDTH = 1e-100  # Its reciprocal, the scale of a distance component, must be finite.
MAX_EXPONENT = 10  # The largest magnitude that `proportional` accepts.

_parse_number = make_number_parser()
_parse_weight = make_number_parser(minimum=0, expected="a non-negative weight")
_parse_width = make_number_parser(minimum=MIN_WIDTH, expected="a positive number")
_parse_similarity = make_number_parser(minimum=0, maximum=1, expected="a similarity from 0 to 1")
_parse_numeric_exponent = make_number_parser(
    minimum=-MAX_EXPONENT, maximum=MAX_EXPONENT, expected=f"true, or an exponent from {-MAX_EXPONENT} to {MAX_EXPONENT}"
)
_parse_text_list = make_list_parser(parse_text)
_parse_similarity_table = make_table_parser(make_table_parser(_parse_similarity))


def _parse_exponent(value: Any, key: str) -> float:
    return 1.0 if value is True else _parse_numeric_exponent(value, key)


def _parse_condition(value: Any, key: str) -> Condition:
    return parse_condition(parse_text(value, key), f"knowledge file, {key}")


@dataclass(frozen=True)
class Tolerance:
    """The largest absolute error of a numeric prediction that counts as a success.

    Attributes
    ----------
    amount
        The limit, in the units of the target unless `is_relative`.
    is_relative
        Whether `amount` is a fraction of the actual value.
    """

    amount: float = 0.1
    is_relative: bool = True

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse a `text` such as "5000" or "10%". Return None unless it is a finite, non-negative number."""
        text = text.strip()
        try:
            amount = float(text.removesuffix("%"))
        except ValueError:
            return None
        if not 0 <= amount < math.inf:
            return None
        if text.endswith("%"):
            return cls(amount / 100, is_relative=True)
        return cls(amount, is_relative=False)


def _parse_tolerance(value: Any, key: str) -> Tolerance:
    tolerance = Tolerance.parse(parse_text(value, key))
    if tolerance is None:
        raise make_value_error(value, key, 'an amount, or a percentage such as "10%"')
    return tolerance


@dataclass(frozen=True)
class LocalSimilarity:
    """The similarity function of one column, and its weight.

    Attributes
    ----------
    weight
        The column's weight in the mean of the local similarities.
    kind
        A key of PARAMETER_KEY_BY_KIND, or None for the default of the column's type.
    width
        The unit of a numeric difference, or None to take it from the cases.
    order
        The levels of an ordinal column, from low to high.
    table
        The similarity by query value and then by case value.
    taxonomy
        The children of each parent in a hierarchy of categories.
    separator
        The characters that separate tags.
    """

    key: str
    weight: Annotated[float, _parse_weight] = 1.0
    kind: Annotated[str | None, parse_text] = None
    width: Annotated[float | None, _parse_width] = None
    order: Annotated[Sequence[str], _parse_text_list] = ()
    table: Annotated[dict[str, dict[str, float]], _parse_similarity_table] = field(default_factory=dict)
    taxonomy: Annotated[dict[str, list[str]], make_table_parser(_parse_text_list)] = field(default_factory=dict)
    separator: Annotated[str, parse_character] = TAG_SEPARATORS


def _parse_local_similarity(value: Any, key: str) -> LocalSimilarity:
    """Parse a weight, a kind, or a TOML table. Without `kind`, the table's first parameter implies it."""
    if not isinstance(value, dict | str):
        return LocalSimilarity(key, weight=_parse_weight(value, key))
    arguments = {"kind": value} if isinstance(value, str) else parse_fields(value, key, LocalSimilarity)
    parameter_keys = [name for name in arguments if name not in ("weight", "kind")]
    if "kind" not in arguments:
        if not parameter_keys:
            return LocalSimilarity(key, **arguments)
        arguments["kind"] = _list_kinds_with_parameter(parameter_keys[0])[0]

    kind = arguments["kind"]
    if kind not in PARAMETER_KEY_BY_KIND:
        choices = format_choices(kind, PARAMETER_KEY_BY_KIND)
        raise make_knowledge_error(f"{key}.kind", f"unknown kind {kind!r}; {choices}")
    expected_key = PARAMETER_KEY_BY_KIND[kind]
    for parameter_key in parameter_keys:
        if parameter_key != expected_key:
            valid_kinds = format_list(_list_kinds_with_parameter(parameter_key))
            raise make_knowledge_error(
                f"{key}.{parameter_key}", f"this key requires the kind {valid_kinds}, not {kind}"
            )
    if kind in KINDS_WITH_REQUIRED_PARAMETER and not arguments.get(expected_key):
        raise make_knowledge_error(key, f"the kind {kind} requires the key {expected_key}")
    return LocalSimilarity(key, **arguments)


def _list_kinds_with_parameter(parameter_key: str) -> list[str]:
    return [kind for kind, accepted_key in PARAMETER_KEY_BY_KIND.items() if accepted_key == parameter_key]


def _parse_similarity_section(value: Any, key: str) -> dict[str, LocalSimilarity]:
    """Parse [similarity] or a [views.NAME] into the local similarities by column name."""
    similarities = make_table_parser(_parse_local_similarity)(value, key)
    if not any(similarity.weight for similarity in similarities.values()):
        raise make_knowledge_error(key, "at least one column must have a positive weight")
    return similarities


@stored("Operator", "key name if_:if column per_unit proportional amounts add multiply set min max learn")
@dataclass(frozen=True)
class AdaptationRule:
    """An [[adapt]] entry, or a learned rule. It has one of ADAPTATION_ACTIONS, or both `min` and `max`.

    Below, s is the solution of a case, and q and c are the values of the query and of the case in `column`.

    Attributes
    ----------
    key
        The path in the file, or "" for a rule that is in no file.
    name
        The rule's label in explanations.
    if_
        The condition under which the rule applies.
    column
        The feature that one of DIFFERENCE_ACTIONS compares.
    per_unit
        s becomes s + per_unit * (q - c).
    proportional
        s becomes s * (q / c) ** proportional, if q and c are positive.
    amounts
        s becomes s + amounts[q] - amounts[c], with 0 for a category that is not listed.
    add, multiply, set
        s becomes s + add, s * multiply, or the number or label `set`.
    min, max
        s is clipped to these bounds.
    learn
        If true, the learned rules are applied at this position.
    """

    key: str = ""
    name: Annotated[str, parse_text] = ""
    if_: Annotated[Condition | None, _parse_condition] = None
    column: Annotated[str | None, parse_text] = None
    per_unit: Annotated[float | None, _parse_number] = None
    proportional: Annotated[float | None, _parse_exponent] = None
    amounts: Annotated[dict[str, float] | None, make_table_parser(_parse_number)] = None
    add: Annotated[float | None, _parse_number] = None
    multiply: Annotated[float | None, _parse_number] = None
    set: Annotated[str | None, parse_text] = None
    min: Annotated[float | None, _parse_number] = None
    max: Annotated[float | None, _parse_number] = None
    learn: Annotated[bool | None, parse_boolean] = None

    @property
    def actions(self) -> list[str]:
        """The names among ADAPTATION_ACTIONS that this rule sets."""
        return [action for action in ADAPTATION_ACTIONS if getattr(self, action) is not None]


DEFAULT_ADAPTATION_RULES = (AdaptationRule(learn=True),)


def _parse_adaptation_rule(value: Any, key: str) -> AdaptationRule:
    rule = AdaptationRule(key, **parse_fields(value, key, AdaptationRule))
    if len(rule.actions) != 1 and rule.actions != ["min", "max"]:
        valid_actions = format_list(ADAPTATION_ACTIONS, MAX_LISTED_CHOICES)
        raise make_knowledge_error(key, f"expected one of {valid_actions}; got {format_list(rule.actions) or 'none'}")
    action = rule.actions[0]
    if action in DIFFERENCE_ACTIONS and not rule.column:
        raise make_knowledge_error(key, f"{action} requires the key column")
    if action not in DIFFERENCE_ACTIONS and rule.column:
        raise make_knowledge_error(key, f"{action} does not accept the key column")
    if rule.min is not None and rule.max is not None and rule.min > rule.max:
        raise make_knowledge_error(key, f"min {rule.min:g} is greater than max {rule.max:g}")
    return rule


@dataclass(frozen=True, kw_only=True)
class RevisionCheck:
    """A [[check]] entry: a constraint that `revise` applies to each proposed solution.

    Attributes
    ----------
    name
        The check's label in the note of a failure.
    if_
        The condition under which the check applies.
    require
        The condition that a proposal must satisfy.
    repair
        The solution for a proposal that fails and has no actual value, or "" for none.
    confirms
        Whether passing the check is a success even without an actual value.
    """

    key: str
    name: Annotated[str, parse_text] = ""
    if_: Annotated[Condition | None, _parse_condition] = None
    require: Annotated[Condition, _parse_condition]
    repair: Annotated[str, parse_text] = ""
    confirms: Annotated[bool, parse_boolean] = False


def _parse_revision_check(value: Any, key: str) -> RevisionCheck:
    arguments = parse_fields(value, key, RevisionCheck)
    if "require" not in arguments:
        raise make_knowledge_error(key, 'a check requires the key require, as in require = "prediction > 0"')
    return RevisionCheck(key=key, **arguments)


@dataclass(frozen=True)
class Knowledge:
    """The contents of a knowledge file.

    Attributes
    ----------
    similarity
        The local similarities by column name. If it is empty, the option `metric` defines the distance.
    views
        Alternative sets of local similarities, by name.
    adapt
        The adaptation rules, in the order in which they are applied.
    check
        The checks of the revise step.
    shortlist
        The number of retrieved cases among which the reuse step selects k, or None for the default.
    tolerance
        The default for the option `tolerance`.
    """

    similarity: Annotated[dict[str, LocalSimilarity], _parse_similarity_section] = field(default_factory=dict)
    views: Annotated[dict[str, dict[str, LocalSimilarity]], make_table_parser(_parse_similarity_section)] = field(
        default_factory=dict
    )
    adapt: Annotated[Sequence[AdaptationRule], make_list_parser(_parse_adaptation_rule)] = DEFAULT_ADAPTATION_RULES
    check: Annotated[Sequence[RevisionCheck], make_list_parser(_parse_revision_check)] = ()
    shortlist: Annotated[int | None, parse_positive_integer] = None
    tolerance: Annotated[Tolerance, _parse_tolerance] = Tolerance()

    def iter_local_similarities(self) -> Iterator[tuple[str, LocalSimilarity]]:
        """Yield the (column name, local similarity) pairs of [similarity], and then those of each view."""
        for section in (self.similarity, *self.views.values()):
            yield from section.items()

    def attach_tag_separators(self, condition: Condition) -> Condition:
        """Return `condition` with the separators of the tag columns, where [similarity] precedes the views."""
        tag_separators = tuple(
            (column_name, similarity.separator)
            for column_name, similarity in self.iter_local_similarities()
            if similarity.kind == "tags"
        )
        return replace(condition, tag_separators=tag_separators)


@lru_cache(maxsize=4)
def parse_knowledge(text: str | None) -> Knowledge:
    """Parse and validate the TOML `text`, or return the defaults for None. The result is cached, so do not modify it.

    Column names are not validated here, since that requires the cases.
    """
    knowledge = Knowledge(**parse_fields(parse_knowledge_toml(text), "", Knowledge))

    def attach_if_present(condition: Condition | None) -> Condition | None:
        return None if condition is None else knowledge.attach_tag_separators(condition)

    rules = [replace(rule, if_=attach_if_present(rule.if_)) for rule in knowledge.adapt]
    checks = [
        replace(check, if_=attach_if_present(check.if_), require=knowledge.attach_tag_separators(check.require))
        for check in knowledge.check
    ]
    return replace(knowledge, adapt=rules, check=checks)
