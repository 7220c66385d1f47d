"""The train/test splits that the options of `crossval` specify."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.errors import DataError, format_count
from ibl_cli.evaluation.splitters import (
    assign_folds,
    find_time_cutoffs,
    get_duplicate_groups,
    group_rows_by_fold,
    sample_holdout_rows,
    select_latest_rows,
)
from ibl_cli.runtime.context import emit_info, emit_warning, format_option
from ibl_cli.runtime.memory import require_memory
from ibl_cli.settings.splitting import SplitOptions

DEFAULT_FOLD_COUNT = 5
BYTES_PER_TEST_ROW = 32  # An estimate of the memory that a row's index and results take in each repeat.


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """The splits whose test rows are pooled into one score.

    Attributes
    ----------
    test_folds
        The test rows of each split, or None for leave-one-out.
    repeat_numbers
        The repeat to which each split belongs, counted from 1.
    holdout_fraction
        The fraction of the rows that each split holds out, if the splits are holdouts.
    timestamps
        If set, the time of each case. A split is then trained only on the rows before its test rows.
    """

    test_folds: list[IntArray] | None
    repeat_numbers: list[int]
    holdout_fraction: float | None = None
    timestamps: FloatArray | None = None


def make_forward_chaining_plans(timestamps: FloatArray, options: SplitOptions) -> list[SplitPlan]:
    """Return plans that test later rows on earlier ones: one for each holdout fraction, or else one with folds.

    For k folds, the rows are divided by `timestamps` into k + 1 periods, of which the first is only used for training.
    """
    if np.ptp(timestamps) == 0:
        raise DataError(
            f"{format_option('forward', options.forward)} requires earlier and later rows, but the column is constant"
        )
    if options.holdout:
        return [
            SplitPlan([select_latest_rows(timestamps, fraction)], [1], fraction, timestamps)
            for fraction in options.holdout
        ]
    fold_count = options.folds or DEFAULT_FOLD_COUNT
    period_count = fold_count + 1
    unique_times = np.unique(timestamps)
    if options.folds and period_count > len(unique_times):
        raise DataError(
            f"{format_option('folds')} is {fold_count}, but {options.forward!r} has only "
            f"{format_count(len(unique_times), 'value')}, and the first is only used for training"
        )
    if len(unique_times) <= period_count:
        cutoffs = unique_times[1:]
    else:
        cutoffs = find_time_cutoffs(timestamps, np.arange(1, period_count) / period_count)
    if len(cutoffs) < fold_count:
        emit_warning(
            f"using {format_count(len(cutoffs), 'fold')}, since rows with equal {options.forward!r} stay in one fold"
        )
    periods = group_rows_by_fold(np.searchsorted(cutoffs, timestamps, "right"))
    return [SplitPlan(periods[1:], [1] * len(cutoffs), timestamps=timestamps)]


def make_split_plans(cases: Cases, options: SplitOptions, group_ids: IntArray | None, seed: int) -> list[SplitPlan]:
    """Return one plan for each holdout fraction in `options`, or else one for its folds or for leave-one-out.

    `group_ids` codes the group column or the fold column from 0. Without it, duplicate rows form the groups.
    """
    row_count = len(cases)
    has_user_groups = group_ids is not None
    if has_user_groups:
        unit = "group"
    elif cases.duplicate_group_ids is None:
        unit = "row"
    else:
        unit = "distinct row"
    if group_ids is None and not options.loo:
        group_ids = get_duplicate_groups(cases)
    unit_count = row_count if group_ids is None else int(group_ids.max()) + 1
    if unit_count < 2:
        raise DataError(f"cross-validation requires at least 2 {unit}s, got {format_count(unit_count, unit)}")

    if group_ids is not None and (options.fold_column or options.loo):
        return [SplitPlan(group_rows_by_fold(group_ids), [1] * unit_count)]
    if options.loo:
        return [SplitPlan(None, [1])]

    byte_count = BYTES_PER_TEST_ROW * row_count * options.repeats
    require_memory(byte_count, format_option("repeats", options.repeats), "give fewer")
    rng = np.random.default_rng(seed)
    repeat_numbers = list(range(1, options.repeats + 1))
    class_codes = cases.require_labeled().targets.astype(np.intp) if cases.classes else None
    if options.holdout:
        strata = None if has_user_groups else class_codes
        plans = []
        for fraction in options.holdout:
            holdouts = [sample_holdout_rows(row_count, fraction, strata, group_ids, rng) for _ in repeat_numbers]
            plans.append(SplitPlan(holdouts, repeat_numbers, fraction))
        return plans

    fold_count = _resolve_fold_count(options.folds, unit_count, unit)
    test_folds = []
    for _ in repeat_numbers:
        test_folds += group_rows_by_fold(assign_folds(row_count, fold_count, class_codes, group_ids, rng))
    return [SplitPlan(test_folds, np.repeat(repeat_numbers, fold_count).tolist())]


def _resolve_fold_count(requested_count: int | None, unit_count: int, unit: str) -> int:
    """Return the number of folds for `unit_count` indivisible rows or groups, which messages call `unit`."""
    if requested_count is None:
        if unit_count < DEFAULT_FOLD_COUNT:
            emit_info(f"using {unit_count} folds, one for each {unit}")
        return min(DEFAULT_FOLD_COUNT, unit_count)
    if requested_count > unit_count:
        raise DataError(
            f"{format_option('folds')} is {requested_count}, but there are only {format_count(unit_count, unit)}"
        )
    return requested_count
