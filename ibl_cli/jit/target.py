"""The host CPU as an LLVM target, and the vector widths that fit its SIMD registers.

A kernel module derives its widths at import: `TILE_WIDTH = count_tile_lanes(np.float32, row_count=4)`. An ordinary
module may do so only inside a function, because detecting the CPU imports llvmlite.
"""

import os
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy import llvmlite.binding as llvm

SIMD_BITS_VARIABLE = "IBL_SIMD_BITS"  # Overrides the register width, to test or to time that of another CPU.
# The x86 extension that provides each register width. LLVM also disables every extension that depends on one.
FEATURE_BY_REGISTER_BITS = {512: "avx512f", 256: "avx"}
MIN_REGISTER_BITS = 128  # SSE2 and NEON.
MAX_REGISTER_BITS = max(FEATURE_BY_REGISTER_BITS)


class HostTarget(NamedTuple):
    """The properties of a machine that decide its object code. They are part of the cache key."""

    triple: str
    cpu_name: str
    cpu_features: str
    register_bits: int

    @property
    def register_count(self) -> int:
        """The number of SIMD registers: 16 on x86-64 without AVX-512, and otherwise 32."""
        return 16 if self.triple.startswith("x86_64") and self.register_bits < MAX_REGISTER_BITS else 32


@cache
def detect_host_target() -> HostTarget:
    """Return the target of this machine, with the register width in SIMD_BITS_VARIABLE if that is set."""
    features = llvm.get_host_cpu_features().flatten()
    return build_target(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), features, os.environ.get(SIMD_BITS_VARIABLE, "")
    )


def build_target(triple: str, cpu_name: str, cpu_features: str, requested_bits: str = "") -> HostTarget:
    """Return the target for a CPU whose comma-separated `cpu_features` each start with + or -.

    If `requested_bits` is narrower than the CPU's registers, the wider instructions are disabled. If it is wider, LLVM
    splits each vector over several registers. Raise ValueError if it is neither empty nor a register width.
    """
    features = cpu_features.split(",")
    supported_bits = [bits for bits, feature in FEATURE_BY_REGISTER_BITS.items() if f"+{feature}" in features]
    if not requested_bits:
        return HostTarget(triple, cpu_name, cpu_features, max(supported_bits, default=MIN_REGISTER_BITS))
    choices = [str(bits) for bits in sorted([MIN_REGISTER_BITS, *FEATURE_BY_REGISTER_BITS])]
    if requested_bits not in choices:
        raise ValueError(f"{SIMD_BITS_VARIABLE} must be one of {', '.join(choices)}, got {requested_bits!r}")
    register_bits = int(requested_bits)
    features += [f"-{FEATURE_BY_REGISTER_BITS[bits]}" for bits in supported_bits if bits > register_bits]
    return HostTarget(triple, cpu_name, ",".join(features), register_bits)


def count_register_lanes(dtype: type) -> int:
    """Return the number of `dtype` values in one SIMD register."""
    return detect_host_target().register_bits // (8 * np.dtype(dtype).itemsize)


def count_tile_lanes(dtype: type, row_count: int = 1) -> int:
    """Return the width at which `row_count` vectors of `dtype` fill half the SIMD registers.

    That is the width for accumulators: the other half holds the operands, so nothing is spilled to the stack.
    `row_count` must be a power of two, and at most 8.
    """
    return count_register_lanes(dtype) * detect_host_target().register_count // (2 * row_count)


def create_target_machine() -> Any:
    """Return a new LLVM code generator for the host CPU. An execution engine takes ownership of the one it is given."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = detect_host_target()
    target = llvm.Target.from_triple(host.triple)
    return target.create_target_machine(host.cpu_name, host.cpu_features, opt=3, codemodel="jitdefault", jit=True)


def format_symbol_name(kernel_name: str) -> str:
    """Return the symbol under which the object code exports the kernel. The prefix avoids the C library's names."""
    return f"ibl_{kernel_name}"
