"""Kernels are compiled once and then run without numba, whatever the interpreter's settings."""

import math

import numpy as np
import pytest

from ibl_cli.jit import loader

pytestmark = pytest.mark.slow

CURVE_KERNELS = """
    import math

    from ibl_cli.jit.signatures import FloatPointer
    lazy from . import roots
    lazy from .constants import OFFSET

    def apply_curve(values: FloatPointer, count: int, shift: float) -> int:  # count: the length of values
        for index in range(count):
            value = values[index]
            values[index] = math.exp(value) + math.log(value) + roots.compute_root(value) + shift + OFFSET
        return count
"""
ROOTS = """
    lazy import math
    lazy from ibl_cli.jit.simd import force_inline

    @force_inline
    def compute_root(value):
        return math.sqrt(value)
"""
CURVE_PROGRAM = """
    import sys
    import numpy as np
    from ibl_cli.jit.loader import run_kernel

    for dtype in (np.float32, np.float64):
        values = np.full(9, 2, dtype)
        run_kernel("example.curve_kernels", "apply_curve", shift=0.5, count=9, values=values)
        print(values[-1])
    print(*sorted({"numba", "importlib.metadata", "ibl_cli.jit.compiler"} & sys.modules.keys()))
"""
EXPECTED_VALUE = math.exp(2) + math.log(2) + math.sqrt(2) + 0.5


@pytest.fixture
def run_curve(write_module, run_program):
    """A function that runs a kernel in both precisions, and returns its results and the slow modules imported."""
    write_module("curve_kernels.py", CURVE_KERNELS)
    write_module("roots.py", ROOTS)
    write_module("constants.py", "OFFSET = 0")

    def run_in_subprocess(*interpreter_options, **environment):
        output = run_program(CURVE_PROGRAM, *interpreter_options, **environment)
        return [float(word) for word in output[:2]], output[2:]

    return run_in_subprocess


def test_cached_kernel_runs_without_numba(run_curve):
    values, imported_modules = run_curve()
    assert values == pytest.approx([EXPECTED_VALUE] * 2)
    assert "numba" in imported_modules
    assert run_curve() == (values, [])


def test_edited_constant_changes_result(run_curve, write_module):
    run_curve()
    write_module("constants.py", "OFFSET = 100")
    values, _ = run_curve()
    assert values == pytest.approx([EXPECTED_VALUE + 100] * 2)


@pytest.mark.parametrize(
    "environment", [{"NUMBA_DISABLE_JIT": "1", "NUMBA_BOUNDSCHECK": "1"}, {"PYTHON_LAZY_IMPORTS": "all"}], ids=" ".join
)
def test_process_settings_do_not_affect_kernel(run_curve, environment):
    values, imported_modules = run_curve(**environment)
    assert values == pytest.approx([EXPECTED_VALUE] * 2)
    assert "numba" not in imported_modules


def test_unresolved_symbol_raises_without_assertions(write_module, run_program):
    write_module("erf_kernels.py", "import math\ndef scale_erf(value: float) -> int: return int(9 * math.erf(value))")
    program = """
        from ibl_cli.jit.compiler import CompilationError
        from ibl_cli.jit.loader import run_kernel

        try:
            run_kernel("example.erf_kernels", "scale_erf", value=1.0)
        except CompilationError as error:
            print(error)
    """
    assert "unresolved symbols: " in " ".join(run_program(program, "-O"))


def test_invalid_argument_is_rejected_before_call():
    with pytest.raises(TypeError, match="values must be an array of float64"):
        loader.run_kernel("ibl_cli.jit.probe_kernels", "sum_squares", values=np.zeros(8, np.float32))


def test_probe_succeeds():
    assert loader.can_run_kernels()


def test_probe_detects_broken_simd(run_program):
    program = """
        from ibl_cli.jit import loader, simd

        simd._emit_llvm_call = None
        print(loader.can_run_kernels())
    """
    assert run_program(program) == ["False"]


def test_default_model_fits_without_kernels(ibl, monkeypatch, single_fold_estimate):
    monkeypatch.setattr(loader, "_run_probe", lambda: "forbidden")
    monkeypatch.setattr(loader, "_load_kernel", lambda module_name, *_: pytest.fail(f"ran a kernel of {module_name}"))
    assert "without compiled code" in ibl("fit sample_data/penguins.csv --target species -o m.ibl").stderr
    assert ibl("predict m.ibl --partial --query bill_length_mm=36").get_column() == ["Adelie"]
