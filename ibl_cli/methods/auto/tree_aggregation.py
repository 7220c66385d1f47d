"""Conversion of depth-2 trees into one lookup table for each column and for each pair of columns.

A tree is the sum of two branches, one for each child of the root. Let r be the indicator that a row is in the branch,
a function of the root's column. Let c be the indicator that it goes left at the child, a function of the child's
column. With R and C their means over the training rows, the branch is

    r * (mean_value + difference * (c - C))
        = r * mean_value                        a main effect of the root's column
        + R * difference * (c - C)              a main effect of the child's column
        + difference * (r - R) * (c - C)        their interaction

where `difference` is the left leaf minus the right leaf. So the table of a pair contains nothing that one of its
columns explains alone, as in a functional ANOVA decomposition for independent columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.methods.auto.additive_model import AdditiveModel
from ibl_cli.methods.auto.lookup_tables import BinMapper, LookupTables, count_bins

# The fields of a split, which the boosting kernel writes. A row goes left if its bin in the split's column is between
# the low and the high bin, inclusive, or equals the extra bin. That is how missing values can go left.
SPLIT_COLUMN = 0  # An index into the bin mappers.
SPLIT_LOW_BIN = 1
SPLIT_HIGH_BIN = 2
SPLIT_EXTRA_BIN = 3
SPLIT_SIZE = 4
SPLITS_PER_TREE = 3

_ROOT = 0
_CHILD = 1


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """A sequence of depth-2 trees.

    Attributes
    ----------
    output_indices : (trees,)
        The output to which each tree adds.
    splits : (trees, SPLITS_PER_TREE, SPLIT_SIZE)
        The splits of the root, its left child and its right child.
    leaf_values : (trees, 2, 2)
        Indexed by the side at the root, then by the side at the child. Left is 0.
    """

    output_indices: IntArray
    splits: IntArray
    leaf_values: FloatArray

    @classmethod
    def concatenate(cls, boosters: Sequence[BoostedTrees]) -> Self:
        """Return the trees of all `boosters` as one sequence."""
        return cls(
            np.concatenate([trees.output_indices for trees in boosters]),
            np.concatenate([trees.splits for trees in boosters]),
            np.concatenate([trees.leaf_values for trees in boosters]),
        )


@dataclass(frozen=True, eq=False)
class _Branches:
    """The quantities of the module's formula for all branches. A first axis of length 2 is _ROOT, _CHILD.

    Attributes
    ----------
    columns : (2, branches)
        The bin mapper index of the two splits.
    indicators : (2, branches, bins)
        r and c for each bin of their column.
    indicator_means : (2, branches)
        R and C.
    mean_values, differences : (branches, outputs)
        These are 0 except in the output of the branch's tree.
    """

    columns: IntArray
    indicators: BoolArray
    indicator_means: FloatArray
    mean_values: FloatArray
    differences: FloatArray

    @classmethod
    def from_trees(cls, trees: BoostedTrees, bin_fractions: FloatArray, output_count: int) -> Self:
        """Return the left and then the right branch of each of the `trees`."""
        root_splits = trees.splits[:, 0].repeat(2, axis=0)
        child_splits = trees.splits[:, 1:].reshape(-1, SPLIT_SIZE)
        splits = np.stack([root_splits, child_splits])
        columns = splits[..., SPLIT_COLUMN]

        bins = np.arange(bin_fractions.shape[1], dtype=np.uint8)
        low_bins = splits[..., SPLIT_LOW_BIN, None].astype(np.uint8)
        high_bins = splits[..., SPLIT_HIGH_BIN, None].astype(np.uint8)
        extra_bins = splits[..., SPLIT_EXTRA_BIN, None].astype(np.uint8)
        indicators = ((low_bins <= bins) & (bins <= high_bins)) | (bins == extra_bins)
        indicators[_ROOT, 1::2] ^= True  # A right branch has the rows that do not go left at the root.
        indicator_means = np.einsum("shb,shb->sh", indicators, bin_fractions[columns])

        left_values, right_values = trees.leaf_values.reshape(-1, 2).T[..., None]
        one_hot_outputs = np.eye(output_count)[trees.output_indices.repeat(2)]
        differences = one_hot_outputs * (left_values - right_values)
        mean_values = one_hot_outputs * right_values + differences * indicator_means[_CHILD, :, None]
        return cls(columns, indicators, indicator_means, mean_values, differences)


class PairTable(NamedTuple):
    """The lookup table of two columns. The table of a single column has it as both, and one table column.

    Attributes
    ----------
    first_column, second_column
        Indices into the bin mappers.
    row_by_bin, column_by_bin
        The table row for each bin of the first column, and the table column for each bin of the second.
    cell_values : (table rows, table columns, outputs)
    """

    first_column: int
    second_column: int
    row_by_bin: IntArray
    column_by_bin: IntArray
    cell_values: FloatArray


def aggregate_trees(
    trees: BoostedTrees,
    bin_mappers: tuple[BinMapper, ...],
    bin_fractions: FloatArray,
    intercept: FloatArray,
    output_scale: float,
    is_logistic: bool,
) -> AdditiveModel:
    """Return the additive model that equals `intercept` + `output_scale` * the sum of the `trees`.

    `bin_fractions` has the shape (mappers, bins), and holds the weighted fraction of the training rows in each bin.
    Each main effect is centered under these fractions, and its mean is moved to the intercept.
    """
    if not trees.leaf_values.any():
        return AdditiveModel(intercept, is_logistic)
    branches = _Branches.from_trees(trees, bin_fractions, len(intercept))
    tables = _build_interaction_tables(branches, len(bin_mappers))
    for column, mapper in enumerate(bin_mappers):
        main_effect = _sum_main_effect(branches, column)
        mean_effect = bin_fractions[column] @ main_effect
        intercept = intercept + mean_effect * output_scale
        bin_count = mapper.missing_bin + 1
        cell_values = (main_effect[:bin_count] - mean_effect)[:, None]
        tables.append(PairTable(column, column, np.arange(bin_count), np.zeros(1, int), cell_values))
    return AdditiveModel(intercept, is_logistic, lookup_tables=_pack_tables(bin_mappers, tables, output_scale))


def _sum_main_effect(branches: _Branches, column: int) -> FloatArray:
    """Return the (bins, outputs) main effect of `column`, summed over all `branches`.

    A branch that splits on `column` twice has no interaction, so r takes the role of R in its second term.
    """
    is_at_root, is_at_child = branches.columns == column
    root_indicators, child_indicators = branches.indicators
    root_means, child_means = branches.indicator_means
    root_factors = np.where(is_at_root[is_at_child, None], root_indicators[is_at_child], root_means[is_at_child, None])
    child_terms = (child_indicators[is_at_child] - child_means[is_at_child, None]) * root_factors
    root_effect = root_indicators[is_at_root].T @ branches.mean_values[is_at_root]
    return root_effect + child_terms.T @ branches.differences[is_at_child]


def _build_interaction_tables(branches: _Branches, column_count: int) -> list[PairTable]:
    """Return the summed interaction of each pair of distinct columns that occurs in the `branches`.

    Adjacent bins that no branch of a pair separates are merged into one row or column of its table.
    """
    # Sort the branches by pair. The interaction is symmetric, so the first axis becomes (lower, higher column index).
    pair_keys = branches.columns.min(axis=0) * column_count + branches.columns.max(axis=0)
    branch_order = np.argsort(pair_keys, kind="stable")
    split_order = branches.columns[:, branch_order].argsort(axis=0)
    indicators = branches.indicators[split_order, branch_order]
    indicator_means = branches.indicator_means[split_order, branch_order]
    differences = branches.differences[branch_order]
    unique_keys, pair_starts = np.unique(pair_keys[branch_order], return_index=True)
    pair_stops = np.append(pair_starts[1:], len(branch_order))

    # (2, pairs, bins): a bin starts a new group if any indicator of the pair differs from that of the previous bin.
    is_group_start = np.ones((2, len(unique_keys), indicators.shape[2]), bool)
    is_group_start[..., 1:] = np.logical_or.reduceat(indicators[..., 1:] != indicators[..., :-1], pair_starts, axis=1)
    group_by_bin = np.cumsum(is_group_start, axis=2) - 1

    tables = []
    for pair, pair_key in enumerate(unique_keys.tolist()):
        first_column, second_column = divmod(pair_key, column_count)
        if first_column == second_column:
            continue
        members = slice(pair_starts[pair], pair_stops[pair])
        # (branches, groups): the centered indicators r - R and c - C.
        row_factors = indicators[0, members][:, is_group_start[0, pair]] - indicator_means[0, members, None]
        column_factors = indicators[1, members][:, is_group_start[1, pair]] - indicator_means[1, members, None]
        scaled_factors = (column_factors[:, :, None] * differences[members, None]).reshape(len(column_factors), -1)
        cell_values = (row_factors.T @ scaled_factors).reshape(row_factors.shape[1], -1, differences.shape[1])
        tables.append(PairTable(first_column, second_column, group_by_bin[0, pair], group_by_bin[1, pair], cell_values))
    return tables


def _pack_tables(bin_mappers: tuple[BinMapper, ...], tables: list[PairTable], output_scale: float) -> LookupTables:
    """Return the `tables` with their cells concatenated in row-major order."""
    row_offsets, column_offsets = np.zeros((2, len(tables), count_bins(bin_mappers)), np.int32)
    flattened_tables = []
    table_start = 0
    for table_index, table in enumerate(tables):
        row_count, row_length, output_count = table.cell_values.shape
        row_offsets[table_index, : len(table.row_by_bin)] = table_start + table.row_by_bin * row_length
        column_offsets[table_index, : len(table.column_by_bin)] = table.column_by_bin
        flattened_tables.append(table.cell_values.reshape(-1, output_count))
        table_start += row_count * row_length
    mapper_pairs = np.array([(table.first_column, table.second_column) for table in tables])
    cell_values = np.concatenate(flattened_tables, dtype=np.float32)
    return LookupTables(bin_mappers, mapper_pairs, row_offsets, column_offsets, cell_values, output_scale)
