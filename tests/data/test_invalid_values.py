"""One error lists the invalid values of all columns, and the notes under a table are not among them."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.io.sources import iter_query_blocks
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.queries import build_queries
from ibl_cli.errors import InvalidValueError

ROWS = "".join(f"{1980 + 3 * i},{i * 7 % 11}.5,{i}.25\n" for i in range(12))
TABLE = f"year,rain,y\n{ROWS}"
FIT_OPTIONS = "--target y --k 1 --metric gower -o m.ibl"


def test_error_lists_all_invalid_values(read_text_cases):
    with pytest.raises(InvalidValueError, match="'M' in 'y', 'rain', 'year'; 'T' in 'rain'"):
        read_text_cases(f"{TABLE}M,M,M\n2020,T,1\n", target="y")


def test_query_error_lists_all_invalid_values(read_text_cases, read_text_table):
    columns = read_text_cases(TABLE, target="y").columns
    with pytest.raises(InvalidValueError, match="'T' in 'rain'; 'M' in 'year'"):
        build_queries(read_text_table("year,rain\nM,1\n2020,T\n"), columns)


def test_suggested_tokens_fix_all_columns(ibl):
    Path("t.csv").write_text(f"{TABLE}M,M,1\n2020,T,1\n")
    options = ibl("fit t.csv", FIT_OPTIONS, exit_code=1).stderr.rpartition("give ")[2]
    ibl("fit t.csv", FIT_OPTIONS, shlex.split(options))


@pytest.mark.parametrize(
    "footer", ["____,,\nSource: office,,\nProvisional,,\n", "\nFigures are rounded\n", "Source: office, 2020\n"]
)
def test_footer_notes_are_not_cases(read_text_cases, footer):
    assert len(read_text_cases(TABLE + footer)) == 12


@pytest.mark.parametrize("content", [f"{TABLE}2030,,\n", "town,a,b\n" + "Oslo,1,2\nRome,3,4\n" * 6 + "Bern,,\n"])
def test_sparse_last_row_is_a_case(read_text_cases, content):
    assert len(read_text_cases(content)) == 13


@pytest.mark.parametrize("footer", ["Source: office,,,\n", "Source: office,2020,,\n", "Figures are rounded\n"])
def test_footer_notes_are_found_beside_empty_column(read_text_cases, footer):
    assert len(read_text_cases(TABLE.replace("\n", ",\n").replace("y,\n", "y,remark\n") + footer)) == 12


def test_complete_row_that_starts_like_a_note_is_a_case(read_text_cases):
    assert len(read_text_cases("subject,a,b,remark\nHi,1,2,late\n" + "Re,3,4,\nHi,2,2,\n" * 6 + "Note: x,5,6,\n")) == 14


def test_only_last_block_has_footer_notes(tmp_path):
    path = tmp_path / "queries.parquet"
    pd.DataFrame({"a": ["x", "y", "z", "Note: a"] * 2, "b": [1, 2, 3, None] * 2}).to_parquet(path)
    assert [block.footer_row_number for block in iter_query_blocks(path, ReadOptions(), 8)] == [None, 8]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ibl_cli.DataWarning")
def test_footer_notes_of_frame_are_passed_through():
    frame = pd.read_csv(io.StringIO(f"{TABLE}Source: office,,\n"))
    assert len(ibl_cli.fit(frame, "y", k=1, metric="gower").predict(frame)) == 13
    pd.testing.assert_frame_equal(ibl_cli.impute(frame), frame)


def test_invalid_value_in_unlabeled_row_is_ignored(read_text_cases):
    assert len(read_text_cases(f"year,rain,y\nsee below,1,\n{ROWS}", target="y")) == 12


def test_footer_notes_get_no_prediction(ibl):
    Path("t.csv").write_text(f"{TABLE}Source: office,,\n")
    ibl("fit t.csv", FIT_OPTIONS)
    assert np.isnan(ibl("predict m.ibl t.csv").get_numbers()).tolist() == [False] * 12 + [True]


@pytest.mark.slow
def test_impute_keeps_footer_notes(ibl):
    Path("t.csv").write_text(f"{TABLE}2020,,3\nSource: office,,\n")
    assert ibl("impute t.csv --fill-invalid").stdout.endswith("\nSource: office,,\n")
