"""The training rows in numeric form, and operations on their rows, columns and levels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.columns import Column
from ibl_cli.data.options import Dialect, ReadOptions
from ibl_cli.data.parse.categories import match_levels
from ibl_cli.data.strings import to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.runtime.parallel import run_chunks, split_range

CHUNK_CELL_COUNT = 1_000_000  # The cells that one thread copies at a time.


@dataclass(frozen=True, eq=False)
class Cases:
    """A training set of n cases with p features.

    Attributes
    ----------
    columns
        The p features, sorted by name.
    values
        (n, p) feature values in row-major order, encoded as `Column` describes.
    target
        The target column: nominal for classification, numeric for regression.
    targets
        (n,) class codes or numbers.
    row_weights
        (n,) sample weights, or None if the `row_weights` option is not set.
    ids
        (n,) strings from the ID column, or int64 row numbers from 1 if there is none.
    source_row_indices
        (n,) the index of each case in the table that it was read from.
    id_name, weights_name
        The names of the columns that `ids` and `row_weights` were read from.
    cell_table
        The original text of every column, if it was kept.
    dialect
        The format of the training file.
    duplicate_group_ids
        (n,) integers, not necessarily consecutive, that are equal for duplicated rows. None if there are no duplicates.
    is_outlier
        (n,) a mask of the cases that are scored when held out, but never trained on. None if there are none, as in
        every model.
    group_name
        The column that the `group` option names, or None if that option is not set.
    group_keys
        (n,) a hash of each case's cell in that column, or NaN for a retained case without one.
    """

    columns: tuple[Column, ...]
    values: FloatArray
    target: Column | None
    targets: FloatArray | None
    row_weights: FloatArray | None
    ids: pa.Array
    source_row_indices: IntArray
    id_name: str | None = None
    weights_name: str | None = None
    cell_table: Table | None = None
    dialect: Dialect = field(default_factory=Dialect)
    duplicate_group_ids: IntArray | None = None
    is_outlier: BoolArray | None = None
    group_name: str | None = None
    group_keys: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class labels in the order of their codes. Empty for regression, and without a target."""
        return self.target.levels if self.target else ()

    def require_labeled(self) -> LabeledCases:
        """Return the same cases as `LabeledCases`, without copying an array. Raise DataError if there is no target."""
        if isinstance(self, LabeledCases):
            return self
        if self.target is None or self.targets is None:
            raise DataError("this operation requires a target column, but the cases have none")
        return LabeledCases(**vars(self))

    def sort_by_input_order(self, column_indices: Iterable[int] | None = None) -> list[int]:
        """Return `column_indices` (by default, all) in the order in which the user listed those features."""
        if column_indices is None:
            column_indices = range(len(self.columns))
        return sorted(column_indices, key=lambda index: self.columns[index].input_order)

    def take_rows(self, rows: IntArray | BoolArray | slice) -> Self:
        """Return a copy of the cases that `rows` selects. The columns keep all their levels."""
        row_indices = np.arange(len(self))[rows]

        def take_optional(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else _take_in_parallel(array, row_indices)

        return replace(
            self,
            values=_take_in_parallel(self.values, row_indices),
            targets=take_optional(self.targets),
            row_weights=take_optional(self.row_weights),
            ids=self.ids.take(row_indices),
            source_row_indices=_take_in_parallel(self.source_row_indices, row_indices),
            cell_table=None if self.cell_table is None else self.cell_table.take_rows(row_indices),
            duplicate_group_ids=take_optional(self.duplicate_group_ids),
            is_outlier=take_optional(self.is_outlier),
            group_keys=take_optional(self.group_keys),
        )

    def deduplicate_rows(self, row_indices: IntArray) -> IntArray:
        """Return `row_indices`, in their order, with only the first of each group of duplicates."""
        if self.duplicate_group_ids is None:
            return row_indices
        _, first_occurrences = np.unique(self.duplicate_group_ids[row_indices], return_index=True)
        return row_indices[np.sort(first_occurrences)]

    def sum_over_duplicates(self, values: FloatArray) -> FloatArray:
        """Return, for each case, the sum of the (n,) `values` over its group of duplicates.

        Leave-one-out excludes a case together with its duplicates, so this is the total that it removes.
        """
        if self.duplicate_group_ids is None:
            return values
        group_sums = np.bincount(self.duplicate_group_ids, values).astype(float)
        return group_sums[self.duplicate_group_ids]


@dataclass(frozen=True, eq=False)
class LabeledCases(Cases):
    """Cases that have a target. Only a case base or a distance matrix can do without one."""

    target: Column
    targets: FloatArray


def _take_in_parallel(array: np.ndarray, row_indices: IntArray) -> np.ndarray:
    """Return `array[row_indices]`, copied by several threads if it has more than CHUNK_CELL_COUNT cells."""
    cells_per_row = array[:1].size
    if len(row_indices) * cells_per_row <= CHUNK_CELL_COUNT:
        return array.take(row_indices, axis=0)
    result = np.empty((len(row_indices), *array.shape[1:]), array.dtype)

    def copy_chunk(chunk: slice) -> None:
        # In its default mode, `take` buffers the output.
        array.take(row_indices[chunk], axis=0, out=result[chunk], mode="clip")

    run_chunks(copy_chunk, split_range(len(row_indices), CHUNK_CELL_COUNT // cells_per_row))
    return result


def select_columns[AnyCases: Cases](cases: AnyCases, column_indices: IntArray) -> AnyCases:
    """Return `cases` with only the features at `column_indices`."""
    columns = tuple(cases.columns[index] for index in column_indices)
    return replace(cases, columns=columns, values=cases.values.take(column_indices, axis=1))


def drop_outliers[AnyCases: Cases](cases: AnyCases) -> AnyCases:
    """Return `cases` without those that `cases.is_outlier` marks, and without the levels that only those have."""
    if cases.is_outlier is None:
        return cases
    return drop_unused_levels(replace(cases.take_rows(~cases.is_outlier), is_outlier=None))


def drop_unused_levels[AnyCases: Cases](cases: AnyCases) -> AnyCases:
    """Return `cases` without the categories and classes that no case has. Ordinal columns keep all their levels."""
    columns = tuple(_restrict_levels(column, cases.values[:, j]) for j, column in enumerate(cases.columns))
    cases = replace(cases, columns=columns, values=remap_level_codes(cases.values, cases.columns, columns))
    if cases.target is None or cases.targets is None:
        return cases
    target = _restrict_levels(cases.target, cases.targets)
    targets = remap_level_codes(cases.targets[:, None], [cases.target], [target])[:, 0]
    return replace(cases, target=target, targets=targets)


def _restrict_levels(column: Column, codes: FloatArray) -> Column:
    """Return a categorical `column` with only the levels that occur in `codes`, and any other unchanged."""
    if column.vector_store is not None:
        return replace(column, vector_store=column.vector_store.restrict_to(codes))
    if not column.is_categorical:
        return column
    level_counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(column.levels))
    used_levels = tuple(level for level, count in zip(column.levels, level_counts, strict=False) if count)
    return replace(column, levels=used_levels)


def remap_level_codes(values: FloatArray, old_columns: Sequence[Column], new_columns: Sequence[Column]) -> FloatArray:
    """Translate the category codes in the (n, p) `values` from the levels of `old_columns` to those of `new_columns`.

    A category that the new column lacks gets the unknown code, len(levels), and such a text or vector is registered as
    unseen. `values` is not modified, and is itself returned if no levels differ.
    """
    remapped = values
    for j, (old_column, new_column) in enumerate(zip(old_columns, new_columns, strict=True)):
        has_same_codes = old_column.levels == new_column.levels and old_column.vector_store is new_column.vector_store
        if not old_column.is_categorical or has_same_codes:
            continue
        if remapped is values:
            remapped = values.copy()
        if old_column.vector_store is not None and new_column.vector_store is not None:
            remapped[:, j] = new_column.vector_store.translate_codes(values[:, j], old_column.vector_store)
            continue
        unknown_code = len(new_column.levels)
        level_codes = match_levels(to_string_array(old_column.levels), new_column, ReadOptions())
        # After the old levels, the lookup table has an entry for unknown categories and, at -1, one for NaN.
        lookup_table = np.append(level_codes, [unknown_code, np.nan])
        lookup_indices = np.nan_to_num(np.minimum(values[:, j], len(old_column.levels)), nan=-1).astype(np.intp)
        remapped[:, j] = lookup_table[lookup_indices]
        if old_column.corpus and new_column.corpus:
            is_unknown = remapped[:, j] == unknown_code
            unknown_texts = map(old_column.corpus.get_text, values[is_unknown, j].tolist())
            remapped[is_unknown, j] = new_column.corpus.register_unseen_texts(unknown_texts)
    return remapped
