"""The distance that a CBR knowledge file declares: 1 - the weighted mean of one local similarity for each column."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy from rapidfuzz.distance.Levenshtein import normalized_similarity
lazy from rapidfuzz.process import cdist

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.corpus import register_unseen_text
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.queries import Queries
from ibl_cli.data.strings import normalize_text
from ibl_cli.distance.aggregation import Distance, GowerDistance, LowerBound
from ibl_cli.records import stored
from ibl_cli.runtime.unseen_texts import get_unseen_texts

MAX_CACHED_DISTANCES = 20_000_000  # 160 MB for each `StringComparator`. A fuller cache is cleared.
TAG_SEPARATORS = ",;|"
STEP_TOLERANCE = 1e-9  # A difference of exactly one width is within the step, in spite of rounding.

# 1 - the similarity, as a function of u = (query - case) / width.
DISSIMILARITY_FUNCTIONS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "linear": lambda u: np.minimum(np.abs(u), 1),
    "step": lambda u: 1.0 * (np.abs(u) > 1 + STEP_TOLERANCE),
    "gaussian": lambda u: -np.expm1(-u * u / 2),
    "more-is-better": lambda u: np.clip(u, 0, 1),
    "less-is-better": lambda u: np.clip(-u, 0, 1),
}

# A text in the form that its similarity function compares: a str, or the frozenset of its tags or of its ancestors.
type ComparisonKey = Any


@stored("Curve", "function_name:kind width")
@dataclass(frozen=True, eq=False)
class NumericComparator:
    """Compares the numbers of one column.

    Attributes
    ----------
    function_name
        A key of DISSIMILARITY_FUNCTIONS.
    width
        The unit of a difference, in the units of the column.
    """

    function_name: str
    width: float

    def compute_distance(self, queries: FloatArray, cases: FloatArray) -> FloatArray:
        """Return 1 - the similarity of the values `queries` and `cases`, which broadcast."""
        return DISSIMILARITY_FUNCTIONS[self.function_name]((queries - cases) / self.width)


@stored("Lookup", "function_name:kind column_name:name levels parameters:detail exact_text")
@dataclass(frozen=True, eq=False)
class StringComparator:
    """Compares the texts of one categorical column, once for each distinct query text and level.

    A text is coded by its index in `levels`. A query text that is no level gets a negative code from its hash.

    Attributes
    ----------
    function_name
        "table": `parameters[query_text][case_text]` is the similarity. Equal texts have 1, and unlisted pairs 0.
        "taxonomy": `parameters` maps a text to its parent. The similarity (Wu and Palmer, 1994) is twice the number of
        common ancestors over the sum of both depths, where a text counts as its own ancestor.
        "edit": 1 - the Levenshtein distance / the length of the longer text.
        "tags": the Jaccard index of the tags, which any character in `parameters` separates.
    column_name
        The column from which the texts of unseen categories are read.
    levels
        The texts of the cases.
    exact_text
        Whether texts are compared without `normalize_text`.
    """

    function_name: str
    column_name: str
    levels: tuple[str, ...]
    parameters: Any = None
    exact_text: bool = False

    def encode_unseen_text(self, text: str) -> float:
        """Register a query `text` that is not in `levels`, and return its negative code."""
        return -1 - register_unseen_text(text)

    def compute_distance(self, queries: FloatArray, cases: FloatArray) -> FloatArray:
        """Return 1 - the similarity of the codes `queries` and `cases`, which broadcast.

        A missing value is treated as the first level, so the caller must mask it.
        """
        query_codes, table_rows = np.unique(np.nan_to_num(queries), return_inverse=True)
        table_columns = np.fmax(cases, 0).astype(np.intp)
        used_levels: IntArray | slice = slice(None)
        if len(self.levels) > table_columns.size:  # The table then needs only the levels that occur in `cases`.
            used_levels, table_columns = np.unique(table_columns, return_inverse=True)
        distance_rows = self._get_distance_rows(query_codes.tolist() or [0])
        table = np.stack([distance_row[used_levels] for distance_row in distance_rows])
        return table.take(table_rows * table.shape[1] + table_columns)

    def _get_distance_rows(self, query_codes: list[float]) -> list[FloatArray]:
        """Return, for each query code, its distances to all levels and to an unknown category, through a cache.

        The code of an unknown category has no text, and is at distance 1 from everything.
        """
        level_count = len(self.levels)
        rows_by_code = {}
        uncached_codes = []
        for code in query_codes:
            cached_row = self._distance_cache.get(code)  # A single read, since another thread may clear the cache.
            if cached_row is not None:
                rows_by_code[code] = cached_row
            elif code < level_count:
                uncached_codes.append(code)
        if uncached_codes:
            query_keys = [self._make_key(self._decode_text(code)) for code in uncached_codes]
            for code, similarities in zip(uncached_codes, self._compute_similarities(query_keys), strict=True):
                rows_by_code[code] = np.append(1 - similarities, 1)
            if len(self._distance_cache) * level_count > MAX_CACHED_DISTANCES:
                self._distance_cache.clear()
            self._distance_cache.update(rows_by_code)
        return [rows_by_code[code] if code in rows_by_code else np.ones(level_count + 1) for code in query_codes]

    def _decode_text(self, code: float) -> str:
        return get_unseen_texts()[-1 - code] if code < 0 else self.levels[int(code)]

    def _make_key(self, text: str) -> ComparisonKey:
        if self.function_name == "tags":
            return split_tags(text, self.parameters, self.exact_text)
        if not self.exact_text:
            text = normalize_text(text)
        if self.function_name != "taxonomy":
            return text
        ancestors = [text]
        while ancestors[-1] in self.parameters:
            ancestors.append(self.parameters[ancestors[-1]])
        return frozenset(ancestors)

    def _compute_similarities(self, query_keys: list[ComparisonKey]) -> Iterable[FloatArray]:
        """Return the (level_count,) similarities of each of `query_keys` to the levels."""
        if self.function_name == "edit":
            return cdist(query_keys, self._level_keys, scorer=normalized_similarity, dtype=np.float64)
        if self.function_name == "table":
            return map(self._lookup_similarities, query_keys)
        return map(self._compute_set_similarities, query_keys)

    def _lookup_similarities(self, query_key: ComparisonKey) -> FloatArray:
        similarities = self.parameters.get(query_key, {}) | {query_key: 1.0}
        return np.array([similarities.get(level_key, 0.0) for level_key in self._level_keys])

    def _compute_set_similarities(self, query_key: ComparisonKey) -> FloatArray:
        """Return the Dice coefficient of the ancestors, or the Jaccard index of the tags, with each level."""
        intersection_sizes = np.zeros(len(self.levels))
        for element in query_key:
            if element in self._levels_by_element:
                intersection_sizes[self._levels_by_element[element]] += 1
        size_sums = len(query_key) + self._level_key_sizes
        if self.function_name == "taxonomy":
            return 2 * intersection_sizes / size_sums
        union_sizes = size_sums - intersection_sizes
        return np.where(size_sums > 0, intersection_sizes / np.maximum(union_sizes, 1), 1.0)

    @cached_property
    def _level_keys(self) -> list[ComparisonKey]:
        return [self._make_key(level) for level in self.levels]

    @cached_property
    def _level_key_sizes(self) -> IntArray:
        return np.array([len(key) for key in self._level_keys])

    @cached_property
    def _levels_by_element(self) -> dict[str, IntArray]:
        """An inverted index: the indices of the levels that have each tag or ancestor."""
        level_indices: dict[str, list[int]] = {}
        for level_index, key in enumerate(self._level_keys):
            for element in key:
                level_indices.setdefault(element, []).append(level_index)
        return {element: np.array(indices) for element, indices in level_indices.items()}

    @cached_property
    def _distance_cache(self) -> dict[float, FloatArray]:
        """The distances by query code. This is not a field, so that it stays out of the model file."""
        return {}


def split_tags(text: str, separators: str = TAG_SEPARATORS, exact_text: bool = False) -> frozenset[str]:
    """Return the non-empty tags in `text` between any of the characters in `separators`.

    Each tag is normalized, or only stripped of whitespace if `exact_text` is set.
    """
    first_separator = separators[0]
    translation_table = dict.fromkeys(map(ord, separators), first_separator)
    tags = text.translate(translation_table).split(first_separator)
    clean_tag = str.strip if exact_text else normalize_text
    return frozenset(map(clean_tag, tags)) - {""}


@stored(
    "Declared",
    "components:terms power unit agreement_weight:agreement is_undefined_if_all_absent:daisy comparators:comparisons",
)
@dataclass(frozen=True, eq=False)
class LocalSimilarityDistance(GowerDistance):
    """A `GowerDistance` in which a comparator can replace the difference of a component.

    Attributes
    ----------
    comparators
        One for each component. None keeps the difference that the component defines.
    """

    comparators: tuple[NumericComparator | StringComparator | None, ...] = field(kw_only=True)

    def embed_queries(self, queries: Queries) -> FloatArray:
        """Convert `queries` to points, with a code for each text that no case has.

        Such a text can still be compared by its spelling, its tags or its position in a taxonomy.
        """
        points = super().embed_queries(queries).copy()
        if queries.table is None:
            return points
        for component_index, comparator in enumerate(self.comparators):
            if not isinstance(comparator, StringComparator):
                continue
            unseen_rows = np.flatnonzero(points[:, component_index] >= len(comparator.levels))
            if len(unseen_rows):
                column_index = queries.table.require_column_index(comparator.column_name)
                cells = build_dictionary_column(queries.table.take_rows(unseen_rows), column_index)
                text_codes = np.array(
                    [comparator.encode_unseen_text(text) for text in cells.distinct_texts.to_pylist()]
                )
                points[unseen_rows, component_index] = text_codes[cells.codes]
        return points

    def compute_differences(
        self, queries: FloatArray, cases: FloatArray, skip_missing: bool = False
    ) -> tuple[FloatArray, BoolArray]:
        """Return the differences and their mask as `Distance` does, with each comparator applied to observed pairs."""
        differences, is_counted = super().compute_differences(queries, cases, skip_missing)
        for component_index, comparator in enumerate(self.comparators):
            if comparator is not None:
                query_values = queries[component_index]
                case_values = cases[component_index]
                is_observed = ~np.isnan(query_values) & ~np.isnan(case_values)
                local_distances = comparator.compute_distance(query_values, case_values)
                np.copyto(differences[component_index, ...], local_distances, where=is_observed)
        return differences, is_counted

    def build_lower_bound(self) -> LowerBound | None:
        """Return a lower bound if every comparator is a table, else None.

        Two different texts are at least as distant as the most similar pair in their table.
        """
        components = list(self.components)
        for component_index, comparator in enumerate(self.comparators):
            if isinstance(comparator, StringComparator) and comparator.function_name == "table":
                similarities = (similarity for row in comparator.parameters.values() for similarity in row.values())
                min_distance = 1 - max(similarities, default=0)
                components[component_index] = replace(components[component_index], max_difference=min_distance)
            elif comparator is not None:
                return None
        return GowerDistance(tuple(components)).build_lower_bound()


def find_string_compared_columns(distance: Distance) -> list[int]:
    """Return the indices of the columns in which `distance` can compare a text that no case has."""
    if not isinstance(distance, LocalSimilarityDistance):
        return []
    return [
        component.column_index
        for component, comparator in zip(distance.components, distance.comparators, strict=False)
        if isinstance(comparator, StringComparator)
    ]
