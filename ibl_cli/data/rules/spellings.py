"""Decide whether spellings such as AA and aa are different categories. The thresholds are empirical."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.dictionary_column import DictionaryColumn
from ibl_cli.data.rules.predictability import build_regressors, build_responses, measure_error_reduction
from ibl_cli.data.rules.reference_columns import read_reference_columns
from ibl_cli.data.strings import EXTENDED_BOOLEAN_TOKENS, MISSING_TOKENS
from ibl_cli.data.table import Table

MIN_SPELLING_ROWS = 3  # A rarer spelling cannot be tested.
MAX_TESTED_KEYS = 50  # The most frequent ones are tested, which bounds the time.
MIN_ERROR_REDUCTION = 0.02  # A smaller difference in the target is not worth dividing a category's rows.
MIN_UNSUPERVISED_ERROR_REDUCTION = 0.25  # Without a target, the column that differs was selected from many.
MAX_SOURCE_COUNT = 10  # A column with at most this many values may tell who wrote a row, and so how it is spelled.
# Words whose meaning does not depend on their case. A single letter may be a code.
CASELESS_WORDS = frozenset(word for word in (*EXTENDED_BOOLEAN_TOKENS, *MISSING_TOKENS) if len(word) != 1)


def find_ambiguous_keys(cells: DictionaryColumn, texts: Sequence[str], keys: Sequence[Hashable]) -> set[Hashable]:
    """Return those `keys` whose spellings the data distinguish. `texts` and `keys` parallel `cells.distinct_texts`.

    The spellings of a feature must predict the target beyond what the other features do. Those of the target, or in a
    table without one, must predict a feature.
    """
    table = cells.table
    column_index = table.column_names.index(cells.name)
    feature_indices = [index for index in table.feature_indices if index != column_index]
    target_index = None if table.target_index == column_index else table.target_index
    if target_index is None and not feature_indices:
        return set()

    rows_by_key = _find_spelling_rows(cells, texts, keys)
    ambiguous_keys = set()
    for key, spelling_rows in rows_by_key.items():
        key_table = table.take_rows(np.concatenate(spelling_rows))
        spelling_codes = np.repeat(np.arange(len(spelling_rows)), list(map(len, spelling_rows)))
        indicators = np.equal.outer(spelling_codes, np.arange(len(spelling_rows))).astype(float)
        columns, values = read_reference_columns(key_table, feature_indices)
        if target_index is None:
            is_ambiguous = _predicts_any_feature(indicators, columns, values, allow_sources=len(rows_by_key) == 1)
        else:
            is_ambiguous = _predicts_target(indicators, build_regressors(columns, values), key_table, target_index)
        if is_ambiguous:
            ambiguous_keys.add(key)
    return ambiguous_keys


def _find_spelling_rows(
    cells: DictionaryColumn, texts: Sequence[str], keys: Sequence[Hashable]
) -> dict[Hashable, list[IntArray]]:
    """Return the row indices of each frequent spelling, for the `keys` that have several such spellings."""
    codes_by_key: dict[Hashable, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for code in np.flatnonzero(cells.row_counts >= MIN_SPELLING_ROWS).tolist():
        if isinstance(keys[code], str) and keys[code] not in CASELESS_WORDS:
            codes_by_key[keys[code]][texts[code]].append(code)

    def get_sort_key(key: Hashable) -> tuple[int, str]:
        return -sum(int(cells.row_counts[codes].sum()) for codes in codes_by_key[key].values()), str(key)

    tested_keys = sorted((key for key in codes_by_key if len(codes_by_key[key]) > 1), key=get_sort_key)
    return {
        key: [np.flatnonzero(np.isin(cells.codes, codes)) for _, codes in sorted(codes_by_key[key].items())]
        for key in tested_keys[:MAX_TESTED_KEYS]
    }


def _predicts_target(indicators: FloatArray, covariates: FloatArray, table: Table, target_index: int) -> bool:
    """Return whether the spelling `indicators` improve on `covariates` in predicting the target of `table`."""
    [target], targets = read_reference_columns(table, [target_index])
    return _measure_effect(indicators, covariates, target, targets[:, 0]) >= MIN_ERROR_REDUCTION


def _predicts_any_feature(
    indicators: FloatArray, columns: Sequence[Column], values: FloatArray, allow_sources: bool
) -> bool:
    """Return whether the spelling `indicators` predict one of `columns`, other than a date.

    Unless `allow_sources` is set, only a measurement counts. Where many categories have variants, a column with few
    values that predicts them is more likely to name the source of the rows.
    """
    for column, column_values in zip(columns, values.T, strict=True):
        is_measurement = column.column_type == "numeric" and len(np.unique(column_values)) > MAX_SOURCE_COUNT
        if column.column_type == "date" or not (is_measurement or allow_sources):
            continue
        if _measure_effect(indicators, values[:, :0], column, column_values) >= MIN_UNSUPERVISED_ERROR_REDUCTION:
            return True
    return False


def _measure_effect(indicators: FloatArray, covariates: FloatArray, column: Column, values: FloatArray) -> float:
    """Return the error reduction from adding `indicators` to `covariates`, in predicting the `values` of `column`."""
    is_filled = ~np.isnan(values)
    if is_filled.sum() < 2 * MIN_SPELLING_ROWS:
        return 0.0
    responses = build_responses(column, values[is_filled])
    return measure_error_reduction(responses, covariates[is_filled], indicators[is_filled])
