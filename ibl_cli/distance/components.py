"""The components of a distance. Each maps one column to a coordinate, and defines the difference along it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.corpus import Corpus
from ibl_cli.data.seasonality import compute_phases
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.distance.vector_distance import compute_vector_distances
from ibl_cli.records import stored
from ibl_cli.runtime.parallel import map_chunks, run_chunks, split_range

# The coordinate of an unknown category in a lookup table. Every difference from it reaches `max_difference`.
UNKNOWN_CATEGORY_COORDINATE = 1e30
MISMATCH_SCALE = 1e300  # Takes any nonzero difference between two numbers up to `max_difference`.
EXTRA_LOOKUP_ENTRIES = 2  # After its levels, a lookup table has entries for an unknown category and a missing value.
CHUNK_ELEMENTS = 250_000  # A chunk of this size is still in the cache for a second pass.
MIN_CHUNK_ROWS = 2_048  # A chunk that is processed column by column needs enough rows to amortize each call.
MIN_REDUCTION_WIDTH = 512  # NumPy reduces a matrix with shorter rows slowly (empirical).
MAX_PAIRWISE_SAMPLE_SIZE = 500  # The mean difference of arcs or vectors takes quadratic time, so it is estimated.


@stored(
    "Term",
    "column_index:column weight comparison:compare scale max_difference:cap missing_distance:gap "
    "one_hot_level:level lookup_table:table knots:curve seasonality:cycle corpus:text "
    "vector_store:vectors vector_axis",
)
@dataclass(frozen=True, eq=False)
class DistanceComponent:
    """One coordinate f(value) of a point. The difference of two values is min(|f(a) - f(b)| * scale, max_difference).

    f is the identity, unless `one_hot_level`, `lookup_table`, `knots`, `seasonality` or `vector_axis` is set.

    Attributes
    ----------
    column_index
        The column that the values come from.
    weight
        The component's weight in the sum or mean of its `Distance`.
    comparison
        "difference": the formula above.
        "mismatch": 0 for equal values, else 1.
        "presence": a mismatch of binary values, which a mean leaves out where both are 0.
        "arc": the coordinates are fractions of a circle, and their difference is the shorter arc.
        "words": the values are codes of `corpus`, and a mismatch costs 1 - the cosine of the two texts.
        "euclidean", "cosine": the values are codes of `vector_store`, and that distance replaces |f(a) - f(b)|.
    missing_distance
        The difference if the case's value is missing.
    one_hot_level
        f is 1 for this category code, else 0.
    lookup_table : (level_count + 2,)
        f for each category code, then for an unknown category, and then for a missing value.
    knots : (2, knot_count)
        f is piecewise linear through the points (knots[0], knots[1]), and constant outside them.
    seasonality
        A date is first replaced by its phase in this seasonal period.
    corpus
        The texts of a "words" component.
    vector_store
        The vectors of a vector column.
    vector_axis
        f is this coordinate of the vector.
    """

    column_index: int
    weight: float = 1.0
    comparison: Literal["difference", "mismatch", "presence", "arc", "words", "euclidean", "cosine"] = "difference"
    scale: float = 1.0
    max_difference: float = math.inf
    missing_distance: float = 0.0
    one_hot_level: int | None = None
    lookup_table: FloatArray | None = None
    knots: FloatArray | None = None
    seasonality: str | None = None
    corpus: Corpus | None = None
    vector_store: VectorStore | None = None
    vector_axis: int | None = None

    @property
    def is_identity(self) -> bool:
        """Whether the coordinate is the column's value itself."""
        transforms = (self.one_hot_level, self.lookup_table, self.knots, self.seasonality, self.vector_axis)
        return all(transform is None for transform in transforms)

    @property
    def compares_vectors(self) -> bool:
        """Whether the difference is a distance between whole vectors."""
        return self.comparison in ("euclidean", "cosine")

    def require_vector_store(self) -> VectorStore:
        """Return `vector_store`. Raise ValueError if the component's column holds no vectors."""
        if self.vector_store is None:
            raise ValueError(f"the {self.comparison} component of column {self.column_index} has no vectors")
        return self.vector_store

    def compute_vector_differences(self, left_codes: FloatArray, right_codes: FloatArray) -> FloatArray:
        """Return the scaled and capped distances between the vectors with the given codes, which broadcast."""
        is_cosine = self.comparison == "cosine"
        distances = compute_vector_distances(self.require_vector_store(), is_cosine, left_codes, right_codes)
        return np.minimum(distances * self.scale, self.max_difference)

    def transform_values(self, values: FloatArray) -> FloatArray:
        """Return the coordinates f(`values`). A missing value stays NaN, unless `lookup_table` maps it to a number."""
        if self.vector_store is not None and self.vector_axis is not None:
            return self.vector_store.get_coordinates(values, np.array([self.vector_axis]))[:, 0]
        if self.seasonality is not None:
            values = compute_phases(values, self.seasonality)
        if self.lookup_table is not None:
            level_count = len(self.lookup_table) - EXTRA_LOOKUP_ENTRIES
            return self.lookup_table[compute_lookup_indices(values, level_count)]
        if self.one_hot_level is not None:
            return np.where(np.isnan(values), np.nan, values == self.one_hot_level)
        if self.knots is not None:
            return np.where(np.isnan(values), np.nan, np.interp(values, *self.knots))
        return values


def make_mismatch_component(column_index: int, weight: float = 1.0) -> DistanceComponent:
    """Return a component whose difference is 0 for equal values of the column, else 1."""
    return DistanceComponent(column_index, weight, "mismatch", scale=MISMATCH_SCALE, max_difference=1.0)


def make_text_component(column_index: int, corpus: Corpus, weight: float = 1.0) -> DistanceComponent:
    """Return a component whose difference is the cosine distance between two texts of `corpus`."""
    return DistanceComponent(column_index, weight, "words", max_difference=1.0, corpus=corpus)


def compute_lookup_indices(codes: FloatArray, level_count: int) -> IntArray:
    """Return the index of each category code in a lookup table.

    An unknown category maps to `level_count`, and a missing value to `level_count + 1`.
    """
    return np.where(np.isnan(codes), level_count + 1, np.minimum(codes, level_count)).astype(np.intp)


def compute_coordinates(components: Sequence[DistanceComponent], values: FloatArray) -> FloatArray:
    """Convert the (row_count, column_count) `values` to (row_count, component_count) points.

    If the components are exactly the untransformed columns, return `values` itself, without a copy.
    """
    column_indices = [component.column_index for component in components]
    if column_indices == list(range(values.shape[1])) and all(component.is_identity for component in components):
        return values
    points = np.empty((len(values), len(components)))
    # The coordinates of a vector are read together.
    axis_indices_by_column: dict[tuple[int, VectorStore], dict[int, int]] = {}
    transformed_indices = []
    for component_index, component in enumerate(components):
        if component.vector_store is not None and component.vector_axis is not None:
            axis_indices = axis_indices_by_column.setdefault((component.column_index, component.vector_store), {})
            axis_indices[component_index] = component.vector_axis
        elif not component.is_identity:
            transformed_indices.append(component_index)

    def fill_chunk(rows: slice) -> None:
        chunk = values[rows].take(column_indices, axis=1, out=points[rows], mode="clip")  # "clip" avoids a buffer.
        for index in transformed_indices:
            chunk[:, index] = components[index].transform_values(chunk[:, index])
        for (column_index, store), axes in axis_indices_by_column.items():
            chunk[:, list(axes)] = store.get_coordinates(values[rows, column_index], np.array(list(axes.values())))

    rows_per_chunk = max(CHUNK_ELEMENTS // max(len(components), 1), MIN_CHUNK_ROWS)
    run_chunks(fill_chunk, split_range(len(values), rows_per_chunk))
    return points


def compute_column_medians(values: FloatArray) -> FloatArray:
    """Return the upper median of each column of `values`, ignoring NaN, or 0 for a column that has only NaN."""
    observed_counts = np.count_nonzero(~np.isnan(values), axis=0)
    sorted_values = np.sort(values, axis=0)  # NaN sorts last.
    return np.nan_to_num(sorted_values[observed_counts // 2, np.arange(values.shape[1])])


def compute_column_ranges(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the minimum and the maximum of each column of `values`, ignoring NaN; NaN if a column has only NaN."""
    column_count = values.shape[1]
    group_size = max(MIN_REDUCTION_WIDTH // max(column_count, 1), 1)  # This many rows are reshaped into one.

    def reduce_chunk(rows: slice) -> list[FloatArray]:
        """Return a few rows that have the same minimums and maximums as `values[rows]`."""
        chunk = values[rows]
        group_count = len(chunk) // group_size
        grouped_row_count = group_count * group_size
        wide_rows = chunk[:grouped_row_count].reshape(group_count, group_size * column_count)
        minimums = np.fmin.reduce(wide_rows, initial=np.nan).reshape(group_size, column_count)
        maximums = np.fmax.reduce(wide_rows, initial=np.nan).reshape(group_size, column_count)
        return [chunk[grouped_row_count:], minimums, maximums]

    chunks = split_range(len(values), CHUNK_ELEMENTS // max(column_count, 1))
    reduced_blocks = chain.from_iterable(map_chunks(reduce_chunk, chunks))
    extremes = np.vstack([values[:0], *reduced_blocks])  # The empty block serves a matrix without rows.
    return np.fmin.reduce(extremes, initial=np.nan), np.fmax.reduce(extremes, initial=np.nan)


def find_columns_with_missing(values: FloatArray) -> BoolArray:
    """Return a mask of the columns of `values` that contain NaN."""
    # `min` propagates NaN. It is fastest over the entire array, which settles the common case of no missing value.
    if not np.isnan(values.min(initial=0)):
        return np.zeros(values.shape[1], bool)
    return np.isnan(values.min(axis=0))


def fit_missing_distances(components: Sequence[DistanceComponent], values: FloatArray) -> tuple[DistanceComponent, ...]:
    """Return `components` with `missing_distance` set to the mean difference between two observed rows of `values`.

    A component whose column has no missing value is returned unchanged.
    """
    has_missing = find_columns_with_missing(values)
    fitted_components = []
    for component in components:
        if has_missing[component.column_index]:
            coordinates = component.transform_values(values[:, component.column_index])
            component = replace(component, missing_distance=_compute_mean_difference(component, coordinates))
        fitted_components.append(component)
    return tuple(fitted_components)


def _compute_mean_difference(component: DistanceComponent, coordinates: FloatArray) -> float:
    """Return the mean difference of `component` over all pairs of non-missing `coordinates`, or 0 without a pair."""
    sorted_coordinates = np.sort(coordinates[~np.isnan(coordinates)])
    row_count = len(sorted_coordinates)
    if row_count < 2:
        return 0.0
    pair_count = row_count * (row_count - 1.0)  # Ordered pairs.
    if component.comparison == "arc":
        return min(_estimate_mean_arc(sorted_coordinates) * component.scale, component.max_difference)
    if component.compares_vectors:
        sample = sorted_coordinates[:: math.ceil(row_count / MAX_PAIRWISE_SAMPLE_SIZE)]
        differences = component.compute_vector_differences(sample[:, None], sample[None, :])
        return float(differences.sum() / (differences.size - len(sample)))
    if component.corpus:
        return max(1 - _sum_pairwise_cosines(component.corpus, sorted_coordinates) / pair_count, 0)
    if component.comparison == "difference":
        # Gini's mean difference. The interval after the i-th smallest value lies within i * (n - i) unordered pairs.
        ranks = np.arange(1.0, row_count)
        difference_sum = 2 * float(np.diff(sorted_coordinates) @ (ranks * ranks[::-1]))
        return min(difference_sum / pair_count * component.scale, component.max_difference)
    levels, level_sizes = np.unique(sorted_coordinates, return_counts=True)
    equal_pair_counts = level_sizes * (level_sizes - 1.0)
    compared_pair_count = pair_count
    if component.comparison == "presence":
        compared_pair_count -= equal_pair_counts[levels == 0].sum()  # Shared absences are not compared.
    mismatch_count = pair_count - equal_pair_counts.sum()
    return float(mismatch_count / compared_pair_count) if compared_pair_count else 0.0


def _estimate_mean_arc(sorted_phases: FloatArray) -> float:
    """Return the mean circular difference between two of `sorted_phases`, from an evenly spaced sample."""
    sample = sorted_phases[:: math.ceil(len(sorted_phases) / MAX_PAIRWISE_SAMPLE_SIZE)]
    differences = np.abs(np.subtract.outer(sample, sample))
    pair_count = differences.size - len(sample)
    return float(np.minimum(differences, 1 - differences).sum() / pair_count)


def _sum_pairwise_cosines(corpus: Corpus, codes: FloatArray) -> float:
    """Return the sum of the cosines over all ordered pairs of two rows, whose texts in `corpus` have the `codes`.

    The squared norm of the sum of the unit vectors is that sum, plus 1 for the pair of each row with itself.
    """
    distinct_codes, row_counts = np.unique(codes, return_counts=True)
    vectors = corpus.compute_vectors(distinct_codes)
    # A text without words has a zero vector, but is still at distance 0 from an equal text.
    wordless_counts = row_counts[np.diff(vectors.indptr) == 0]
    return float(np.square(row_counts @ vectors).sum() + wordless_counts @ wordless_counts - len(codes))
