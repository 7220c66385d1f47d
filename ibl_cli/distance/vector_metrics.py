"""Distances that treat a row as one vector: Mahalanobis, haversine, Tanimoto and cosine."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.distance.aggregation import Distance, LowerBound
from ibl_cli.distance.components import DistanceComponent, compute_coordinates
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.records import stored
from ibl_cli.runtime.context import emit_warning

EARTH_RADIUS_KM = 6371.0088  # The mean radius.
RANK_TOLERANCE = 1e-12  # An eigenvalue of the correlation matrix below this fraction of the largest counts as 0.
PARALLEL_TOLERANCE = 1e-30  # A smaller cosine distance comes only from the rounding of two parallel unit vectors.


def _compute_squared_norms(points: FloatArray) -> FloatArray:
    """Return the sum of the squares of `points` over the first axis."""
    return np.einsum("t...,t...->...", points, points)


@stored("Mahalanobis", "components:terms power unit center whitening")
@dataclass(frozen=True, eq=False)
class MahalanobisDistance(Distance):
    """The Mahalanobis distance, computed as the Euclidean distance between whitened points.

    Attributes
    ----------
    center : (component_count,)
    whitening : (component_count, component_count)
        A point is `(coordinates - center) @ whitening`. This is ZCA whitening of the standardized coordinates, which
        keeps each coordinate close to its column.
    """

    center: FloatArray = field(kw_only=True)
    whitening: FloatArray = field(kw_only=True)

    supports_missing = False

    @classmethod
    def fit(cls, components: tuple[DistanceComponent, ...], values: FloatArray) -> MahalanobisDistance:
        """Return the distance for the sample covariance of `values`, or for its pseudo-inverse if it is singular."""
        points = compute_coordinates(components, values)
        center = points.mean(axis=0)
        ranges = np.ptp(points, axis=0)
        inverse_ranges = np.divide(1, ranges, out=np.zeros(len(components)), where=ranges > 0)
        normalized = (points - center) * inverse_ranges
        covariance = normalized.T @ normalized / max(len(points) - 1, 1)
        deviations = np.where(ranges > 0, np.sqrt(np.diag(covariance)), 1)
        # The rank is that of the correlation matrix, so that a column's unit cannot make it look redundant.
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
        is_nonzero = eigenvalues > RANK_TOLERANCE * max(eigenvalues[-1], 1)
        eigenvectors = eigenvectors[:, is_nonzero]
        inverse_deviations = (inverse_ranges / deviations)[:, None]
        whitening = (inverse_deviations * (eigenvectors / np.sqrt(eigenvalues[is_nonzero]))) @ eigenvectors.T
        if not is_nonzero.all():
            rank = is_nonzero.sum()
            emit_warning(f"the covariance is singular (rank {rank} of {len(components)}): using its pseudo-inverse")
            # The pseudo-inverse first projects a difference orthogonally on the span of the data, in its own units.
            data_basis, _ = np.linalg.qr((ranges * deviations)[:, None] * eigenvectors)
            whitening = data_basis @ (data_basis.T @ whitening)
        return cls(components, power=2, center=center, whitening=whitening)

    def embed_rows(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Convert `values` to whitened points."""
        centered = super().embed_rows(values, is_column_absent) - self.center
        # Each row gets its own product. In one large matrix product, equal rows could be rounded differently.
        return (centered[:, None, :] @ self.whitening)[:, 0]


@stored("Haversine", "components:terms power unit")
@dataclass(frozen=True, eq=False)
class HaversineDistance(Distance):
    """The great-circle distance in kilometers, computed from the chord between two points on the unit sphere.

    The two components are the latitude and the longitude, in degrees. A point has three coordinates.
    """

    supports_missing = False

    def embed_rows(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Convert `values` to (row_count, 3) Cartesian points on the unit sphere."""
        degrees = super().embed_rows(values, is_column_absent)
        latitude_degrees = degrees[:, 0]
        longitude_degrees = degrees[:, 1]
        # Equal locations must give exactly equal points: 270 is -90, and a pole is the same at every longitude.
        longitudes = np.radians(np.where(longitude_degrees >= 180, longitude_degrees - 360, longitude_degrees))
        latitudes = np.radians(latitude_degrees)
        axis_distances = np.where(np.abs(latitude_degrees) == 90, 0, np.cos(latitudes))
        return np.column_stack(
            [axis_distances * np.cos(longitudes), axis_distances * np.sin(longitudes), np.sin(latitudes)]
        )

    def compute_distances(self, queries: FloatArray, cases: FloatArray, skip_missing: bool = False) -> FloatArray:
        """Return the great-circle distances between `queries` and `cases`."""
        chord_lengths = np.sqrt(_compute_squared_norms(queries - cases))
        return self.convert_norms_to_distances(chord_lengths, queries)

    def compute_contributions(self, queries: FloatArray, cases: FloatArray) -> FloatArray:
        """Split the squared chord of each pair into the squared chord along a meridian, and the remainder."""
        radial_differences = np.hypot(*queries[:2]) - np.hypot(*cases[:2])
        latitude_contributions = radial_differences**2 + (queries[2] - cases[2]) ** 2
        longitude_contributions = np.maximum(_compute_squared_norms(queries - cases) - latitude_contributions, 0)
        return np.stack([latitude_contributions, longitude_contributions])

    def build_lower_bound(self) -> LowerBound:
        """Return the length of the chord."""
        return LowerBound.for_euclidean(3)

    def convert_norms_to_distances(self, norms: FloatArray, queries: FloatArray) -> FloatArray:
        """Convert the chord lengths `norms` to kilometers along a great circle."""
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(norms / 2, 1))


@stored("Tanimoto", "components:terms power unit means")
@dataclass(frozen=True, eq=False)
class TanimotoDistance(Distance):
    """The Tanimoto distance |x - y|^2 / (x.x + y.y - x.y). Two zero vectors are at distance 0.

    Each coordinate of a point is multiplied by its component's scale and by the square root of its weight.

    Attributes
    ----------
    means : (component_count,)
        The training means of those coordinates, which replace the missing values of a case.
    """

    means: FloatArray = field(kw_only=True)

    @cached_property
    def scale_factors(self) -> FloatArray:
        """The factor by which `embed_rows` multiplies each coordinate."""
        return self.scales * np.sqrt(self.weights) / self.unit

    def embed_rows(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Convert `values` to scaled and weighted points."""
        return super().embed_rows(values, is_column_absent) * self.scale_factors

    def compute_distances(self, queries: FloatArray, cases: FloatArray, skip_missing: bool = False) -> FloatArray:
        """Return the Tanimoto distances, in the equivalent form 2 |x - y|^2 / (|x|^2 + |y|^2 + |x - y|^2)."""
        queries, cases, is_defined = self._fill_missing(queries, cases, skip_missing)
        squared_distances = _compute_squared_norms(queries - cases)
        divisors = _compute_squared_norms(queries) + _compute_squared_norms(cases) + squared_distances
        return np.where(is_defined, 2 * squared_distances / np.where(divisors > 0, divisors, 1), np.nan)

    def compute_contributions(self, queries: FloatArray, cases: FloatArray) -> FloatArray:
        """Return the squared difference of each component."""
        queries, cases, _ = self._fill_missing(queries, cases, skip_missing=False)
        return (queries - cases) ** 2

    def build_lower_bound(self) -> LowerBound | None:
        """Return None, since no useful bound is known for real-valued points."""
        return None

    def build_binary_lower_bound(self) -> LowerBound | None:
        """Return the Jaccard distance, which equals the Tanimoto distance for binary points."""
        return LowerBound.for_jaccard(len(self.components))

    def convert_norms_to_distances(self, norms: FloatArray, queries: FloatArray) -> FloatArray:
        """Return the Jaccard distances `norms` unchanged."""
        return norms

    def _fill_missing(
        self, queries: FloatArray, cases: FloatArray, skip_missing: bool
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return `queries` and `cases` without NaN, and a mask of the pairs whose distance is defined.

        A component that a pair skips is 0 on both sides. With `skip_missing`, a pair that skips all is undefined.
        """
        is_skipped = np.isnan(queries)
        is_missing_in_case = np.isnan(cases)
        if is_missing_in_case.any():
            if skip_missing:
                is_skipped = is_skipped | is_missing_in_case
            else:
                cases = np.where(is_missing_in_case, self.reshape_for_broadcast(self.means, cases), cases)
        if is_skipped.any():
            queries = np.where(is_skipped, 0, queries)
            cases = np.where(is_skipped, 0, cases)
        return queries, cases, np.logical_not(is_skipped.all(axis=0) & skip_missing)


@stored("Cosine", "components:terms power unit means has_complete_cases:complete")
@dataclass(frozen=True, eq=False)
class CosineDistance(TanimotoDistance):
    """The cosine distance, computed as half the squared Euclidean distance between unit vectors.

    A zero vector is at distance 1 from any nonzero one. A row without missing values is normalized once, by
    `embed_rows`; a pair with a missing value is normalized when it is compared.

    Attributes
    ----------
    has_complete_cases
        Whether no case has a missing value. The lower bound holds only then.
    """

    has_complete_cases: bool = field(kw_only=True)

    def embed_rows(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Convert `values` to scaled and weighted points, and normalize those that are complete and nonzero."""
        points = super().embed_rows(values, is_column_absent)
        norms = np.sqrt(_compute_squared_norms(points.T))
        points /= np.where(norms > 0, norms, 1)[:, None]
        return points

    def compute_distances(self, queries: FloatArray, cases: FloatArray, skip_missing: bool = False) -> FloatArray:
        """Return the cosine distances between `queries` and `cases`."""
        distances = _compute_squared_norms(queries - cases) / 2
        is_defined = np.array(True)
        has_missing = np.isnan(distances)
        if has_missing.any():
            queries, cases, is_defined = self._fill_missing(queries, cases, skip_missing)
            distances = np.where(has_missing, _compute_squared_norms(queries - cases) / 2, distances)
        distances[distances < PARALLEL_TOLERANCE] = 0
        distances[queries.any(axis=0) != cases.any(axis=0)] = 1  # Exactly one of the two is a zero vector.
        return np.where(is_defined, distances, np.nan)

    def build_lower_bound(self) -> LowerBound | None:
        """Return the Euclidean distance between the unit vectors, or None if a case has a missing value."""
        return LowerBound.for_euclidean(len(self.components)) if self.has_complete_cases else None

    def build_binary_lower_bound(self) -> None:
        """Return None, since the Jaccard bound of the base class does not hold for the cosine."""
        return None

    def convert_norms_to_distances(self, norms: FloatArray, queries: FloatArray) -> FloatArray:
        """Return half the squares of `norms`, or 0 for a query with a missing value, which is not a unit vector."""
        distances = np.maximum(norms**2 / 2 - PARALLEL_TOLERANCE, 0)
        return np.where(np.isnan(queries).any(axis=1), 0, distances)

    def _fill_missing(
        self, queries: FloatArray, cases: FloatArray, skip_missing: bool
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Fill the missing values as the base class does, and then normalize both sides."""
        queries, cases, is_defined = super()._fill_missing(queries, cases, skip_missing)
        return _normalize_points(queries), _normalize_points(cases), is_defined


def _normalize_points(points: FloatArray) -> FloatArray:
    """Return `points` with unit norms along the first axis. A zero vector stays zero."""
    return points / np.maximum(np.sqrt(_compute_squared_norms(points)), MIN_DIVISOR)
