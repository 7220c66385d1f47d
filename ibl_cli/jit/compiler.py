"""Compiles a kernel with numba into object code that runs without numba."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

lazy import llvmlite.binding as llvm
lazy import numba

from ibl_cli.jit.signatures import POINTER_DTYPES
from ibl_cli.jit.target import create_target_machine, format_symbol_name

# LLVM's intrinsics, and functions of the C library that Python has loaded.
_AVAILABLE_SYMBOLS = re.compile(r"llvm\..*|(exp|log|sqrt)f?")


class CompilationError(RuntimeError):
    """A kernel could not be compiled into self-contained object code."""


def compile_kernel(module_name: str, kernel_name: str, type_names: Sequence[str]) -> bytes:
    """Return the object code of a kernel for the host CPU, with parameters of the concrete types `type_names`."""
    if _needs_subprocess():
        return _compile_in_subprocess(module_name, kernel_name, *type_names)
    return _compile_in_process(module_name, kernel_name, *type_names)


def _needs_subprocess() -> bool:
    """Return whether a process-wide setting, meant for the user's own code, would affect the compilation.

    numba registers its implementations as a side effect of imports, so it cannot run with all imports lazy.
    """
    has_numba_settings = any(name.startswith("NUMBA_") for name in os.environ)
    return has_numba_settings or sys.get_lazy_imports() == "all" or bool(numba.config.DISABLE_JIT)


def _compile_in_subprocess(*arguments: str) -> bytes:
    """Call `_compile_in_process` with `arguments` in a new interpreter that has the default settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment.pop("PYTHON_LAZY_IMPORTS", None)
    environment["NUMBA_DISABLE_JIT"] = "0"  # Overrides a .numba_config.yaml in the working directory.
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    program = f"import sys, {__name__} as compiler; print(compiler._compile_in_process(*sys.argv[1:]).hex())"
    command = [sys.executable, "-P", "-c", program, *arguments]
    process = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if process.returncode:
        last_error_line = process.stderr.strip().rpartition("\n")[2]
        raise CompilationError(last_error_line or f"the compiler exited with code {process.returncode}")
    return bytes.fromhex(process.stdout.split()[-1])


def _compile_in_process(module_name: str, kernel_name: str, *type_names: str) -> bytes:
    kernel = getattr(import_module(module_name), kernel_name)
    _resolve_lazy_globals(kernel, set())
    numba_signature = numba.int64(*map(_get_numba_type, type_names))
    c_function = numba.cfunc(numba_signature, error_model="numpy")(kernel)
    llvm_module = llvm.parse_assembly(c_function.inspect_llvm())
    for function in llvm_module.functions:
        if function.name == c_function.native_name:
            function.name = format_symbol_name(kernel_name)
        elif not function.is_declaration:
            function.linkage = "internal"
    # With a single exported function, another optimization pass removes the unreachable calls that report exceptions.
    target_machine = create_target_machine()
    pass_builder = llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(speed_level=3))
    pass_builder.getModulePassManager().run(llvm_module, pass_builder)
    _check_external_symbols(llvm_module, kernel_name)
    return target_machine.emit_object(llvm_module)


def _get_numba_type(type_name: str) -> Any:
    if type_name in POINTER_DTYPES:
        return numba.types.CPointer(numba.from_dtype(POINTER_DTYPES[type_name]))
    return {"int": numba.int64, "float": numba.float64}[type_name]


def _check_external_symbols(llvm_module: Any, kernel_name: str) -> None:
    """Raise CompilationError if the module calls a function, such as one of numba's runtime, that the loader lacks."""
    declared_symbols = [function.name for function in llvm_module.functions if function.is_declaration]
    unresolved_symbols = [symbol for symbol in declared_symbols if not _AVAILABLE_SYMBOLS.fullmatch(symbol)]
    if unresolved_symbols:
        raise CompilationError(
            f"kernel {kernel_name} has unresolved symbols: {', '.join(unresolved_symbols)}; "
            "a kernel may not allocate or raise, and may call only exp, log and sqrt of the C library"
        )


def _resolve_lazy_globals(function: FunctionType, visited_functions: set[FunctionType]) -> None:
    """Resolve the lazy imports that `function` and the numba functions that it calls refer to.

    numba reads a function's `__globals__` directly, where it would find the proxy of a lazy import and not its value.
    """
    visited_functions.add(function)
    names = set(_iter_referenced_names(function.__code__))
    namespaces = [function.__globals__]
    visited_modules = set()
    while namespaces:
        namespace = namespaces.pop()
        for name in names & namespace.keys():
            if isinstance(namespace[name], LazyImportType):
                namespace[name] = namespace[name].resolve()
            value = namespace[name]
            if isinstance(value, ModuleType) and value not in visited_modules:
                visited_modules.add(value)
                namespaces.append(vars(value))
            elif numba.extending.is_jitted(value) and value.py_func not in visited_functions:
                _resolve_lazy_globals(value.py_func, visited_functions)


def _iter_referenced_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in the functions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_referenced_names(constant)
