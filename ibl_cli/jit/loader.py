"""Loads kernels as machine code and calls them.

Importing numba and reading its own cache would take longer than most searches, so a kernel's cached object code is
linked with llvmlite alone. A kernel therefore takes flat pointers, checks no bounds, and may neither allocate nor
raise. Of the C library it may call `math.exp`, `math.log` and `math.sqrt`.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy import llvmlite.binding as llvm

from ibl_cli.jit.object_cache import load_manifest, load_object_code
from ibl_cli.jit.signatures import KernelArgument, bind_arguments
from ibl_cli.jit.target import create_target_machine, format_symbol_name
from ibl_cli.runtime.context import emit_warning
from ibl_cli.runtime.parallel import raise_if_cancelled

_SCALAR_CTYPES: dict[str, Any] = {"int": ctypes.c_int64, "float": ctypes.c_double}
_load_lock = threading.Lock()


class _LoadedKernel(NamedTuple):
    function: Callable[..., int]
    engine: Any  # Owns the executable memory, so it must live as long as `function`.


def can_run_kernels() -> bool:
    """Return whether kernels can run in this process, and warn the user if not. Call this before `run_kernel`."""
    failure_reason = _run_probe()
    if failure_reason:
        emit_warning(f"compiled code cannot run here ({failure_reason}), so large jobs are slower")
    return not failure_reason


def run_kernel(module_name: str, kernel_name: str, /, **arguments: KernelArgument) -> int:
    """Call the function `kernel_name` of the module `module_name` as machine code, without the GIL.

    The module is given by name, because importing it would import numba. Arrays are passed as pointers.
    Raise TypeError if `arguments` do not match the kernel's annotations.
    """
    raise_if_cancelled()
    signature = load_manifest(module_name, kernel_name).signature
    type_names, values = bind_arguments(kernel_name, signature, arguments)
    with _load_lock:
        kernel = _load_kernel(module_name, kernel_name, type_names)
    return kernel.function(*values)


@cache
def _run_probe() -> str | None:
    """Run a small SIMD kernel, and return the first sentence of the error if that fails."""
    values = np.arange(8.0)
    try:
        llvm.check_jit_execution()  # Where the system forbids executable memory, a kernel would crash the process.
        result = run_kernel(f"{__package__}.probe_kernels", "sum_squares", values=values)
    except Exception as error:
        return (str(error) or type(error).__name__).splitlines()[0].split(". ")[0]
    expected = int(np.square(values).sum())
    return None if result == expected else f"the SIMD probe returned {result}, expected {expected}"


@cache
def _load_kernel(module_name: str, kernel_name: str, type_names: tuple[str, ...]) -> _LoadedKernel:
    """Link the kernel's object code into this process."""
    object_code = load_object_code(module_name, kernel_name, type_names)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    parameter_ctypes = [_SCALAR_CTYPES.get(type_name, ctypes.c_void_p) for type_name in type_names]
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *parameter_ctypes)
    return _LoadedKernel(prototype(engine.get_function_address(format_symbol_name(kernel_name))), engine)
