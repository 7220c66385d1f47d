"""The queries that the user marks in a plot: their predictions, their neighbors, and the markers for both."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from matplotlib.axes import Axes

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.queries import Queries
from ibl_cli.explanation.contributions import ContributionRecorder
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.number_formatting import format_number
from ibl_cli.plots.model_slice import ModelSlice
from ibl_cli.plots.style import MAX_SCATTER_POINTS, compute_marker_size, format_label
from ibl_cli.search.brute_force import compute_pairwise_distances

# The neighbors that are highlighted with a ring. The values are chosen for legibility.
MAX_HIGHLIGHTS = 1_000
MAX_ENSEMBLE_HIGHLIGHTS = 12  # An ensemble gives a small weight to very many cases.
MAX_BOLD_HIGHLIGHTS = 50  # More rings are drawn thin and tight.
BOLD_RING_PADDING = 4.5  # Points added to the diameter of a case's marker.
THIN_RING_PADDING = 0.5
# The (color, line width) of each stroke of a ring. The white one keeps it visible on a dark background.
BOLD_RING_STROKES = (("white", 2.2), ("black", 0.9))
THIN_RING_STROKES = (("black", 0.4),)


@dataclass(frozen=True, eq=False)
class PlottedQuery:
    """One marked query and its prediction.

    Attributes
    ----------
    model_slice
        The slice in which the query lies.
    query
        The query, as a single row.
    prediction, probability
        The predicted number or class code, and the probability of that class (NaN in regression).
    neighbor_rows, distances, weights
        The cases that contribute to the prediction, by descending absolute weight.
    """

    model_slice: ModelSlice
    query: Queries
    prediction: float
    probability: float
    neighbor_rows: IntArray
    distances: FloatArray
    weights: FloatArray

    @classmethod
    def from_coordinates(cls, model_slice: ModelSlice, coordinates: FloatArray) -> Self:
        """Predict the query of `model_slice` at `coordinates`, which hold one value for each axis."""
        model = model_slice.model
        query = model_slice.make_queries(list(coordinates[:, None]))
        recorder = ContributionRecorder(model.case_index, model.predictor, query, MAX_SCATTER_POINTS)
        [predictions] = predict_queries(model.case_index, [recorder], query, return_probabilities=True)
        contributions = recorder.collect_contributions()
        order = np.argsort(-np.abs(contributions.weights), kind="stable")
        is_case = contributions.case_indices[order] >= 0
        contributions = contributions.take_rows(order[is_case])
        return cls(
            model_slice=model_slice,
            query=query,
            prediction=predictions.values[0],
            probability=np.nan if predictions.probabilities is None else predictions.probabilities.max(),
            neighbor_rows=contributions.case_indices,
            distances=contributions.distances,
            weights=contributions.weights,
        )

    @property
    def coordinates(self) -> list[float]:
        """The query's value on each axis."""
        return [self.query.values[0, column_index] for column_index in self.model_slice.axis_column_indices]

    @property
    def highlighted_rows(self) -> IntArray:
        """The neighbors that get a ring: those with the largest weights."""
        max_count = MAX_ENSEMBLE_HIGHLIGHTS if self.model_slice.model.method.is_ensemble else MAX_HIGHLIGHTS
        return self.neighbor_rows[:max_count]

    @property
    def has_unhighlighted_neighbors(self) -> bool:
        """Whether `highlighted_rows` omits some of `neighbor_rows`."""
        return len(self.highlighted_rows) < len(self.neighbor_rows)

    def compute_grid_distances(self, grid_queries: Queries) -> FloatArray | None:
        """Return the distance from the query to each of `grid_queries`.

        Return None if an axis is categorical, or if the distance uses a fixed feature, since a case's position in the
        plot then does not determine its distance.
        """
        model_slice = self.model_slice
        distance = model_slice.model.case_index.distance
        uses_fixed_feature = model_slice.fixed_columns[distance.column_indices].any()
        if uses_fixed_feature or any(axis.levels for axis in model_slice.feature_axes):
            return None
        query_points = distance.embed_queries(self.query)
        return compute_pairwise_distances(distance, query_points, distance.embed_queries(grid_queries))[0]


def predict_plotted_queries(model_slice: ModelSlice) -> tuple[ModelSlice, list[PlottedQuery]]:
    """Predict the queries on the axes of `model_slice`.

    Return a slice whose `plotted_rows` include the highlighted neighbors, and the queries, which refer to that slice.
    """
    query_coordinates = np.transpose([axis.query_values for axis in model_slice.feature_axes])
    queries = [PlottedQuery.from_coordinates(model_slice, coordinates) for coordinates in query_coordinates]
    if queries:
        model_slice = replace(model_slice, required_rows=np.concatenate([query.highlighted_rows for query in queries]))
    return model_slice, [replace(query, model_slice=model_slice) for query in queries]


def draw_query_marker(axes: Axes, query: PlottedQuery, case_x: FloatArray, case_y: FloatArray, query_y: float) -> None:
    """Draw a star for `query` at the height `query_y`, and a ring around each of its highlighted neighbors.

    `case_x` and `case_y` are the positions at which the slice's `plotted_rows` are drawn.
    """
    plotted_rows = query.model_slice.plotted_rows
    is_highlighted = np.isin(plotted_rows, query.highlighted_rows)
    is_bold = len(query.highlighted_rows) <= MAX_BOLD_HIGHLIGHTS
    padding = BOLD_RING_PADDING if is_bold else THIN_RING_PADDING
    ring_size = (compute_marker_size(len(plotted_rows)) ** 0.5 + padding) ** 2
    ring_x = case_x[is_highlighted]
    ring_y = case_y[is_highlighted]
    for color, line_width in BOLD_RING_STROKES if is_bold else THIN_RING_STROKES:
        axes.scatter(ring_x, ring_y, s=ring_size, c="none", edgecolors=color, linewidths=line_width, zorder=4)
    query_x = query.coordinates[0]
    axes.scatter(query_x, query_y, s=190, c="black", marker="*", edgecolors="white", linewidths=0.8, zorder=6)


def format_query_caption(queries: list[PlottedQuery]) -> str:
    """Return a subtitle that explains the markers of `queries` and lists their predictions, or "" without queries."""
    if not queries:
        return ""
    classes = queries[0].model_slice.model.cases.classes
    if classes:
        predictions_text = "; ".join(format_label(classes[int(query.prediction)]) for query in queries)
    else:
        predictions_text = "; ".join(format_number(query.prediction) for query in queries)

    is_single = len(queries) == 1
    subject = "Star: the query, which gets" if is_single else "Stars: the queries, which get"
    caption = f"{subject} {predictions_text}."
    if any(query.has_unhighlighted_neighbors for query in queries):
        highlight_count = max(len(query.highlighted_rows) for query in queries)
        caption += f" Rings: the {highlight_count:,} neighbors of most weight."
    elif len(queries[0].neighbor_rows):
        caption += " Rings: its neighbors." if is_single else " Rings: their neighbors."
    return caption
