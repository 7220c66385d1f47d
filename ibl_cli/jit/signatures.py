"""The parameter types of kernels: how they are declared, read from source, and checked against arguments.

A kernel is a module-level function that returns `int`. Each parameter is annotated with `int`, `float` or the name of
a pointer type below. The annotations are read from the source, because importing a kernel module imports numba.
"""

from collections.abc import Mapping
from typing import Any
lazy import ast

import numpy as np

type Int64Pointer = Any
type Int16Pointer = Any
type Uint8Pointer = Any
type Float64Pointer = Any
type Float32Pointer = Any
type FloatPointer = Any  # float32 or float64; the same for all such parameters of one call

type Signature = dict[str, str]  # The type name of each parameter, in the order of declaration.
type KernelArgument = np.ndarray | int | float

POINTER_DTYPES = {
    "Int64Pointer": np.int64,
    "Int16Pointer": np.int16,
    "Uint8Pointer": np.uint8,
    "Float64Pointer": np.float64,
    "Float32Pointer": np.float32,
}
_GENERIC_POINTER = "FloatPointer"
_SCALAR_CLASSES: dict[str, Any] = {"int": (int, np.integer), "float": float}
_TYPE_NAMES = (*_SCALAR_CLASSES, *POINTER_DTYPES, _GENERIC_POINTER)


def parse_signature(source: bytes, kernel_name: str) -> Signature:
    """Return the signature of the function `kernel_name` in the module `source`; raise TypeError if it is no kernel."""
    definitions = [
        node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef) and node.name == kernel_name
    ]
    if len(definitions) != 1:
        raise TypeError(f"{kernel_name}: expected one module-level definition, got {len(definitions)}")
    parameters = definitions[0].args
    if parameters.vararg or parameters.kwarg or parameters.kwonlyargs or parameters.defaults:
        raise TypeError(f"{kernel_name}: parameters must be positional and have no defaults")
    if _format_annotation(definitions[0].returns) != "int":
        raise TypeError(f"{kernel_name}: the return annotation must be int")
    signature = {node.arg: _format_annotation(node.annotation) for node in parameters.posonlyargs + parameters.args}
    for parameter, type_name in signature.items():
        if type_name not in _TYPE_NAMES:
            expected = ", ".join(_TYPE_NAMES)
            raise TypeError(f"{kernel_name}: {parameter} must be annotated with one of {expected}, got {type_name!r}")
    return signature


def _format_annotation(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation) if annotation else ""


def bind_arguments(
    kernel_name: str, signature: Signature, arguments: Mapping[str, Any]
) -> tuple[tuple[str, ...], list[int | float]]:
    """Return the concrete type names and the C values of `arguments`, in the order of `signature`.

    The C value of an array is its address. The first `FloatPointer` argument decides the precision of all of them.
    Raise TypeError for a missing or unknown argument, or a wrong type, dtype or memory layout.
    """
    if arguments.keys() != signature.keys():
        raise TypeError(f"{kernel_name}: missing or unknown arguments: {sorted(arguments.keys() ^ signature.keys())}")
    float_pointer_type = None
    type_names = []
    values = []
    for parameter, type_name in signature.items():
        value = arguments[parameter]
        if type_name == _GENERIC_POINTER:
            float_pointer_type = float_pointer_type or _infer_float_pointer_type(value)
            type_name = float_pointer_type
        if type_name in _SCALAR_CLASSES:
            if not isinstance(value, _SCALAR_CLASSES[type_name]):
                raise TypeError(f"{kernel_name}: {parameter} must be of type {type_name}")
            values.append(value)
        else:
            dtype = POINTER_DTYPES[type_name]
            if not (isinstance(value, np.ndarray) and value.dtype == dtype and value.flags.c_contiguous):
                raise TypeError(f"{kernel_name}: {parameter} must be an array of {dtype.__name__} in C order")
            values.append(value.ctypes.data)
        type_names.append(type_name)
    return tuple(type_names), values


def _infer_float_pointer_type(value: object) -> str:
    return "Float32Pointer" if getattr(value, "dtype", None) == np.float32 else "Float64Pointer"
