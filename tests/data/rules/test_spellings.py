"""Spellings that differ only in case or form are one category, unless the data distinguish them."""

import numpy as np
import pyarrow as pa
import pytest

import ibl_cli
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.categories import match_levels

GENOTYPES = ("AA", "Aa", "aa")


@pytest.fixture
def genotype_table(linear_table):
    """`linear_table` with a column `gene` of GENOTYPES, each of which adds 10 more to the target."""
    codes = np.arange(len(linear_table)) % 3
    return linear_table.assign(gene=np.array(GENOTYPES)[codes], y=linear_table.y + 10 * codes)


def get_levels(cases, name="gene"):
    return next(column.levels for column in (*cases.columns, cases.target) if column.name == name)


@pytest.mark.parametrize("target", ["y", "gene", None])
def test_spellings_with_an_effect_are_distinct(genotype_table, read_frame_cases, target):
    assert get_levels(read_frame_cases(genotype_table, target)) == GENOTYPES


@pytest.mark.parametrize("target", ["y", "gene", None])
def test_spellings_without_an_effect_are_merged(genotype_table, linear_table, read_frame_cases, target):
    assert get_levels(read_frame_cases(genotype_table.assign(y=linear_table.y), target)) == ("AA",)


def test_spellings_that_predict_a_class_are_distinct(genotype_table, read_frame_cases):
    table = genotype_table.assign(y=np.where(genotype_table.gene == "aa", "white", "purple"))
    assert get_levels(read_frame_cases(table)) == GENOTYPES


def test_effect_is_found_beside_a_stronger_feature(genotype_table, read_frame_cases):
    table = genotype_table.assign(y=genotype_table.y + 50 * genotype_table.b)
    assert get_levels(read_frame_cases(table)) == GENOTYPES


def test_each_category_is_decided_separately(genotype_table, read_frame_cases):
    genotype_table.loc[90:, "gene"] = ["Other", "other"] * 15
    assert get_levels(read_frame_cases(genotype_table)) == (*GENOTYPES, "Other")


@pytest.mark.parametrize("target", ["y", "city"])
def test_spellings_that_follow_their_source_are_merged(linear_table, read_frame_cases, target):
    sites = np.repeat(["north", "south"], 60)
    table = linear_table.assign(site=sites, city=["Oslo", "Rome"] * 30 + ["oslo", "rome"] * 30)
    table["y"] += 20 * (sites == "south") * (target == "y")
    assert get_levels(read_frame_cases(table, target), "city") == ("Oslo", "Rome")


def test_query_matches_distinct_spellings_exactly(genotype_table, read_frame_cases):
    column = read_frame_cases(genotype_table).columns[-1]
    assert match_levels(pa.array(["aa", "AA", "aA"]), column, ReadOptions()).tolist() == [2, 0, 3]


@pytest.mark.filterwarnings("ignore::ibl_cli.DataWarning")
def test_condition_matches_distinct_spellings_exactly(genotype_table):
    model = ibl_cli.fit(genotype_table, "y", metric="gower", k=40)
    output = model.predict({"a": 0, "b": 0, "gene": "AA"}, where="gene = 'aa'")
    assert output.prediction.item() == pytest.approx(genotype_table.y[genotype_table.gene == "aa"].mean())
