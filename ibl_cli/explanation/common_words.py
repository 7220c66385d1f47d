"""The words that a query's texts have in common with a case's."""

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.table import Table

MAX_COMMON_WORDS = 12  # For each pair of texts. The rarest words are listed.


def find_common_words(
    cases: Cases, case_indices: IntArray, queries: Table, query_indices: IntArray | None = None
) -> dict[str, list[str]]:
    """Return, by text column, the words shared by each pair of `case_indices` and `query_indices`, the rarest first.

    Without `query_indices`, every case is paired with the first query. A case index of -1 gives an empty string.
    """
    if query_indices is None:
        query_indices = np.zeros(len(case_indices), int)
    words_by_column = {}
    for column_index in cases.sort_by_input_order():
        column = cases.columns[column_index]
        if not column.corpus:
            continue
        query_column_index = queries.find_column_index(column.name)
        if query_column_index is None:
            query_texts = [""] * len(query_indices)
        else:
            query_texts = queries.text_columns[query_column_index].take(query_indices).to_pylist()
        text_codes = np.where(case_indices < 0, np.nan, cases.values[case_indices, column_index])
        case_texts = ["" if np.isnan(code) else column.corpus.get_text(code) for code in text_codes]
        word_lists = column.corpus.iter_common_words(query_texts, case_texts)
        words_by_column[column.name] = [" ".join(words[:MAX_COMMON_WORDS]) for words in word_lists]
    return words_by_column


def build_common_word_columns(
    cases: Cases, case_indices: IntArray, queries: Table, query_indices: IntArray
) -> dict[str, pa.Array]:
    """Return the result of `find_common_words` as the output columns `words_COLUMN`, with null for no words."""
    columns = {}
    for name, cells in find_common_words(cases, case_indices, queries, query_indices).items():
        columns[f"words_{name}"] = pa.array([cell or None for cell in cells], pa.string())
    return columns
