"""A kernel's signature is read from its source, and arguments are checked against it."""

import numpy as np
import pytest

from ibl_cli.jit.signatures import bind_arguments, parse_signature

SIGNATURE = {"points": "FloatPointer", "count": "int", "order": "Int64Pointer", "boxes": "FloatPointer"}
ARGUMENTS = {"count": 2, "order": np.zeros(4, np.int64), "boxes": np.zeros(6), "points": np.zeros(8)}


def test_signature_ignores_comments_and_strings():
    source = b'''
"""
def scale(wrong: int) -> int:
"""
def scale(  # note: int
    values: FloatPointer,  # (rows, columns)
    # offset: int,
    factor: float,
) -> int: ...
'''
    assert list(parse_signature(source, "scale").items()) == [("values", "FloatPointer"), ("factor", "float")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"def other() -> int: ...", "one module-level definition, got 0"),
        (b"def scale(count) -> int: ...", "count must be annotated"),
        (b"def scale(count: bool) -> int: ...", "count must be annotated .* got 'bool'"),
        (b"def scale(count: int) -> float: ...", "return annotation must be int"),
        (b"def scale(*, count: int) -> int: ...", "must be positional"),
        (b"def scale(count: int = 1) -> int: ...", "no defaults"),
    ],
)
def test_invalid_definition_is_rejected(source, message):
    with pytest.raises(TypeError, match=message):
        parse_signature(source, "scale")


def test_arguments_are_bound_in_declared_order():
    type_names, values = bind_arguments("fill", SIGNATURE, ARGUMENTS)
    assert type_names == ("Float64Pointer", "int", "Int64Pointer", "Float64Pointer")
    assert values == [
        ARGUMENTS["points"].ctypes.data,
        2,
        ARGUMENTS["order"].ctypes.data,
        ARGUMENTS["boxes"].ctypes.data,
    ]


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"leafs": np.zeros(2)}, "unknown arguments.*leafs"),
        ({"count": 2.0}, "count must be of type int"),
        ({"order": np.zeros(1, np.int32)}, "order must be an array of int64"),
        ({"order": 0}, "order must be an array"),
        ({"boxes": np.zeros(6, np.float32)}, "boxes must be an array of float64"),
        ({"boxes": np.zeros((2, 3), order="F")}, "boxes .* in C order"),
    ],
)
def test_invalid_argument_is_rejected(invalid_arguments, message):
    with pytest.raises(TypeError, match=message):
        bind_arguments("fill", SIGNATURE, ARGUMENTS | invalid_arguments)
