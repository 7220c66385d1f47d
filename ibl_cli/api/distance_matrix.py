"""The Python function `distance_matrix`."""

from copy import copy
from typing import Any

import pandas as pd

from ibl_cli.api.call_context import READ_KEYWORDS, UNWEIGHTED_COLUMN_KEYWORDS, open_call_context
from ibl_cli.api.queries import QueryInput, build_query_source
from ibl_cli.api.results import build_data_frame
from ibl_cli.data.dtype_inference import cast_to_inferred_dtype
from ibl_cli.data.io.sources import TableSource
from ibl_cli.matrix.pairwise_distances import MatrixAxis
from ibl_cli.operations.distance_matrix import DistanceMatrix, run_distance_matrix
from ibl_cli.operations.matrix_inputs import MatrixOptions
from ibl_cli.operations.neighbor_list import NearestNeighborList
from ibl_cli.settings.definitions import DISTANCE_OPTIONS

MATRIX_KEYWORDS = ("partial", "squared", "similarity", "nearest", "radius", "keep", "order", "compare", "seed")


def distance_matrix(
    data: TableSource, queries: QueryInput | None = None, *, target: str | None = None, **options: Any
) -> pd.DataFrame:
    """Return the pairwise distances of the rows of `data`, or those from each of `queries` to each row.

    The IDs are the index and the columns of the result. `options` are the distance and column keywords of `fit`, and
    squared, similarity, order, query, partial and scheduler. `nearest=K` lists each row's K nearest neighbors instead,
    and `radius=R` those within the distance R; `keep` adds columns of both rows to such a list.
    `compare=True` scores a list of metrics by how well they separate the classes of `target`.
    """
    allowed_names = (*DISTANCE_OPTIONS, *UNWEIGHTED_COLUMN_KEYWORDS, *READ_KEYWORDS, *MATRIX_KEYWORDS)
    with open_call_context(options, *allowed_names, "query", "scheduler") as call:
        query_source = None
        if queries is not None or options.get("query"):
            query_source = build_query_source(queries, call, keep_index=True)
        matrix_options = MatrixOptions(call.build_option_grid(), query_source, **call.select_keywords(MATRIX_KEYWORDS))
        result = run_distance_matrix(
            data, call.build_read_options(), call.build_column_roles(target), matrix_options, options.get("scheduler")
        )
        match result:
            case DistanceMatrix():
                values = result.to_array()
                pairs = result.ordered_pairs
                return pd.DataFrame(values, _build_id_index(pairs.row_axis), _build_id_index(pairs.cases), copy=False)
            case NearestNeighborList():
                return build_data_frame(result.iter_blocks(copy))
            case metric_scores:
                return build_data_frame([metric_scores])


def _build_id_index(axis: MatrixAxis) -> pd.Index:
    return pd.Index(cast_to_inferred_dtype(axis.ids).to_pandas(), name=axis.id_name or None)
