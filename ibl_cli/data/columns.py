"""Column types, and how the cells of each type are encoded as numbers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.corpus import Corpus, get_interned_corpus
from ibl_cli.data.strings import normalize_text
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.records import stored

ColumnType = Literal["numeric", "nominal", "binary", "asymmetric", "ordinal", "date", "time", "text", "vector"]

SECONDS_PER_DAY = 86_400
HOURS_PER_DAY = 24
DAYS_PER_WEEK = 7
# The lowercase cells that an asymmetric binary column accepts if no present value is declared.
PRESENT_TOKENS = ("1", "1.0", "y", "yes", "p", "positive", "true")
ABSENT_TOKENS = ("0", "0.0", "n", "no", "negative", "false")


@stored("Dtype", "name categories is_ordered:ordered")
@dataclass(frozen=True)
class LabelDtype:
    """The dtype that the class labels had in a DataFrame.

    Attributes
    ----------
    name
        The pandas name of the dtype, or "date" or "decimal". For a categorical, that of its categories.
    categories
        All categories of a categorical, as text. None for any other dtype.
    is_ordered
        Whether the categorical is ordered.
    """

    name: str
    categories: tuple[str, ...] | None = None
    is_ordered: bool = False


@stored(
    "Column",
    "name column_type:kind levels present_value:present exact_text missing_tokens:na input_order:position "
    "label_dtype:dtype has_numeric_ranges:bands unit value_domain:span date_order uses_local_time:clock "
    "time_zone daylight_saving_zone duration_format first_year has_flags:flagged keeps_symbols keeps_sentinels "
    "vector_store:vectors",
)
@dataclass(frozen=True)
class Column:
    """The type of a column, and all that is needed to encode a query's cells as the training cells were.

    Each cell is encoded as one float64, and a missing value as NaN:

    numeric      The number.
    date         Days since 1970-01-01.
    time         The time of day, as a fraction of the day.
    nominal      The index in `levels`, or len(levels) for an unknown category.
    binary       As nominal, with at most two levels.
    text         As nominal, but each unseen text gets a larger code of its own from `corpus`.
    vector       The vector's code in `vector_store`. There are no levels, and the code has no order.
    ordinal      The index in `levels`, or the number itself if there are no levels.
    asymmetric   1 for present and 0 for absent.

    Attributes
    ----------
    name
        The name in the header.
    column_type
        One of the types above.
    levels
        The categories: from low to high if ordinal, by text for a target, and otherwise by `get_level_sort_key`.
    present_value
        The cell that means present in an asymmetric column, if one was declared.
    exact_text
        Whether categories are matched without normalizing their text.
    missing_tokens
        The cells that were declared or found to be missing in training, and so are missing in queries too.
    input_order
        The feature's index in the `columns` option, or else in the file.
    label_dtype
        The dtype of a target's classes, if it cannot be inferred from their text.
    has_numeric_ranges
        Whether the levels were inferred to be ranges such as "2-10". A query may then hold other ranges.
    unit
        The currency of the numbers, "%", "s" for durations in seconds, or "".
    value_domain
        For numbers without a unit: "truth" if all are 0 or 1, and "fraction" if all are within [-1, 1].
    date_order
        How training parsed a date such as 01/02/2024: "dmy" or "mdy".
    uses_local_time
        Whether a timestamp is encoded as its wall-clock time instead of UTC.
    time_zone
        The zone of that wall-clock time, as an IANA name or an offset. If None, each timestamp keeps its own offset.
    daylight_saving_zone
        If `time_zone` is the single offset of the cases, a zone that they may be in. A timestamp that has the offset
        of this zone is not converted, since it may show a change to or from daylight saving time.
    duration_format
        What a duration with two fields, such as 45:10, holds: "h:mm" or "mm:ss". None is the latter.
    first_year
        The earliest of the 100 years that a two-digit year can mean. None is 1969.
    has_flags
        Whether a number may have a flag, as in "1234 p" and "<0.5", which is ignored.
    keeps_symbols
        Whether the words of a text include their attached symbols, as in "C++". It is false only in older models.
    keeps_sentinels
        Whether a target was declared numeric, so that no value such as -999 is taken for a missing one.
    vector_store
        The vectors of a vector column, or None for any other type.
    """

    name: str
    column_type: ColumnType
    levels: tuple[str, ...] = ()
    present_value: str | None = None
    exact_text: bool = False
    missing_tokens: tuple[str, ...] = ()
    input_order: int = field(default=0, compare=False)
    label_dtype: LabelDtype | None = field(default=None, compare=False)
    has_numeric_ranges: bool = False
    unit: str = ""
    value_domain: Literal["truth", "fraction"] | None = field(default=None, compare=False)
    date_order: str | None = None
    uses_local_time: bool = False
    time_zone: str | None = None
    daylight_saving_zone: str | None = None
    duration_format: str | None = None
    first_year: int | None = None
    has_flags: bool = False
    keeps_symbols: bool = False
    keeps_sentinels: bool = field(default=False, compare=False)
    vector_store: VectorStore | None = None

    @property
    def is_categorical(self) -> bool:
        """Whether the values are unordered codes: of categories, texts or vectors."""
        return self.column_type in ("nominal", "binary", "text", "vector")

    @cached_property
    def is_spelling_significant(self) -> bool:
        """Whether texts are compared as written: with `exact_text`, or if two levels differ only in spelling."""
        return self.exact_text or len(set(map(normalize_text, self.levels))) < len(self.levels)

    @cached_property
    def corpus(self) -> Corpus | None:
        """The corpus of a text column's levels, or None for any other type."""
        return get_interned_corpus(self.levels, self.keeps_symbols) if self.column_type == "text" else None


def find_frequent_codes(codes: np.ndarray, max_count: int | None, min_frequency: int = 1) -> IntArray:
    """Return up to `max_count` of the `codes` that occur at least `min_frequency` times, most frequent first.

    The lower code wins a tie, and NaN is ignored.
    """
    frequencies = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    codes_by_frequency = np.argsort(-frequencies, kind="stable")
    frequent_count = np.count_nonzero(frequencies >= min_frequency)
    return codes_by_frequency[:frequent_count][:max_count]


def select_frequent_categories(column: Column, codes: np.ndarray, max_count: int | None) -> IntArray:
    """Return the `max_count` most frequent `codes` of a categorical `column`, to get a regression coefficient each.

    A text that occurs once is excluded: it contributes through its words alone. Vectors are never categories.
    """
    if column.column_type == "vector":
        return np.arange(0)
    min_frequency = 2 if column.column_type == "text" else 1
    return find_frequent_codes(codes, max_count, min_frequency)


def format_value(column: Column, value: float) -> str:
    """Format one encoded `value` of `column` for display, which may round it. NaN becomes ""."""
    if np.isnan(value):
        return ""
    if column.corpus:
        return column.corpus.get_text(value)
    if column.vector_store is not None:
        return column.vector_store.format_vector(value)
    if column.levels:
        return column.levels[round(value)]
    if column.column_type in ("date", "time"):
        timestamp = str(np.datetime64(round(value * SECONDS_PER_DAY), "s"))
        return timestamp.removesuffix("T00:00:00") if column.column_type == "date" else timestamp.partition("T")[2]
    if column.column_type == "asymmetric":
        return "present" if value >= 0.5 else "absent"
    return f"{value:.15g}" if value == round(value) else f"{value:.6g}"


def parse_presence(text: str) -> float:
    """Return 1 if `text` is in PRESENT_TOKENS, 0 if it is in ABSENT_TOKENS, and NaN otherwise. Case is ignored."""
    token = text.lower()
    if token in PRESENT_TOKENS:
        return 1.0
    if token in ABSENT_TOKENS:
        return 0.0
    return np.nan


def parse_level_presence(column: Column) -> FloatArray | None:
    """Return 1 (present) or 0 (absent) for each level of `column`, or None if some level means neither."""
    presence = np.array([parse_presence(level) for level in column.levels], float)
    return None if np.isnan(presence).any() else presence
