"""Parse the parts of an Excel number format (ECMA-376, part 1, 18.8.31) that change the meaning of a value.

These are a percent sign, a currency, scaling commas, the template of a code, a label, and minutes without hours.
Rounding, digit grouping, colors and the style of negative numbers are ignored, so no digit and no sign is lost.
"""

import operator
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.parse.numbers import UNIT_PATTERN
from ibl_cli.data.strings import flag_full_matches, to_string_array

# By ID, the relevant formats that a workbook need not define (18.8.30). Excel defines a currency in the user's locale.
# Libraries such as openpyxl and XlsxWriter leave it undefined, and mean dollars.
BUILTIN_FORMAT_CODES = {
    **dict.fromkeys(("5", "6", "42"), '"$"#,##0_);\\("$"#,##0\\)'),
    **dict.fromkeys(("7", "8", "44"), '"$"#,##0.00_);\\("$"#,##0.00\\)'),
    **dict.fromkeys(("14", "15", "16", "17", "22"), "yyyy-mm-dd"),
    **dict.fromkeys(("18", "19", "20", "21"), "h:mm:ss"),
    "9": "0%",
    "10": "0.00%",
    "45": "mm:ss",
    "47": "mm:ss.0",
}
# One token of a format code. Padding (_x, *x), colors and locales match no group.
TOKEN_PATTERN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|[_*].|\[\$(?P<currency>[^-\]]*)[^\]]*\]'
    r"|\[(?P<comparison>[<>=]|<=|>=|<>) *(?P<bound>-?\d+(?:\.\d+)?)\]|\[[^\]]*\]"
    r"|(?P<symbol>(?i:general|e[-+])|[0#?.,%/@;dhmsyDHMSY])|(?P<character>.)"
)
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
DIGIT_PLACEHOLDERS = ("0", "#", "?")
LITERAL_MARKER = "'"  # Stands for each literal character in the shape of a section.
PERCENT_EXPONENT = 2
THOUSANDS_EXPONENT = 3


@dataclass(frozen=True)
class Section:
    """One of the semicolon-separated parts of a number format.

    Attributes
    ----------
    condition
        The key in COMPARISONS and the bound that select the section, or None if it applies to any value.
    unit
        A currency, "%" or "".
    percent_exponent, scale_exponent
        The powers of ten by which percent signs and scaling commas multiply the value.
    template
        The characters of a code or a label, in which an item "0" or "#" is a digit. A literal has LITERAL_MARKER first.
    is_duration
        Whether the section shows minutes and seconds without hours.
    """

    condition: tuple[str, float] | None = None
    unit: str = ""
    percent_exponent: int = 0
    scale_exponent: int = 0
    template: tuple[str, ...] = ()
    is_duration: bool = False

    @property
    def exponent(self) -> int:
        """The power of ten by which the number that is shown exceeds the one that is stored."""
        return self.percent_exponent + self.scale_exponent


@dataclass(frozen=True)
class NumberFormat:
    """A number format.

    Attributes
    ----------
    code
        The format as the workbook has it, or None for the default.
    sections
        Its sections, or none if it does not change the meaning of any value.
    is_temporal, has_date
        Whether it shows any part of a date or a time, and whether it shows a day or a year.
    """

    code: str | None = None
    sections: tuple[Section, ...] = ()
    is_temporal: bool = False
    has_date: bool = False

    @property
    def is_duration(self) -> bool:
        """Whether the format shows minutes and seconds without hours."""
        return bool(self.sections) and self.sections[0].is_duration


GENERAL_SECTION = Section()


def parse_number_format(code: str) -> NumberFormat:
    """Parse the format `code`."""
    token_lists: list[list[str]] = [[]]
    conditions: dict[int, tuple[str, float]] = {}
    for match in TOKEN_PATTERN.finditer(code):
        if match["symbol"] == ";":
            token_lists.append([])
        elif match["symbol"]:
            token_lists[-1].append(match["symbol"].lower())
        elif match["comparison"]:
            conditions[len(token_lists) - 1] = (match["comparison"], float(match["bound"]))
        elif match.lastgroup:
            token_lists[-1] += [LITERAL_MARKER + character for character in match[match.lastgroup]]

    has_digits = any(token in DIGIT_PLACEHOLDERS for tokens in token_lists for token in tokens)
    # Without conditions, the later sections only restyle negative numbers, zero and text.
    sections = tuple(
        _parse_section(tokens, conditions.get(index), allows_label=not has_digits)
        for index, tokens in enumerate(token_lists if conditions else token_lists[:1])
    )
    changes_meaning = any(section != Section(section.condition) for section in sections)
    symbols = set(token_lists[0])
    return NumberFormat(
        code, sections if changes_meaning else (), bool(symbols & set("dhmsy")), has_date=bool(symbols & set("dy"))
    )


def _parse_section(tokens: Sequence[str], condition: tuple[str, float] | None, allows_label: bool) -> Section:
    """Return the section for `tokens`. With `allows_label`, words that stand for exactly one value are a template."""
    shape = "".join(token[0] for token in tokens)
    literal = "".join(token[1:] for token in tokens if token[0] == LITERAL_MARKER)
    symbols = set(shape) - {LITERAL_MARKER}
    if symbols & set("dhmsy"):
        return Section(condition, is_duration=symbols & set("dhmsy") == {"m", "s"})
    has_letters = any(map(str.isalpha, literal))
    if not symbols:
        is_label = allows_label and has_letters and condition is not None and condition[0] == "="
        return Section(condition, template=tuple(tokens) if is_label else ())
    if "%" in symbols or "%" in literal:
        return Section(condition, "%", percent_exponent=PERCENT_EXPONENT * shape.count("%"))

    currency = _find_currency(tokens)
    # A suffix such as K or M states the magnitude, so the cell as shown means the stored value.
    has_suffix = any(map(str.isalnum, literal.replace(currency, "")))
    scaling_commas = re.search(r"[0#?](,+)(?![,0#?])", shape)
    if scaling_commas and not has_suffix:
        return Section(condition, currency, scale_exponent=-THOUSANDS_EXPONENT * len(scaling_commas[1]))
    is_padded_or_hyphenated = shape.count("0") > 1 or re.search(r"[0#]'-[0#]", "".join(tokens))
    ends_in_unit = has_letters and shape[0] != LITERAL_MARKER and shape[-1] == LITERAL_MARKER
    is_code = symbols <= {"0", "#"} and is_padded_or_hyphenated and not currency and not ends_in_unit
    return Section(condition, currency, template=tuple(tokens) if is_code else ())


def _find_currency(tokens: Sequence[str]) -> str:
    """Return the currency among the literals of `tokens`, if the number parser accepts it as a unit, or else ""."""
    literals = "".join(token[1:] if token[0] == LITERAL_MARKER else " " for token in tokens)
    words = re.findall(r"[^\s()+.-]+", literals)
    symbols = [character for character in literals if unicodedata.category(character) == "Sc"]
    candidates = to_string_array([*words, *symbols])
    return next(iter(candidates.filter(flag_full_matches(candidates, UNIT_PATTERN)).to_pylist()), "")


def group_by_section(
    numbers: FloatArray, format_indices: IntArray, formats: Sequence[NumberFormat]
) -> dict[Section, BoolArray]:
    """Return a mask of the `numbers` that each section shows, without its condition. NaN is in none.

    `format_indices` are indices into `formats`. Scaling commas apply only if all numbers have the same, since the
    values would otherwise not be comparable.
    """
    is_number = ~np.isnan(numbers)
    selections = []
    for format_index in np.flatnonzero(np.bincount(format_indices[is_number])).tolist():
        is_remaining = is_number & (format_indices == format_index)
        for section in (*formats[format_index].sections, GENERAL_SECTION):
            is_selected = is_remaining & _flag_applicable(section, numbers)
            if is_selected.any():
                selections.append((replace(section, condition=None, is_duration=False), is_selected))
                is_remaining = is_remaining & ~is_selected

    has_common_scale = len({section.scale_exponent for section, _ in selections}) == 1
    masks: dict[Section, BoolArray] = {}
    for section, is_selected in selections:
        key = section if has_common_scale else replace(section, scale_exponent=0)
        masks[key] = is_selected | masks.get(key, False)
    return masks


def _flag_applicable(section: Section, numbers: FloatArray) -> BoolArray:
    """Return a mask of the `numbers` that meet the condition of `section`. A code must be a non-negative integer."""
    is_applicable = np.ones(len(numbers), bool)
    if section.condition:
        comparison, bound = section.condition
        is_applicable &= COMPARISONS[comparison](numbers, bound)
    if set(section.template) & set(DIGIT_PLACEHOLDERS):
        is_applicable &= (numbers >= 0) & (numbers == np.floor(numbers))
    return is_applicable


def fill_template(template: Sequence[str], number: float) -> str:
    """Return `template` with the digits of `number`, filled from the right."""
    placeholder_indices = [index for index, token in enumerate(template) if token in DIGIT_PLACEHOLDERS]
    parts = [token[1:] for token in template]
    digits = f"{number:.0f}"
    for index in reversed(placeholder_indices):
        digit_count = len(digits) if index == placeholder_indices[0] else 1  # The first takes all remaining digits.
        parts[index] = digits[-digit_count:] or ("0" if template[index] == "0" else "")
        digits = digits[:-1]
    return "".join(parts).strip()
