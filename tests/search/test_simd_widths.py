"""A search finds the same neighbors when it is compiled for the registers of another CPU.

Compiling takes seconds, so this covers the search whose memory layout depends on the width. `make test-simd` runs the
tests of all kernels at each width.
"""

import sys

import numpy as np
import pytest

from ibl_cli.jit import loader, target
from ibl_cli.search.bitset import BitsetSearch
from ibl_cli.settings.model_settings import Settings

pytestmark = pytest.mark.slow


def reset_kernels():
    """Make the next call of a kernel detect the target, import the kernel's module, and load its code again."""
    target.detect_host_target.cache_clear()
    loader._load_kernel.cache_clear()
    for module_name in [name for name in sys.modules if name.startswith("ibl_cli.") and name.endswith("_kernels")]:
        del sys.modules[module_name]


@pytest.fixture(params=[128, 256, 512])
def register_bits(request):
    """Compile kernels for each register width in turn."""
    assert loader.can_run_kernels()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv(target.SIMD_BITS_VARIABLE, str(request.param))
        reset_kernels()
        yield request.param
    reset_kernels()


def test_bitset_search_matches_brute_force(register_bits, make_cases, assert_matches_brute_force):
    values = 1.0 * (np.random.default_rng(0).random((1120, 70)) < 0.5)
    cases = make_cases(values[:1100])
    accelerator = assert_matches_brute_force(cases, values[1100:], Settings(metric="jaccard"), "bits", 5)
    assert isinstance(accelerator, BitsetSearch)
    assert accelerator.slice_words * 64 == register_bits
