"""The ensemble's second distance: Euclidean distance in a learned additive embedding.

Each column maps its value to a short vector, and a row's point is the sum of these vectors. So columns can compensate
for each other, as in a difference or a total, which is impossible in a distance that compares them one by one.
`nca` learns the vectors.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.seasonality import SeasonalFeature, append_phases
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import DistanceComponent
from ibl_cli.methods.auto.main_effects import MainEffect
from ibl_cli.runtime.parallel import run_chunks, split_range

MAX_CHUNK_CELLS = 50_000  # Coordinates that one thread computes at once; limits the size of temporary arrays.


@dataclass(frozen=True, eq=False)
class EmbeddingDistance(Distance):
    """The Euclidean distance between the sums of the `effects` of two rows.

    Attributes
    ----------
    effects
        One per embedded column, each with one output per dimension of the embedding.
    input_column_indices
        The columns that the distance reports as its input.
    seasonalities
        The periods whose phases are appended to the values before the effects are evaluated.
    """

    effects: tuple[MainEffect, ...] = field(kw_only=True)
    input_column_indices: IntArray = field(kw_only=True)
    seasonalities: tuple[SeasonalFeature, ...] = field(kw_only=True)

    @classmethod
    def from_effects(
        cls,
        effects: tuple[MainEffect, ...],
        primary_distance: Distance,
        seasonalities: tuple[SeasonalFeature, ...] = (),
    ) -> Self:
        """Return the distance for `effects`, with the input columns of `primary_distance`.

        Both distances then group the cases into the same unique points, so their point indices are interchangeable.
        """
        dimension_count = effects[0].coefficients.shape[1]
        return cls(
            components=(DistanceComponent(0),) * dimension_count,
            power=2,
            effects=effects,
            input_column_indices=primary_distance.column_indices,
            seasonalities=seasonalities,
        )

    def embed_rows(self, values: FloatArray, is_column_absent: BoolArray | None = None) -> FloatArray:
        """Return the (rows, dimensions) points of `values`. An absent column is treated like any missing value."""
        dimension_count = len(self.components)
        points = np.zeros((len(values), dimension_count))
        values = append_phases(values, self.seasonalities)

        def embed_chunk(rows: slice) -> None:
            for effect in self.effects:
                points[rows] += effect.evaluate_rows(values[rows])

        run_chunks(embed_chunk, split_range(len(values), MAX_CHUNK_CELLS // dimension_count))
        return points

    @cached_property
    def column_indices(self) -> IntArray:
        """The input columns. Unlike in other distances, they do not correspond to the components."""
        return self.input_column_indices
