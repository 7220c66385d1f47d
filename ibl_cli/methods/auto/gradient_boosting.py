"""The boosted additive model: sharp thresholds in columns and pairs of columns, by gradient boosting (Friedman, 2001).

Every tree has depth 2, so each leaf depends on at most two columns. `tree_aggregation` can therefore sum all trees
into one lookup table per column and per pair: a GA2M (Lou, Caruana, Gehrke and Hooker, 2013).
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import find_frequent_codes
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.methods.auto.additive_model import AdditiveModel
from ibl_cli.methods.auto.lookup_tables import BinMapper, bin_columns, count_bins
from ibl_cli.methods.auto.training_set import DEFAULT_FOLD_COUNT, TrainingSet
from ibl_cli.methods.auto.tree_aggregation import SPLIT_SIZE, SPLITS_PER_TREE, BoostedTrees, aggregate_trees
from ibl_cli.runtime.parallel import map_in_parallel, split_range

# All values below are empirical.
MAX_NUMERIC_BINS = 128
REDUCED_NUMERIC_BINS = 64  # For fewer than SMALL_TABLE_ROWS rows.
SMALL_TABLE_ROWS = 2_000
MAX_CATEGORY_BINS = 64  # The less frequent levels have one more bin in common.
MAX_INTERACTION_PAIRS = 120  # Per fold. Each pair becomes a table of the model.

# The model is the mean of one booster per fold. A larger table boosts fewer folds, to save time.
MEDIUM_TABLE_ROWS = 10_000
MEDIUM_TABLE_FOLD_COUNT = 3
LARGE_TABLE_ROWS = 25_000
LARGE_TABLE_FOLD_COUNT = 2

# Each tree is grown on a random subsample of the rows and the columns.
ROW_SUBSAMPLE_FRACTION = 0.8
COLUMN_SUBSAMPLE_FRACTION = 0.6
MIN_SUBSAMPLE_COLUMNS = 3
MAX_SUBSAMPLE_COLUMNS = 24  # In a wide table, the limit is one column in WIDE_TABLE_COLUMN_DIVISOR instead.
WIDE_TABLE_COLUMN_DIVISOR = 8

# The number of rounds is limited by a budget of (row, column) cells that the trees of all folds may visit.
MIN_CELL_BUDGET = 1.2e9
CELL_BUDGET_PER_ROW = 4e4  # Gives a large table more than the minimum.
ROW_OVERHEAD_CELLS = 4  # The work per row that does not depend on the number of columns.
MIN_BOOSTING_ROUNDS = 20
MAX_BOOSTING_ROUNDS = 2_000
MAX_CELLS_PER_KERNEL_CALL = 50_000_000  # About 0.2 s. A running kernel cannot be cancelled.

# The initial learning rate grows with a power of the number of rows, from LEARNING_RATE_REFERENCE_ROWS on.
MIN_INITIAL_LEARNING_RATE = 0.025
MAX_INITIAL_LEARNING_RATE = 0.15
LEARNING_RATE_REFERENCE_ROWS = 1_000
LEARNING_RATE_EXPONENT = 0.6


def fit_boosted_models(training_set: TrainingSet) -> list[AdditiveModel]:
    """Return the mean of the boosters of several folds, followed by the booster of each validation fold.

    The booster of a fold is trained on the other rows of `training_set`, and uses its fold for early stopping.
    """
    is_logistic = training_set.is_classification
    intercept = training_set.compute_intercept()
    outputs = training_set.require_outputs()
    output_scale = 1.0
    if not is_logistic:
        output_scale = float(np.abs(outputs - intercept).max()) or 1.0
        outputs = (outputs - intercept) / output_scale

    bin_mappers = tuple(_fit_bin_mapper(training_set, column_index) for column_index in training_set.column_indices)
    bins = bin_columns(bin_mappers, training_set.sample.values)
    booster_count = _choose_booster_count(training_set)

    def boost_fold(fold: int) -> BoostedTrees:
        return _fit_trees(training_set, bin_mappers, bins, outputs, booster_count, fold)

    trees_by_fold = list(map_in_parallel(boost_fold, range(booster_count)))
    bin_count = count_bins(bin_mappers)
    bin_weights = np.array([np.bincount(column_bins, training_set.sample_weights, bin_count) for column_bins in bins])
    bin_fractions = bin_weights / len(training_set)

    def build_model(trees: BoostedTrees, scale: float) -> AdditiveModel:
        return aggregate_trees(trees, bin_mappers, bin_fractions, intercept, scale, is_logistic)

    mean_model = build_model(BoostedTrees.concatenate(trees_by_fold), output_scale / booster_count)
    fold_models = [build_model(trees, output_scale) for trees in trees_by_fold[: training_set.validation_fold_count]]
    return [mean_model, *fold_models]


def _fit_bin_mapper(training_set: TrainingSet, column_index: int) -> BinMapper:
    """Return the bins of a column: the most frequent levels, or intervals with about equal numbers of rows."""
    column = training_set.sample.columns[column_index]
    values = training_set.sample.values[:, column_index]
    if column.column_type == "vector":  # Trees see only whether it is missing.
        return BinMapper(column_index, None, np.empty(0))
    if column.is_categorical:
        # Unlike a coefficient (see `select_frequent_categories`), a bin is also given to a text that occurs once.
        return BinMapper(column_index, len(column.levels), find_frequent_codes(values, MAX_CATEGORY_BINS).astype(float))
    max_bin_count = REDUCED_NUMERIC_BINS if len(training_set) < SMALL_TABLE_ROWS else MAX_NUMERIC_BINS
    distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    edge_indices = np.arange(len(distinct_values) - 1)  # Edge i is halfway between the distinct values i and i + 1.
    if len(distinct_values) > max_bin_count:
        # Counts are capped at the size of one bin, so that a frequent value does not use up several quantiles.
        cumulative_counts = np.cumsum(np.minimum(counts, counts.sum() / max_bin_count))
        quantile_counts = np.linspace(0, cumulative_counts[-1], max_bin_count)[1:-1]
        edge_indices = np.intersect1d(edge_indices, np.searchsorted(cumulative_counts, quantile_counts))
    return BinMapper(column_index, None, distinct_values[edge_indices] / 2 + distinct_values[edge_indices + 1] / 2)


def _choose_booster_count(training_set: TrainingSet) -> int:
    """Return the number of folds to boost, which include all validation folds."""
    if len(training_set) >= LARGE_TABLE_ROWS:
        booster_count = LARGE_TABLE_FOLD_COUNT
    elif len(training_set) >= MEDIUM_TABLE_ROWS:
        booster_count = MEDIUM_TABLE_FOLD_COUNT
    else:
        booster_count = DEFAULT_FOLD_COUNT
    return max(training_set.validation_fold_count, min(training_set.fold_count, booster_count))


def _choose_column_sample_size(column_count: int) -> int:
    sample_size = max(math.ceil(COLUMN_SUBSAMPLE_FRACTION * column_count), MIN_SUBSAMPLE_COLUMNS)
    max_sample_size = max(MAX_SUBSAMPLE_COLUMNS, column_count // WIDE_TABLE_COLUMN_DIVISOR)
    return min(sample_size, max_sample_size, column_count)


def _choose_max_rounds(row_count: int, cells_per_round: int) -> int:
    cell_budget = max(MIN_CELL_BUDGET, CELL_BUDGET_PER_ROW * row_count)
    return int(np.clip(cell_budget / cells_per_round, MIN_BOOSTING_ROUNDS, MAX_BOOSTING_ROUNDS))


def _choose_learning_rate(row_count: int) -> float:
    learning_rate = MIN_INITIAL_LEARNING_RATE * (row_count / LEARNING_RATE_REFERENCE_ROWS) ** LEARNING_RATE_EXPONENT
    return float(np.clip(learning_rate, MIN_INITIAL_LEARNING_RATE, MAX_INITIAL_LEARNING_RATE))


def _fit_trees(
    training_set: TrainingSet,
    bin_mappers: tuple[BinMapper, ...],
    bins: NDArray[np.uint8],
    outputs: FloatArray,
    booster_count: int,
    fold: int,
) -> BoostedTrees:
    """Boost the (rows, outputs) `outputs` on the (mappers, rows) `bins`, and stop early on the rows of `fold`.

    This is the wrapper of the kernel `boost_trees`. The cell budget is divided among `booster_count` boosters.
    """
    row_count, output_count = outputs.shape
    column_count = len(bin_mappers)
    bin_count = count_bins(bin_mappers)

    # The kernel expects the training rows first, in random order, and then the validation rows.
    is_validation_row = training_set.get_fold_mask(fold)
    seed = [training_set.seed, fold]
    training_rows = np.random.default_rng(seed).permutation(np.flatnonzero(~is_validation_row))
    row_order = np.append(training_rows, np.flatnonzero(is_validation_row))
    bins_by_column = bins.take(row_order, axis=1)
    ordered_outputs = np.ascontiguousarray(outputs[row_order].T, np.float32)
    sample_weights = training_set.sample_weights[row_order].astype(np.float32)

    row_sample_size = math.ceil(ROW_SUBSAMPLE_FRACTION * len(training_rows))
    column_sample_size = _choose_column_sample_size(column_count)
    cells_per_round = booster_count * row_sample_size * (column_sample_size + ROW_OVERHEAD_CELLS) * output_count
    max_rounds = _choose_max_rounds(row_count, cells_per_round)

    is_ordered = [
        mapper.level_count is None and training_set.integer_codes[mapper.column_index] is None for mapper in bin_mappers
    ]
    # The kernel's classification scores are odds. In a binary problem, the first class has implicit odds of 1.
    initial_scores = np.exp(training_set.compute_intercept()) if training_set.is_classification else np.zeros(1)
    initial_odds_sum = initial_scores.sum() + (1 if output_count == 1 else 0)
    scores = np.repeat(initial_scores, row_count).astype(np.float32)
    splits = np.zeros((max_rounds * output_count, SPLITS_PER_TREE, SPLIT_SIZE), np.int64)
    leaf_values = np.zeros((max_rounds * output_count, 2, 2))
    check_buffer_sizes(
        bins_by_column=(bins_by_column, column_count * row_count),
        outputs=(ordered_outputs, output_count * row_count),
        sample_weights=(sample_weights, row_count),
        scores=(scores, output_count * row_count),
    )
    best_round_count = np.zeros(1, np.int64)
    boost_rounds = partial(
        run_kernel,
        "ibl_cli.methods.auto.gradient_boosting_kernels",
        "boost_trees",
        bins_by_row=np.ascontiguousarray(bins_by_column.T),
        bins_by_column=bins_by_column,
        row_count=row_count,
        column_count=column_count,
        training_row_count=len(training_rows),
        missing_bins=np.array([mapper.missing_bin for mapper in bin_mappers], np.int64),
        is_ordered=np.array(is_ordered, np.int64),
        outputs=ordered_outputs,
        sample_weights=sample_weights,
        output_count=output_count,
        is_logistic=int(training_set.is_classification),
        scores=scores,
        odds_sums=np.full(row_count, initial_odds_sum, np.float32),
        best_loss=np.full(1, np.inf),
        best_round_count=best_round_count,
        pair_count=np.zeros(1, np.int64),
        initial_learning_rate=_choose_learning_rate(row_count),
        row_sample_size=row_sample_size,
        column_sample_size=column_sample_size,
        max_pair_count=MAX_INTERACTION_PAIRS,
        splits=splits,
        leaf_values=leaf_values,
        random_state=np.random.default_rng(seed).integers(2**62, size=1),
        column_order=np.arange(column_count, dtype=np.int64),
        is_pair_used=np.eye(column_count, dtype=np.uint8),
        derivatives=np.empty(2 * len(training_rows), np.float32),
        cyclic_rows=np.tile(np.arange(len(training_rows), dtype=np.int64), 2),
        child_rows=np.empty(row_sample_size + 1, np.int64),
        histograms=np.empty((2, column_sample_size, bin_count, 2), np.float32),
        bin_count=bin_count,
        left_sums=np.empty(2),
    )
    for rounds in split_range(max_rounds, MAX_CELLS_PER_KERNEL_CALL * booster_count // cells_per_round):
        has_stopped_early = boost_rounds(start_round=rounds.start, stop_round=rounds.stop)
        if has_stopped_early:
            break
    round_count = int(best_round_count[0])
    tree_count = round_count * output_count
    return BoostedTrees(np.tile(np.arange(output_count), round_count), splits[:tree_count], leaf_values[:tree_count])
