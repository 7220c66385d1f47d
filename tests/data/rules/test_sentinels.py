"""A repeated, isolated number is missing unless another column predicts it, whatever its digits."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.rules.sentinels import find_sentinel_candidates, flag_sentinel_cells


@pytest.fixture
def tiered_table(linear_table):
    """`linear_table` with a column `tier`, which is "pro" in every fourth row."""
    return linear_table.assign(tier=np.resize(["pro", "basic", "plus", "free"], len(linear_table)))


@pytest.mark.parametrize("sentinels", [[-999], [9999], [-99.9], [-200], [-1], [255], [997, 998], [-99, -9999, 888]])
def test_unpredictable_extreme_is_missing(tiered_table, read_frame_cases, sentinels):
    tiered_table.loc[:11, "y"] = np.resize(sentinels, 12)
    cases = read_frame_cases(tiered_table)
    assert len(cases) == len(tiered_table) - 12
    assert cases.target.missing_tokens == tuple(map(str, sorted(sentinels)))


@pytest.mark.parametrize("value", [999, -50, 500])
@pytest.mark.parametrize("condition", ["tier == 'pro'", "b > 1", "tier == 'pro' and b > 0"])
def test_predictable_extreme_is_kept(tiered_table, read_frame_cases, condition, value):
    tiered_table.loc[tiered_table.eval(condition), "y"] = value
    assert len(read_frame_cases(tiered_table)) == len(tiered_table)


def test_extreme_that_a_weekday_predicts_is_kept(linear_table, read_frame_cases):
    linear_table["date"] = pd.date_range("2024-01-01", periods=len(linear_table))
    linear_table.loc[::7, "y"] = 999
    assert len(read_frame_cases(linear_table)) == len(linear_table)


def test_day_of_sentinels_in_hourly_rows_is_missing(linear_table, read_frame_cases):
    linear_table["date"] = pd.date_range("2024-01-01", periods=len(linear_table), freq="6h")
    linear_table.loc[40:43, "y"] = -200
    assert len(read_frame_cases(linear_table)) == len(linear_table) - 4


@pytest.mark.parametrize(("value", "is_kept"), [(400, True), (-200, False), (999, False)])
@pytest.mark.parametrize("times", [pd.date_range("2024-01-01", periods=120), range(1900, 2020)], ids=["date", "year"])
def test_new_level_at_the_last_times_is_kept(linear_table, read_frame_cases, times, value, is_kept):
    linear_table["year"] = times
    linear_table.loc[len(linear_table) - 3 :, "y"] = value
    assert (len(read_frame_cases(linear_table)) == len(linear_table)) == is_kept


def test_blank_category_is_no_evidence(tiered_table, read_frame_cases):
    tiered_table.loc[:11, ["tier", "y"]] = None, -200
    assert len(read_frame_cases(tiered_table)) == len(tiered_table) - 12


def test_extreme_that_a_pair_of_categories_predicts_is_kept(linear_table, read_frame_cases, rng):
    linear_table[["origin", "destination"]] = rng.choice(list("pqr"), (len(linear_table), 2))
    linear_table.loc[linear_table.origin == linear_table.destination, "y"] = 999
    assert len(read_frame_cases(linear_table)) == len(linear_table)


def test_extreme_that_a_sum_of_columns_predicts_is_kept(linear_table, read_frame_cases, rng):
    linear_table[list("cde")] = rng.normal(size=(len(linear_table), 3))
    linear_table.loc[linear_table.eval("a + b + c + d + e > 1.5"), "y"] = 999
    assert len(read_frame_cases(linear_table)) == len(linear_table)


@pytest.mark.parametrize(("step", "is_kept"), [(8, True), (1, False)])
def test_extreme_that_a_word_predicts_is_kept(linear_table, read_frame_cases, make_sentences, step, is_kept):
    linear_table["title"] = make_sentences(len(linear_table))
    linear_table.loc[::step, "title"] += " Pro"
    linear_table.loc[::8, "y"] = 999
    assert (len(read_frame_cases(linear_table)) == len(linear_table)) == is_kept


@pytest.mark.slow
@pytest.mark.parametrize(("tier", "expected_count"), [(None, 108), ("max", 120)])
def test_retained_rows_follow_the_same_rule(tiered_table, tier, expected_count):
    model = ibl_cli.fit(tiered_table[40:], "y", metric="gower", k=3)
    tiered_table.loc[:11, "y"] = -200
    if tier:
        tiered_table.loc[:11, "tier"] = tier
    assert len(model.retain(tiered_table[:40])) == expected_count


def test_retain_keeps_extremes_of_declared_target(tiered_table, tmp_path):
    ibl_cli.fit(tiered_table[40:], "y", metric="gower", k=3, type={"y": "numeric"}).save(tmp_path / "m.ibl")
    tiered_table.loc[:11, "y"] = -200
    assert len(ibl_cli.load(tmp_path / "m.ibl").retain(tiered_table[:40])) == len(tiered_table)


def test_retain_keeps_extremes_that_a_word_predicts(linear_table, make_sentences):
    linear_table["title"] = make_sentences(len(linear_table))
    model = ibl_cli.fit(linear_table[40:], "y", metric="gower", k=3, type={"title": "text"})
    linear_table.loc[:11, "title"] += " Pro"
    linear_table.loc[:11, "y"] = 999
    assert len(model.retain(linear_table[:40])) == len(linear_table)


@pytest.mark.parametrize(("step", "is_kept"), [(4, True), (12, False)])
def test_negative_nines_must_fill_their_category(tiered_table, read_frame_cases, step, is_kept):
    tiered_table.loc[::step, "y"] = -999
    assert (read_frame_cases(tiered_table).targets.min() == -999) == is_kept


@pytest.mark.parametrize("fraction", [0.45, 0.6])
def test_sentinel_in_half_of_the_rows_is_missing(tiered_table, read_frame_cases, rng, fraction):
    is_sentinel = rng.random(len(tiered_table)) < fraction
    tiered_table.loc[is_sentinel, "y"] = -999
    assert len(read_frame_cases(tiered_table)) == (~is_sentinel).sum()


def test_zero_is_never_a_sentinel(linear_table, read_frame_cases):
    linear_table["y"] += 500
    linear_table.loc[:30, "y"] = 0
    assert len(read_frame_cases(linear_table)) == len(linear_table)


def test_copies_of_one_extreme_are_not_a_sentinel(linear_table, read_frame_cases):
    linear_table.loc[0, "y"] = 80
    assert len(read_frame_cases(pd.concat([linear_table] * 3))) == 3 * len(linear_table)


def test_same_sentinel_in_a_feature_is_no_evidence(linear_table, read_frame_cases):
    linear_table.loc[:11, ["a", "y"]] = -200
    assert len(read_frame_cases(linear_table)) == len(linear_table) - 12


def test_period_of_sentinels_is_missing(linear_table, read_frame_cases):
    linear_table["date"] = pd.date_range("2024-01-01", periods=len(linear_table))
    linear_table.loc[40:69, "y"] = -200
    assert len(read_frame_cases(linear_table)) == len(linear_table) - 30


@pytest.mark.parametrize("values", [np.arange(99.0, 1000, 50), np.arange(-99.0, 100), np.arange(-1.0, 30)])
def test_extreme_near_other_values_is_no_candidate(values):
    assert find_sentinel_candidates(np.tile(values, 5)) == []


@pytest.mark.parametrize(("value", "is_candidate"), [(99, True), (-200, True), (-1, False), (100, False)])
def test_few_values_need_sign_or_nines_too(value, is_candidate):
    assert bool(find_sentinel_candidates(np.tile([1.0, 2, 3, 4, 5, value], 5))) == is_candidate


def test_features_follow_the_same_rule(tiered_table, read_frame_cases):
    tiered_table.loc[:11, "b"] = -200
    tiered_table.loc[tiered_table.tier == "pro", "y"] = 999
    cases = read_frame_cases(tiered_table, target=None)
    assert flag_sentinel_cells(cases).sum(axis=0).tolist() == [0, 12, 0, 0]
