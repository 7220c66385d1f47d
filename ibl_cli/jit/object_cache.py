"""A content-addressed cache of object code, whose hits need neither numba nor a parser.

A kernel has two kinds of cache file:

- Its manifest holds its signature and the names of the modules that it depends on. The key is the kernel's own module.
- An object file holds its code for one set of parameter types. The key is the sources of all those modules, the
  versions of numba and llvmlite, and the host CPU.

Both keys include the compiler's source. A manifest's list of modules can be outdated, but only after an edit of a
listed module. That edit also changes the object file's key, and the resulting miss rebuilds the manifest.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

lazy import llvmlite

from ibl_cli.jit.cache_files import read_cache_file, write_cache_file
from ibl_cli.jit.signatures import Signature, parse_signature
from ibl_cli.jit.sources import find_dependencies, is_modified_since_start, read_source
from ibl_cli.jit.target import detect_host_target
from ibl_cli.runtime.context import track_progress
lazy from ibl_cli.jit.compiler import compile_kernel

# The modules that decide the content of a cache file, whatever the kernel.
COMPILER_MODULES = tuple(
    f"{__package__}.{name}" for name in ("compiler", "object_cache", "signatures", "sources", "target")
)
# Hashing this file identifies numba's version much faster than importing numba or importlib.metadata.
NUMBA_VERSION_MODULE = "numba._version"
_KEY_LENGTH = 24  # Hexadecimal digits: 96 bits.


class KernelManifest(NamedTuple):
    """The results of parsing a kernel's sources."""

    signature: Signature
    dependencies: list[str]


@cache
def load_manifest(module_name: str, kernel_name: str) -> KernelManifest:
    """Return the kernel's manifest from the cache, or else build it. Its `dependencies` may be outdated."""
    payload = read_cache_file(_compute_manifest_name(module_name, kernel_name))
    if payload is None:
        return _build_manifest(module_name, kernel_name)
    return KernelManifest(*json.loads(payload))


def load_object_code(module_name: str, kernel_name: str, type_names: tuple[str, ...]) -> bytes:
    """Return the kernel's object code for the parameter types `type_names`, compiling it on a cache miss."""
    dependencies = load_manifest(module_name, kernel_name).dependencies
    object_code = read_cache_file(_compute_object_name(module_name, kernel_name, type_names, dependencies))
    if object_code is not None:
        return object_code

    dependencies = _build_manifest(module_name, kernel_name).dependencies
    file_name = _compute_object_name(module_name, kernel_name, type_names, dependencies)
    object_code = read_cache_file(file_name)
    if object_code is None:
        with track_progress("Compiling for this CPU (only once)"):
            object_code = compile_kernel(module_name, kernel_name, type_names)
        # After an upgrade or an edit during this process, the code may come from other sources than the key does.
        if not any(map(is_modified_since_start, [*dependencies, *COMPILER_MODULES, NUMBA_VERSION_MODULE])):
            write_cache_file(file_name, object_code)
    return object_code


@cache
def _build_manifest(module_name: str, kernel_name: str) -> KernelManifest:
    """Parse the kernel's sources, and write the resulting manifest to the cache."""
    signature = parse_signature(read_source(module_name), kernel_name)
    manifest = KernelManifest(signature, list(find_dependencies(module_name)))
    write_cache_file(_compute_manifest_name(module_name, kernel_name), json.dumps(manifest).encode())
    return manifest


def _compute_manifest_name(module_name: str, kernel_name: str) -> str:
    return f"{kernel_name}-{_compute_key([module_name])}.manifest"


def _compute_object_name(
    module_name: str, kernel_name: str, type_names: tuple[str, ...], dependencies: list[str]
) -> str:
    parameters = (module_name, type_names, llvmlite.__version__, detect_host_target())
    return f"{kernel_name}-{_compute_key([*dependencies, NUMBA_VERSION_MODULE], parameters)}.o"


def _compute_key(module_names: Iterable[str], parameters: tuple[object, ...] = ()) -> str:
    """Return a hash of `parameters` and of the sources of `module_names` and of the compiler."""
    source_hashes = [(name, _hash_source(name)) for name in (*module_names, *COMPILER_MODULES)]
    return hashlib.sha256(repr((source_hashes, parameters)).encode()).hexdigest()[:_KEY_LENGTH]


@cache
def _hash_source(module_name: str) -> str:
    return hashlib.sha256(read_source(module_name)).hexdigest()
