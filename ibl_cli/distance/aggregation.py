"""Distances that aggregate the differences of their components: weighted Minkowski norms, and weighted means."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.corpus import Corpus
from ibl_cli.data.queries import Queries
from ibl_cli.distance.components import MISMATCH_SCALE, DistanceComponent, compute_coordinates
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.distance.text_distance import compute_text_distances
from ibl_cli.records import stored

MAX_FINITE_BOUND_POWER = 8  # A norm with a higher power is bounded by the maximum norm.
# A scale of this many times `max_difference` comes from MISMATCH_SCALE, after any weighting.
MIN_MISMATCH_RATIO = 1e100
MAX_PRESENCE_WEIGHT_FRACTION = 0.25  # With more weight on presences, the bound of a mean is too weak (empirical).
CANCELLATION_TOLERANCE = 1e-14  # The relative difference that rounding may leave between two sums of the same weights.


@dataclass(frozen=True, eq=False)
class LowerBound:
    """A norm that an accelerator can compute, and that bounds a `Distance` from below.

    It is the `power`-norm of min(|query - case| * scales, max_differences). A component contributes 0 if the query's
    value is missing, and its `missing_distances` if only the case's is. `Distance.convert_norms_to_distances` converts
    the norm to a distance.

    Attributes
    ----------
    power
        A positive integer or infinity.
    scales, max_differences, missing_distances : (component_count,)
        They include the weights of the components.
    corpora
        The corpus of each text component, by component index. The difference of such a component is multiplied by
        1 - the cosine of the two texts.
    is_jaccard
        Whether the norm is divided by the number of components in which either point is 1.
    vector_components
        At most one, by its index. The distance of its two vectors replaces |query - case|.
    """

    power: float
    scales: FloatArray
    max_differences: FloatArray
    missing_distances: FloatArray
    corpora: dict[int, Corpus] = field(default_factory=dict)
    is_jaccard: bool = False
    vector_components: dict[int, DistanceComponent] = field(default_factory=dict)

    @classmethod
    def for_euclidean(cls, component_count: int) -> LowerBound:
        """Return the unweighted Euclidean norm."""
        return cls(2, np.ones(component_count), np.full(component_count, np.inf), np.zeros(component_count))

    @classmethod
    def for_jaccard(cls, component_count: int) -> LowerBound:
        """Return the unweighted Jaccard distance of binary points."""
        return cls(1, np.ones(component_count), np.ones(component_count), np.zeros(component_count), is_jaccard=True)

    @property
    def is_mismatch(self) -> BoolArray:
        """A mask of the components in which any nonzero difference reaches `max_differences`."""
        return self.scales > MIN_MISMATCH_RATIO * self.max_differences


@stored("Distance", "components:terms power unit")
@dataclass(frozen=True, eq=False)
class Distance:
    """The weighted Minkowski distance (sum of weight * difference^power)^(1/power), and the base class of all others.

    `embed_rows` converts rows of column values to points, with one coordinate for each component. The methods that
    compare `queries` with `cases` take points with the components on the *first* axis, and broadcast the other axes:
    shapes (component_count, query_count, 1) and (component_count, 1, case_count) give a matrix.

    By default, a value that is missing in the query removes its component, and one that is missing in the case costs
    the component's `missing_distance`. `skip_missing` selects pairwise deletion instead: a component that either point
    lacks is skipped, and the sum is rescaled to the total weight. If no component is left, the distance is NaN.

    Attributes
    ----------
    components
    power
        The exponent. Infinity gives the largest weighted difference (Chebyshev).
    unit
        Differences are divided by this before they are squared, so that tiny ones do not underflow.
    supports_missing
        Whether the points may have missing values.
    is_componentwise
        Whether `compute_distances` holds the difference of every component of every pair in memory. If not, it can
        take many more pairs in one call.
    """

    components: tuple[DistanceComponent, ...]
    power: float = 1.0
    unit: float = 1.0

    supports_missing: ClassVar[bool] = True
    is_componentwise: ClassVar[bool] = True

    def embed_rows(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Convert the (row_count, column_count) `values` to (row_count, component_count) points.

        The columns in `is_column_absent` become NaN, even where a component treats a missing value as a category.
        """
        points = compute_coordinates(self.components, values)
        if is_column_absent is not None and is_column_absent.any():
            points = np.where(is_column_absent[self.column_indices], np.nan, points)
        return points

    def embed_queries(self, queries: Queries) -> FloatArray:
        """Convert `queries` to points. A subclass that compares strings also reads the cells of `queries.table`."""
        return self.embed_rows(queries.values, queries.is_column_absent)

    def compute_distances(self, queries: FloatArray, cases: FloatArray, skip_missing: bool = False) -> FloatArray:
        """Return the distances between `queries` and `cases`, in their broadcast shape without the first axis."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            differences, is_counted = self.compute_differences(queries, cases, skip_missing)
            if self.power == math.inf:
                weights = self.reshape_for_broadcast(self.weights, cases)
                max_differences = (differences * weights).max(axis=0, initial=0)
                return np.where(is_counted.any(axis=0), max_differences, np.nan) if skip_missing else max_differences
            unit: FloatArray | float = self.unit
            if self.power not in (1, 2):
                # A high power would overflow, so each pair is measured in units of its largest difference.
                unit = np.maximum(differences.max(axis=0, initial=0), MIN_DIVISOR)
            if self.power != 1:
                if np.ndim(unit) or unit != 1:
                    differences /= unit
                differences **= self.power
            sums = self.compute_weighted_sum(differences)
            if skip_missing:
                sums *= self.weights.sum() / self.compute_weighted_sum(is_counted)
            return sums if self.power == 1 else sums ** (1 / self.power) * unit

    def decompose_by_column(self, queries: FloatArray, cases: FloatArray, column_count: int) -> FloatArray:
        """Return the (column_count, ...) contributions of the columns, which add up to the distance of each pair."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            contributions = self.compute_contributions(queries, cases)
            contributions *= np.nan_to_num(self.compute_distances(queries, cases) / contributions.sum(axis=0), posinf=0)
        column_contributions = np.zeros((column_count, *contributions.shape[1:]))
        for column_index, contribution in zip(self.column_indices, contributions, strict=False):
            column_contributions[column_index] += contribution
        return column_contributions

    def compute_contributions(self, queries: FloatArray, cases: FloatArray) -> FloatArray:
        """Return the (component_count, ...) contributions of the components, up to a constant factor for each pair."""
        differences, _ = self.compute_differences(queries, cases)
        weights = self.reshape_for_broadcast(self.weights, cases)
        if self.power == math.inf:
            differences *= weights
            return 1.0 * (differences == differences.max(axis=0, initial=0))
        max_differences = np.maximum(differences.max(axis=0, initial=0), MIN_DIVISOR)
        return weights * (differences / max_differences) ** self.power

    def compute_differences(
        self, queries: FloatArray, cases: FloatArray, skip_missing: bool = False
    ) -> tuple[FloatArray, BoolArray]:
        """Return the (component_count, ...) unweighted differences, and a mask of the components that count.

        The mask broadcasts against the differences, which are 0 where it is False.
        """
        differences = queries - cases
        np.abs(differences, out=differences)
        for component_index in self._arc_indices:
            differences[component_index] = np.minimum(differences[component_index], 1 - differences[component_index])
        if self._has_scales:
            differences *= self.reshape_for_broadcast(self.scales, cases)
        if self._has_max_differences:
            max_differences = self.reshape_for_broadcast(self.max_differences, cases)
            differences.clip(0, max_differences, out=differences)  # Faster than `np.minimum`.
        for component_index, corpus in self.corpora.items():
            text_distances = compute_text_distances(corpus, queries[component_index], cases[component_index])
            differences[component_index] *= text_distances
        for index, component in self.vector_components.items():
            differences[index] = component.compute_vector_differences(queries[index], cases[index])
        is_counted = ~np.isnan(queries)
        is_missing_in_case = np.isnan(cases)
        if is_missing_in_case.any():
            if skip_missing:
                is_counted = is_counted & ~is_missing_in_case
            else:
                missing_distances = self.reshape_for_broadcast(self.missing_distances, cases)
                np.copyto(differences, missing_distances, where=is_missing_in_case)
        if not is_counted.all():
            np.copyto(differences, 0, where=~is_counted)
        return differences, is_counted

    def build_lower_bound(self) -> LowerBound | None:
        """Return the lower bound for an accelerator, or None if no useful one is known and brute force is needed."""
        if not self.components:
            return None
        if self.vector_components and len(self.vector_components) + len(self.corpora) > 1:
            return None  # No accelerator reads two vectors, or a vector and a text.
        weight_roots = self.weights if self.power == math.inf else self.weights ** (1 / self.power)
        factors = weight_roots / self.unit
        with np.errstate(over="ignore"):
            scales = np.minimum(self.scales * factors, MISMATCH_SCALE)
        scales[self._arc_indices] = 0  # The accelerators do not support circular differences.
        # A norm decreases as its power increases, so the power may be rounded up.
        power = math.inf if self.power > MAX_FINITE_BOUND_POWER else math.ceil(self.power)
        return LowerBound(
            power,
            scales,
            self.max_differences * factors,
            self.missing_distances * factors,
            self.corpora,
            vector_components=self.vector_components,
        )

    def build_binary_lower_bound(self) -> LowerBound | None:
        """Return a lower bound that has to hold only for points whose coordinates are 0 or 1, or None."""
        return None if self.vector_components else self.build_lower_bound()

    def convert_norms_to_distances(self, norms: FloatArray, queries: FloatArray) -> FloatArray:
        """Return the smallest distance from each query that a case can have if its `LowerBound` norm is `norms`.

        `norms` is (query_count,), and `queries` is (query_count, component_count).
        """
        return norms * self.unit

    def compute_missing_correction(self, queries: FloatArray) -> FloatArray:
        """Return the factor that rescales the distances of each query to the total weight of all components.

        `queries` is (query_count, component_count). The factor is 1 for a query without missing values.
        """
        if type(self) is not Distance:  # No other distance shrinks with the number of components.
            return np.ones(len(queries))
        return (self.weights.sum() / self._sum_counted_weights(queries)) ** (1 / self.power)

    def compute_weighted_sum(self, component_values: FloatArray | BoolArray) -> FloatArray:
        """Return the sum of `component_values` over its first axis, weighted by `weights`."""
        return np.einsum("t,t...->...", self.weights, component_values)

    @staticmethod
    def reshape_for_broadcast(component_values: np.ndarray, points: FloatArray) -> np.ndarray:
        """Reshape the (component_count,) `component_values` to broadcast along the first axis of `points`."""
        return component_values.reshape((-1,) + (1,) * (points.ndim - 1))

    def _sum_counted_weights(self, queries: FloatArray) -> FloatArray:
        """Return the weight of the non-missing components in each row of `queries`, as a nonzero divisor."""
        return np.maximum(self.compute_weighted_sum(~np.isnan(queries.T)), MIN_DIVISOR)

    @cached_property
    def column_indices(self) -> IntArray:
        """The `column_index` of each component."""
        return np.array([component.column_index for component in self.components], dtype=int)

    @cached_property
    def weights(self) -> FloatArray:
        """The `weight` of each component."""
        return np.array([component.weight for component in self.components], dtype=float)

    @cached_property
    def scales(self) -> FloatArray:
        """The `scale` of each component."""
        return np.array([component.scale for component in self.components], dtype=float)

    @cached_property
    def max_differences(self) -> FloatArray:
        """The `max_difference` of each component."""
        return np.array([component.max_difference for component in self.components], dtype=float)

    @cached_property
    def missing_distances(self) -> FloatArray:
        """The `missing_distance` of each component."""
        return np.array([component.missing_distance for component in self.components], dtype=float)

    @cached_property
    def corpora(self) -> dict[int, Corpus]:
        """The corpus of each text component, by component index."""
        return {index: component.corpus for index, component in enumerate(self.components) if component.corpus}

    @cached_property
    def vector_components(self) -> dict[int, DistanceComponent]:
        """The components that compare whole vectors, by their index."""
        return {index: component for index, component in enumerate(self.components) if component.compares_vectors}

    @cached_property
    def _arc_indices(self) -> IntArray:
        return np.flatnonzero([component.comparison == "arc" for component in self.components])

    @cached_property
    def _has_scales(self) -> bool:
        return bool((self.scales != 1).any())

    @cached_property
    def _has_max_differences(self) -> bool:
        return bool(np.isfinite(self.max_differences).any())


@stored("Mean", "components:terms power unit agreement_weight:agreement is_undefined_if_all_absent:daisy")
@dataclass(frozen=True, eq=False)
class GowerDistance(Distance):
    """The weighted mean of the differences (Gower, 1971), generalized to m / (m + agreement_weight * (u - m)).

    m is the weighted sum of the differences, and u is the total weight of the components that are compared. A presence
    component that is 0 in both points is not compared.

    Attributes
    ----------
    agreement_weight
        1 gives the Gower, simple matching and Jaccard distances. 2 gives Sorensen-Dice, and 4 demographic Dice.
    is_undefined_if_all_absent
        Two points that have only shared absences are at distance 0. If this is set, their distance with `skip_missing`
        is NaN instead, as in R's `daisy`.
    """

    agreement_weight: float = 1.0
    is_undefined_if_all_absent: bool = False

    def compute_distances(self, queries: FloatArray, cases: FloatArray, skip_missing: bool = False) -> FloatArray:
        """Return the weighted mean difference of each pair of `queries` and `cases`."""
        with np.errstate(over="ignore", invalid="ignore"):
            distances, divisors, counted_weights = self.compute_sums(queries, cases, skip_missing)
            if self.agreement_weight != 1:
                divisors = distances + self.agreement_weight * (divisors - distances)
            distances /= np.where(divisors > 0, divisors, 1)
        required_weights = divisors if self.is_undefined_if_all_absent else counted_weights
        if skip_missing and not required_weights.all():
            return np.where(required_weights > 0, distances, np.nan)
        return distances

    def compute_sums(
        self, queries: FloatArray, cases: FloatArray, skip_missing: bool
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return m and u for each pair, and the total weight of the components that no missing value removes."""
        differences, is_counted = self.compute_differences(queries, cases, skip_missing)
        counted_weights = self.compute_weighted_sum(is_counted)
        compared_weights = counted_weights
        if self._is_presence.any():
            is_absent_in_query = (queries == 0) & self.reshape_for_broadcast(self._is_presence, cases)
            compared_weights = self.compute_weighted_sum(is_counted & ~(is_absent_in_query & (cases == 0)))
        return self.compute_weighted_sum(differences), compared_weights, counted_weights

    def build_lower_bound(self) -> LowerBound | None:
        """Return the bound of the mean over all components, or None if presence components make that too weak.

        It is a lower bound because shared absences only reduce the divisor.
        """
        presence_weight = self.weights @ self._is_presence
        if self.agreement_weight != 1 or presence_weight > MAX_PRESENCE_WEIGHT_FRACTION * self.weights.sum():
            return None
        return super().build_lower_bound()

    def convert_norms_to_distances(self, norms: FloatArray, queries: FloatArray) -> FloatArray:
        """Divide `norms` by the total weight of the components that each of `queries` has."""
        return norms * self.unit / self._sum_counted_weights(queries)

    @cached_property
    def _is_presence(self) -> BoolArray:
        return np.array([component.comparison == "presence" for component in self.components], dtype=bool)


@stored("Counts", "components:terms power unit agreement_weight:agreement is_undefined_if_all_absent:daisy")
@dataclass(frozen=True, eq=False)
class BinaryDistance(GowerDistance):
    """A `GowerDistance` with only presence components, such as Jaccard or Dice.

    Its sums are inner products, which BLAS computes for all pairs in one matrix multiplication.
    """

    is_componentwise = False

    def compute_sums(
        self, queries: FloatArray, cases: FloatArray, skip_missing: bool
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the sums of the base class, where u is the weight of the union and m is u less the intersection."""
        weights = self.reshape_for_broadcast(self.weights, cases)
        present_weights = weights * (queries == 1)
        absent_weights = weights * (queries == 0)
        observed_weights = present_weights + absent_weights
        union_weights = present_weights.sum(axis=0)
        counted_weights = observed_weights.sum(axis=0)
        missing_adjustments = np.zeros(1)
        is_missing_in_case = np.isnan(cases)
        if is_missing_in_case.any():
            cases = np.where(is_missing_in_case, 0, cases)
            missing_indicators = 1.0 * is_missing_in_case
            union_weights = _compute_inner_products(present_weights, 1 - missing_indicators)
            if skip_missing:
                counted_weights = _compute_inner_products(observed_weights, 1 - missing_indicators)
            else:
                # A value that is missing in the case adds its weight to u, and so to m. The adjustment replaces that
                # difference of 1 by the component's `missing_distance`.
                missing_weights = _compute_inner_products(observed_weights, missing_indicators)
                missing_costs = observed_weights * self.reshape_for_broadcast(self.missing_distances, cases)
                missing_adjustments = _compute_inner_products(missing_costs, missing_indicators) - missing_weights
                union_weights = union_weights + missing_weights
        union_weights = union_weights + _compute_inner_products(absent_weights, cases)
        difference_sums = union_weights - _compute_inner_products(present_weights, cases) + missing_adjustments
        difference_sums[difference_sums < CANCELLATION_TOLERANCE * self.weights.sum()] = 0
        return difference_sums, union_weights, counted_weights

    def build_binary_lower_bound(self) -> LowerBound | None:
        """Return the Jaccard distance if all weights are equal, else None."""
        has_equal_weights = len(set(self.weights.tolist())) == 1
        return LowerBound.for_jaccard(len(self.components)) if has_equal_weights else None

    def convert_norms_to_distances(self, norms: FloatArray, queries: FloatArray) -> FloatArray:
        """Apply `agreement_weight` to the Jaccard distances `norms`."""
        return norms / (norms + self.agreement_weight * (1 - norms))


def _compute_inner_products(queries: FloatArray, cases: FloatArray) -> FloatArray:
    """Return the inner products over the first axis, by a matrix multiplication if every query meets every case."""
    if queries.ndim == 3 and queries.shape[2] == cases.shape[1] == 1:
        return queries[:, :, 0].T @ cases[:, 0]
    return np.einsum("t...,t...->...", queries, cases)
