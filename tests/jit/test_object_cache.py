"""Object code is compiled again exactly when one of its inputs changes. A stub stands in for the compiler."""

import ast
import itertools
import os
import time

import llvmlite
import pytest

from ibl_cli.jit import object_cache, sources
from ibl_cli.jit.target import detect_host_target

KERNEL = "\ndef get_size(offset: int) -> int:\n    return SIZE + offset\n"


@pytest.fixture
def load_code(cache_directory, write_module, simulate_restart, monkeypatch):
    """A function that loads a kernel as a new process would. Each compilation gives different bytes."""
    serial_numbers = itertools.count()
    monkeypatch.setattr(object_cache, "compile_kernel", lambda *_: b"%d" % next(serial_numbers))
    write_module("size_kernels.py", "from example.sizes import SIZE" + KERNEL)
    write_module("sizes.py", "SIZE = 1")

    def load_after_restart(module_name="example.size_kernels", type_names=("int",)):
        simulate_restart()
        return object_cache.load_object_code(module_name, "get_size", type_names)

    return load_after_restart


def test_cache_hit_parses_no_source(load_code, monkeypatch):
    expected = load_code()
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        assert load_code() == expected


def test_kernel_edit_recompiles(load_code, write_module):
    original = load_code()
    write_module("size_kernels.py", "SIZE = 2" + KERNEL)
    assert load_code() != original


def test_signature_edit_updates_manifest(load_code, write_module):
    load_code()
    write_module("size_kernels.py", KERNEL.replace("offset: int", "offset: float"))
    load_code()
    assert object_cache.load_manifest("example.size_kernels", "get_size").signature == {"offset": "float"}


@pytest.mark.parametrize(
    "statement",
    [
        "from example.sizes import SIZE",
        "from example.sizes import *",
        "from example import sizes",
        "import example.sizes",
        "import example.sizes as sizes",
        "from .sizes import SIZE",
        "from . import sizes",
        "lazy from example.sizes import SIZE",
        "lazy from .sizes import SIZE",
        "lazy import example.sizes",
        "if True:\n    from example.sizes import SIZE",
        "def import_size():\n    from example.sizes import SIZE",
    ],
)
def test_imported_module_edit_recompiles(load_code, write_module, statement):
    write_module("size_kernels.py", statement + KERNEL)
    original = load_code()
    write_module("sizes.py", "SIZE = 2")
    assert load_code() != original


@pytest.mark.parametrize(
    "source",
    [
        "from example.base import SIZE",
        "from example.base import BASE\nSIZE = 2 * BASE",
        "SIZE = 1\nfrom example.base import SIZE",
        "SIZE = 1\nfrom example.base import *",
        "from example.base import BASE\nSIZE = 1\nSIZE += BASE",
        "from example.nested import SIZE",
    ],
)
def test_transitive_dependency_edit_recompiles(load_code, write_module, source):
    write_module("sizes.py", source)
    write_module("nested/__init__.py", "from .inner import SIZE")
    write_module("nested/inner.py", "from ..base import SIZE")
    write_module("base.py", "SIZE = BASE = 1")
    original = load_code()
    write_module("base.py", "SIZE = BASE = 2")
    assert load_code() != original


def test_dependency_added_after_caching_is_tracked(load_code, write_module):
    load_code()
    write_module("sizes.py", "from example.base import SIZE")
    write_module("base.py", "SIZE = 1")
    original = load_code()
    write_module("base.py", "SIZE = 2")
    assert load_code() != original


def test_other_kernel_edit_keeps_code(load_code, write_module):
    write_module("other_kernels.py", "from example.sizes import SIZE" + KERNEL)
    expected = load_code()
    load_code("example.other_kernels")
    write_module("other_kernels.py", "SIZE = 2" + KERNEL)
    assert load_code() == expected


def test_literal_constant_is_independent_of_imports(load_code, write_module):
    write_module("sizes.py", "from example.base import BASE\nSIZE, STRIDE = 1, 2**4")
    write_module("base.py", "BASE = 1")
    expected = load_code()
    write_module("base.py", "BASE = 2")
    assert load_code() == expected


def test_two_versions_share_cache(load_code, write_module):
    expected = load_code()
    write_module("sizes.py", "from example.base import SIZE")
    write_module("base.py", "SIZE = 2")
    load_code()
    write_module("sizes.py", "SIZE = 1")
    assert load_code() == expected


@pytest.mark.parametrize("module_name", [*object_cache.COMPILER_MODULES, object_cache.NUMBA_VERSION_MODULE])
def test_compiler_change_recompiles(load_code, monkeypatch, module_name):
    original = load_code()
    monkeypatch.setattr(
        object_cache, "read_source", lambda name: sources.read_source(name) + b"#" * (name == module_name)
    )
    assert load_code() != original


def test_compiler_modules_include_compiler_imports():
    assert set(sources.find_dependencies("ibl_cli.jit.compiler")) <= set(object_cache.COMPILER_MODULES)


def test_numba_version_module_holds_version():
    from importlib.metadata import version

    assert f'"{version("numba")}"'.encode() in sources.read_source(object_cache.NUMBA_VERSION_MODULE)


def test_llvmlite_upgrade_recompiles(load_code, monkeypatch):
    original = load_code()
    monkeypatch.setattr(llvmlite, "__version__", "99.0")
    assert load_code() != original


@pytest.mark.parametrize("change", [{"cpu_name": "other"}, {"register_bits": 64}], ids=str)
def test_other_target_recompiles(load_code, monkeypatch, change):
    original = load_code()
    monkeypatch.setattr(object_cache, "detect_host_target", lambda: detect_host_target()._replace(**change))
    assert load_code() != original


def test_other_parameter_types_recompile(load_code):
    assert load_code(type_names=("Float32Pointer",)) != load_code(type_names=("Float64Pointer",))


def test_code_is_not_cached_after_edit_during_process(load_code, cache_directory, monkeypatch):
    now = time.time()
    monkeypatch.setattr(sources, "_START_TIME", now - 0.002)
    os.utime(sources.locate_source("example.sizes"), (now - 0.001, now - 0.001))
    load_code()
    assert list(cache_directory.glob("*.o")) == []


def test_damaged_manifest_is_rebuilt(load_code, cache_directory):
    expected = load_code()
    (manifest_path,) = cache_directory.glob("*.manifest")
    manifest_path.write_bytes(manifest_path.read_bytes()[:-5])
    assert load_code() == expected
