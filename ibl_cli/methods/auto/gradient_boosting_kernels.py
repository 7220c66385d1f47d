"""Histogram-based gradient boosting of depth-2 trees. `gradient_boosting` calls the kernel.

Leaf values are Newton steps, as in XGBoost (Chen and Guestrin, 2016). A node whose rows have the gradient sum G and
the hessian sum H gets the value G / (H + L2_REGULARIZATION), and has the score G**2 / (H + L2_REGULARIZATION).
"Gradient" means that of the log-likelihood, so it is the weighted residual. `BoostedTrees` describes the output.

A gradient and its hessian are always adjacent in memory, so that one SIMD addition accumulates both.
"""

import math
from typing import Any

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer, Int64Pointer, Uint8Pointer
from ibl_cli.jit.simd import add, force_inline, load_vector, store_vector
from ibl_cli.methods.auto.tree_aggregation import (
    SPLIT_COLUMN,
    SPLIT_EXTRA_BIN,
    SPLIT_HIGH_BIN,
    SPLIT_LOW_BIN,
    SPLIT_SIZE,
    SPLITS_PER_TREE,
)

TREE_SIZE = SPLITS_PER_TREE * SPLIT_SIZE  # Elements of `splits` per tree.
LEAVES_PER_TREE = 4
MAX_BIN = 255  # Bins are uint8.

L2_REGULARIZATION = 1.0  # Added to a node's hessian sum.
MIN_CHILD_HESSIAN = 0.1  # A split is rejected if either child has less.
MIN_MISSING_HESSIAN = 1e-4  # With no more than this in the missing bin, missing values always go right.

# A search tries only every n-th threshold of an ordered column, from a random start, which smooths the sum of the
# trees. n is 1, plus 1 for every BINS_PER_STRIDE bins, and at most MAX_BIN_STRIDE.
BINS_PER_STRIDE = 8
MAX_BIN_STRIDE = 12
GAIN_JITTER = 0.5  # In each search, a column's gains are reduced by a random fraction of up to this.
JITTER_RESOLUTION = 1024  # The number of distinct fractions.

# The learning rate grows by its initial value every LEARNING_RATE_RAMP_ROUNDS, since a strong signal needs many rounds.
LEARNING_RATE_RAMP_ROUNDS = 200
MAX_LEARNING_RATE = 0.5

VALIDATION_INTERVAL = 4  # Rounds between evaluations of the validation loss.
# Boosting stops after EARLY_STOPPING_FACTOR * (the best number of rounds so far) + EARLY_STOPPING_ROUNDS rounds.
EARLY_STOPPING_FACTOR = 1.3
EARLY_STOPPING_ROUNDS = 40

# The linear congruential generator of Knuth's MMIX.
LCG_MULTIPLIER = 6364136223846793005
LCG_INCREMENT = 1442695040888963407

ANY_COLUMN = -1  # A `pair_offset` that does not restrict the search.


@force_inline
def _draw_integer(random_state: Int64Pointer, upper_bound: int) -> int:
    """Advance `random_state`, and return a random integer in [0, upper_bound) from its 31 highest bits."""
    random_state[0] = random_state[0] * LCG_MULTIPLIER + LCG_INCREMENT
    return ((random_state[0] >> 33 & 0x7FFFFFFF) * upper_bound) >> 31


@force_inline
def _compute_split_gain(
    left_gradient: float, left_hessian: float, total_gradient: float, total_hessian: float
) -> float:
    """Return the second-order gain of a split, or 0 if a child is below MIN_CHILD_HESSIAN."""
    if left_hessian < MIN_CHILD_HESSIAN or total_hessian - left_hessian < MIN_CHILD_HESSIAN:
        return 0.0
    left_score = left_gradient * left_gradient / (left_hessian + L2_REGULARIZATION)
    right_score = (total_gradient - left_gradient) ** 2 / (total_hessian - left_hessian + L2_REGULARIZATION)
    return left_score + right_score - total_gradient * total_gradient / (total_hessian + L2_REGULARIZATION)


@force_inline
def _compute_leaf_value(gradient: float, hessian: float, learning_rate: float) -> float:
    """Return the Newton step times `learning_rate`. A `hessian` that is a difference can be negative by rounding."""
    return learning_rate * gradient / (max(hessian, 0.0) + L2_REGULARIZATION)


@force_inline
def _find_best_split(
    histograms: Float32Pointer,
    node_offset: int,
    bin_count: int,
    column_order: Int64Pointer,
    column_sample_size: int,
    missing_bins: Int64Pointer,
    is_ordered: Int64Pointer,
    total_gradient: float,
    total_hessian: float,
    is_pair_used: Uint8Pointer,
    pair_offset: int,
    random_state: Int64Pointer,
    splits: Int64Pointer,
    split_offset: int,
    left_sums: Float64Pointer,
) -> None:
    """Find the best split of the node whose histograms start at `node_offset`.

    Write it to `splits` at `split_offset`, and the gradient and hessian sums of its left child to `left_sums`. An
    ordered column is split at a threshold, with missing values on the better side; any other column by one bin against
    the rest. If no split has a positive gain, all rows go left, and the split's column is not written.

    Unless `pair_offset` is ANY_COLUMN, only the columns marked in `is_pair_used` from that offset on are searched.
    """
    best_gain = 0.0
    splits[split_offset + SPLIT_LOW_BIN] = 0
    splits[split_offset + SPLIT_HIGH_BIN] = MAX_BIN
    splits[split_offset + SPLIT_EXTRA_BIN] = 0
    left_sums[0] = total_gradient
    left_sums[1] = total_hessian
    for sample_index in range(column_sample_size):
        column = column_order[sample_index]
        if pair_offset >= 0 and not is_pair_used[pair_offset + column]:
            continue
        histogram_offset = node_offset + 2 * sample_index * bin_count
        missing_bin = missing_bins[column]
        missing_gradient = histograms[histogram_offset + 2 * missing_bin]
        missing_hessian = histograms[histogram_offset + 2 * missing_bin + 1]
        gain_factor = 1 - GAIN_JITTER * _draw_integer(random_state, JITTER_RESOLUTION) / JITTER_RESOLUTION
        bin_stride = min(MAX_BIN_STRIDE, 1 + missing_bin // BINS_PER_STRIDE) if is_ordered[column] else 1
        next_candidate_bin = _draw_integer(random_state, bin_stride)
        gradient = 0.0
        hessian = 0.0
        # In an unordered column, the missing bin is a candidate like any other.
        for high_bin in range(missing_bin + 1 - is_ordered[column]):
            # The factor, 1 or 0, makes these cumulative sums in an ordered column only.
            gradient = gradient * is_ordered[column] + histograms[histogram_offset + 2 * high_bin]
            hessian = hessian * is_ordered[column] + histograms[histogram_offset + 2 * high_bin + 1]
            # The highest threshold, which separates missing from present values, is always tried.
            if high_bin == next_candidate_bin or high_bin == missing_bin - 1:
                next_candidate_bin += bin_stride
                direction_count = 2 if is_ordered[column] and missing_hessian > MIN_MISSING_HESSIAN else 1
                for missing_goes_left in range(direction_count):
                    left_gradient = gradient + missing_goes_left * missing_gradient
                    left_hessian = hessian + missing_goes_left * missing_hessian
                    gain = gain_factor * _compute_split_gain(left_gradient, left_hessian, total_gradient, total_hessian)
                    if gain > best_gain:
                        best_gain = gain
                        left_sums[0] = left_gradient
                        left_sums[1] = left_hessian
                        low_bin = 0 if is_ordered[column] else high_bin
                        splits[split_offset + SPLIT_COLUMN] = column
                        splits[split_offset + SPLIT_LOW_BIN] = low_bin
                        extra_bin = missing_bin if missing_goes_left else high_bin
                        splits[split_offset + SPLIT_HIGH_BIN] = high_bin
                        splits[split_offset + SPLIT_EXTRA_BIN] = extra_bin


@force_inline
def _accumulate_histograms(
    histograms: Float32Pointer,
    node_offset: int,
    bin_count: int,
    bins_by_row: Uint8Pointer,
    column_count: int,
    column_order: Int64Pointer,
    column_sample_size: int,
    derivatives: Float32Pointer,
    rows: Int64Pointer,
    start: int,
    stop: int,
) -> None:
    """Add the `derivatives` of `rows[start:stop]` to the sampled columns' histograms, which start at `node_offset`."""
    for position in range(start, stop):
        row = rows[position]
        row_derivatives = load_vector(derivatives, 2 * row, 2)
        for sample_index in range(column_sample_size):
            bin_index = bins_by_row[row * column_count + column_order[sample_index]]
            bin_offset = node_offset + 2 * (sample_index * bin_count + bin_index)
            store_vector(histograms, bin_offset, add(load_vector(histograms, bin_offset, 2), row_derivatives))


@force_inline
def _is_left(bin_index: int, left_bins: tuple[Any, Any, Any]) -> bool:
    """Return whether `bin_index` goes left at a split with the given low, high and extra bin, without branching."""
    low_bin, high_bin, extra_bin = left_bins
    return ((bin_index >= low_bin) & (bin_index <= high_bin)) | (bin_index == extra_bin)


@force_inline
def _load_left_bins(splits: Int64Pointer, split_offset: int) -> tuple[np.uint8, np.uint8, np.uint8]:
    """Return the low, high and extra bin of a split, in the type of the binned data."""
    low_bin = np.uint8(splits[split_offset + SPLIT_LOW_BIN])
    high_bin = np.uint8(splits[split_offset + SPLIT_HIGH_BIN])
    extra_bin = np.uint8(splits[split_offset + SPLIT_EXTRA_BIN])
    return low_bin, high_bin, extra_bin


@force_inline
def _update_scores(
    bins_by_column: Uint8Pointer,
    row_count: int,
    splits: Int64Pointer,
    tree_index: int,
    leaf_values: Float64Pointer,
    scores: Float32Pointer,
    output_offset: int,
    odds_sums: Float32Pointer,
    is_logistic: int,
) -> None:
    """Add a tree to the `scores` of all rows for the output that starts at `output_offset`, and update `odds_sums`.

    Logistic scores are stored as odds rather than logits, so that a tree needs one exponential per leaf, not per row.
    """
    root_split = TREE_SIZE * tree_index
    left_split = root_split + SPLIT_SIZE
    right_split = root_split + 2 * SPLIT_SIZE
    root_column_offset = splits[root_split + SPLIT_COLUMN] * row_count
    left_column_offset = splits[left_split + SPLIT_COLUMN] * row_count
    right_column_offset = splits[right_split + SPLIT_COLUMN] * row_count
    root_bins = _load_left_bins(splits, root_split)
    left_bins = _load_left_bins(splits, left_split)
    right_bins = _load_left_bins(splits, right_split)
    leaf_0 = leaf_values[LEAVES_PER_TREE * tree_index]
    leaf_1 = leaf_values[LEAVES_PER_TREE * tree_index + 1]
    leaf_2 = leaf_values[LEAVES_PER_TREE * tree_index + 2]
    leaf_3 = leaf_values[LEAVES_PER_TREE * tree_index + 3]
    if is_logistic:
        leaf_0 = math.exp(leaf_0)
        leaf_1 = math.exp(leaf_1)
        leaf_2 = math.exp(leaf_2)
        leaf_3 = math.exp(leaf_3)
    updates = (np.float32(leaf_0), np.float32(leaf_1), np.float32(leaf_2), np.float32(leaf_3))
    for row in range(row_count):
        left_update = updates[0] if _is_left(bins_by_column[left_column_offset + row], left_bins) else updates[1]
        right_update = updates[2] if _is_left(bins_by_column[right_column_offset + row], right_bins) else updates[3]
        update = left_update if _is_left(bins_by_column[root_column_offset + row], root_bins) else right_update
        old_score = scores[output_offset + row]
        new_score = old_score * update if is_logistic else old_score + update
        new_odds_sum = odds_sums[row] + (new_score - old_score)
        scores[output_offset + row] = new_score
        odds_sums[row] = new_odds_sum


@force_inline
def _compute_validation_loss(
    outputs: Float32Pointer,
    sample_weights: Float32Pointer,
    scores: Float32Pointer,
    odds_sums: Float32Pointer,
    row_count: int,
    training_row_count: int,
    output_count: int,
    is_logistic: int,
) -> float:
    """Return the weighted log loss or squared error of the rows from `training_row_count` on."""
    loss = 0.0
    for row in range(training_row_count, row_count):
        if is_logistic:
            # The first class of a binary problem has no output, and odds of 1.
            true_class_odds = 1.0 - outputs[row] if output_count == 1 else 0.0
            for output in range(output_count):
                true_class_odds += outputs[output * row_count + row] * scores[output * row_count + row]
            loss -= sample_weights[row] * math.log(true_class_odds / odds_sums[row])
        else:
            loss += sample_weights[row] * (outputs[row] - scores[row]) ** 2
    return loss


def boost_trees(
    bins_by_row: Uint8Pointer,
    bins_by_column: Uint8Pointer,
    row_count: int,
    column_count: int,
    training_row_count: int,
    missing_bins: Int64Pointer,
    is_ordered: Int64Pointer,
    outputs: Float32Pointer,
    sample_weights: Float32Pointer,
    output_count: int,
    is_logistic: int,
    scores: Float32Pointer,
    odds_sums: Float32Pointer,
    start_round: int,
    stop_round: int,
    best_loss: Float64Pointer,
    best_round_count: Int64Pointer,
    pair_count: Int64Pointer,
    initial_learning_rate: float,
    row_sample_size: int,
    column_sample_size: int,
    max_pair_count: int,
    splits: Int64Pointer,
    leaf_values: Float64Pointer,
    random_state: Int64Pointer,
    column_order: Int64Pointer,
    is_pair_used: Uint8Pointer,
    derivatives: Float32Pointer,
    cyclic_rows: Int64Pointer,
    child_rows: Int64Pointer,
    histograms: Float32Pointer,
    bin_count: int,
    left_sums: Float64Pointer,
) -> int:
    """Grow one tree per output in each round from `start_round` to `stop_round`. Return 1 if boosting stops early.

    The first `training_row_count` rows, which must be in random order, are for training, and the others for
    validation. Each tree uses `row_sample_size` training rows and `column_sample_size` columns. Once `max_pair_count`
    pairs of columns occur in the trees, no further pair is introduced.

    Parameters
    ----------
    bins_by_row, bins_by_column : (row_count, column_count) and its transpose
        The binned data. All bins are below `bin_count`.
    missing_bins, is_ordered : (column_count,)
        Each column's last bin, and 1 if its other bins are ordered, else 0.
    outputs : (output_count, row_count)
        The centered target, or the class indicators.
    sample_weights : (row_count,)
    scores : (output_count, row_count)
        The initial predictions, as odds if `is_logistic`. Updated in place.
    odds_sums : (row_count,)
        Each row's sum of odds over all classes. Updated in place, and used only if `is_logistic`.
    best_loss, best_round_count, pair_count : (1,)
        The lowest validation loss, the number of rounds that gave it, and the number of pairs in use. They are
        initially infinity, 0 and 0, and are updated in place, so that the next call can continue.
    splits, leaf_values : (stop_round * output_count, TREE_SIZE) and (stop_round * output_count, LEAVES_PER_TREE)
        The output, initially 0.
    random_state : (1,)
    column_order : (column_count,)
        A permutation, whose first `column_sample_size` entries are the current sample.
    is_pair_used : (column_count, column_count)
        Initially the identity matrix.
    cyclic_rows : (2 * training_row_count,)
        The training row indices twice, so that a slice from any random start is a row sample.
    derivatives : (training_row_count, 2)
        Scratch space for each row's gradient and hessian.
    child_rows : (row_sample_size + 1,)
        Scratch space for the rows of one child of the root.
    histograms : (2, column_sample_size, bin_count, 2)
        Scratch space for the gradient and hessian sums of two nodes.
    left_sums : (2,)
        Scratch space for `_find_best_split`.
    """
    node_size = 2 * column_sample_size * bin_count  # Elements of `histograms` per node.
    for round_index in range(start_round, stop_round):
        if round_index % VALIDATION_INTERVAL == 0:
            loss = _compute_validation_loss(
                outputs, sample_weights, scores, odds_sums, row_count, training_row_count, output_count, is_logistic
            )
            if loss < best_loss[0]:
                best_loss[0] = loss
                best_round_count[0] = round_index
            if round_index > EARLY_STOPPING_FACTOR * best_round_count[0] + EARLY_STOPPING_ROUNDS:
                return 1
        learning_rate = min(initial_learning_rate * (1 + round_index / LEARNING_RATE_RAMP_ROUNDS), MAX_LEARNING_RATE)
        for output in range(output_count):
            tree_index = round_index * output_count + output
            output_offset = output * row_count

            # Sample the rows, and the columns by a partial Fisher-Yates shuffle.
            sample_start = _draw_integer(random_state, training_row_count)
            for i in range(column_sample_size):
                j = i + _draw_integer(random_state, column_count - i)
                column_order[i], column_order[j] = column_order[j], column_order[i]
            for i in range(2 * node_size):
                histograms[i] = 0

            # Compute the gradient and the hessian of each training row.
            for row in range(training_row_count):
                if is_logistic:
                    prediction = min(scores[output_offset + row] / odds_sums[row], np.float32(1))
                else:
                    prediction = scores[output_offset + row]
                derivatives[2 * row] = (outputs[output_offset + row] - prediction) * sample_weights[row]
                if is_logistic:
                    row_hessian = prediction * (np.float32(1) - prediction) * sample_weights[row]
                else:
                    row_hessian = sample_weights[row]
                derivatives[2 * row + 1] = row_hessian

            # Split the root.
            _accumulate_histograms(
                histograms,
                0,
                bin_count,
                bins_by_row,
                column_count,
                column_order,
                column_sample_size,
                derivatives,
                cyclic_rows,
                sample_start,
                sample_start + row_sample_size,
            )
            root_gradient = 0.0
            root_hessian = 0.0
            for bin_index in range(bin_count):
                root_gradient = root_gradient + histograms[2 * bin_index]
                root_hessian = root_hessian + histograms[2 * bin_index + 1]
            root_split = TREE_SIZE * tree_index
            _find_best_split(
                histograms,
                0,
                bin_count,
                column_order,
                column_sample_size,
                missing_bins,
                is_ordered,
                root_gradient,
                root_hessian,
                is_pair_used,
                ANY_COLUMN,
                random_state,
                splits,
                root_split,
                left_sums,
            )
            root_column = splits[root_split + SPLIT_COLUMN]
            left_gradient = left_sums[0]
            left_hessian = left_sums[1]

            # Histogram subtraction: accumulate only the child with the smaller hessian sum, at offset `node_size`.
            # Subtracting it from the root leaves the other child at offset 0.
            is_left_smaller = left_hessian < root_hessian / 2
            child_row_count = 0
            root_bins = (
                splits[root_split + SPLIT_LOW_BIN],
                splits[root_split + SPLIT_HIGH_BIN],
                splits[root_split + SPLIT_EXTRA_BIN],
            )
            for position in range(sample_start, sample_start + row_sample_size):
                row = cyclic_rows[position]
                child_rows[child_row_count] = row  # Overwritten unless the count advances, which avoids a branch.
                child_row_count += _is_left(bins_by_column[root_column * row_count + row], root_bins) == is_left_smaller
            _accumulate_histograms(
                histograms,
                node_size,
                bin_count,
                bins_by_row,
                column_count,
                column_order,
                column_sample_size,
                derivatives,
                child_rows,
                0,
                child_row_count,
            )
            for i in range(node_size):
                histograms[i] -= histograms[node_size + i]

            # Split the left child (side 0) and the right child (side 1), and compute their leaf values.
            for side in range(2):
                if side:
                    child_gradient = root_gradient - left_gradient
                    child_hessian = root_hessian - left_hessian
                else:
                    child_gradient = left_gradient
                    child_hessian = left_hessian
                is_smaller_child = is_left_smaller != side
                node_offset = node_size if is_smaller_child else 0
                child_split = root_split + SPLIT_SIZE + SPLIT_SIZE * side
                pair_offset = root_column * column_count if pair_count[0] >= max_pair_count else ANY_COLUMN
                splits[child_split + SPLIT_COLUMN] = root_column  # So that a child without a split adds no pair.
                _find_best_split(
                    histograms,
                    node_offset,
                    bin_count,
                    column_order,
                    column_sample_size,
                    missing_bins,
                    is_ordered,
                    child_gradient,
                    child_hessian,
                    is_pair_used,
                    pair_offset,
                    random_state,
                    splits,
                    child_split,
                    left_sums,
                )
                child_column = splits[child_split + SPLIT_COLUMN]
                pair_count[0] += 1 - is_pair_used[root_column * column_count + child_column]
                is_pair_used[root_column * column_count + child_column] = 1
                is_pair_used[child_column * column_count + root_column] = 1
                leaf_offset = LEAVES_PER_TREE * tree_index + 2 * side
                leaf_values[leaf_offset] = _compute_leaf_value(left_sums[0], left_sums[1], learning_rate)
                leaf_values[leaf_offset + 1] = _compute_leaf_value(
                    child_gradient - left_sums[0], child_hessian - left_sums[1], learning_rate
                )
            _update_scores(
                bins_by_column,
                row_count,
                splits,
                tree_index,
                leaf_values,
                scores,
                output_offset,
                odds_sums,
                is_logistic,
            )
    return 0
