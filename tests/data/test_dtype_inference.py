"""Text cells are cast to a number or boolean type only if no information is lost."""

import pyarrow as pa
import pytest

from ibl_cli.data.dtype_inference import QUANTITY_FORMATS, cast_to_inferred_dtype


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "", " -2", "NA"], [1, None, -2, None]),
        (["1", "2.5", "1e-05"], [1.0, 2.5, 0.00001]),
        (["1.0", "-2.5"], [1.0, -2.5]),
        (["0.30000000000000004", "1.2345678901234568e-05"], [0.30000000000000004, 1.2345678901234568e-05]),
        (["True", "false", ""], [True, False, None]),
        (["007", "12", ""], ["007", "12", None]),
        (["NA", "EU"], ["NA", "EU"]),
        (["0x1F"], ["0x1F"]),
        (["9" * 19, "1"], ["9" * 19, "1"]),
    ],
)
def test_cast_to_inferred_dtype(cells, expected):
    values = cast_to_inferred_dtype(pa.array(cells)).to_pylist()
    assert repr(values) == repr(expected)  # Unlike ==, repr distinguishes 1, 1.0 and True.


@pytest.mark.parametrize(
    "cells", [["1.10"], ["12E3"], ["12e3"], ["+44"], ["1", "1.0"], ["1."], ["-0"], ["1e+999"], ["0.1" + "0" * 17 + "1"]]
)
def test_cells_that_would_change_stay_text(cells):
    assert cast_to_inferred_dtype(pa.array(cells)).to_pylist() == cells


def test_quantities_are_cast_from_any_notation():
    values = cast_to_inferred_dtype(pa.array(["1.10", "12E3", "+44"]), cell_formats=QUANTITY_FORMATS)
    assert values.to_pylist() == [1.1, 12000, 44]
