"""SIMD arithmetic on 8-bit integers for numba kernels, in the manner of `simd`. Each int16 lane holds two bytes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ibl_cli.jit.simd import Implementation, SimdVector, _define_vector_operation, _emit_shuffle
from ibl_cli.jit.target import detect_host_target

# The x86 instruction PMADDUBSW for each extension, from the widest, with its number of int16 lanes.
X86_INTRINSICS = {
    "avx512bw": ("llvm.x86.avx512.pmaddubs.w.512", 32),
    "avx2": ("llvm.x86.avx2.pmadd.ub.sw", 16),
    "ssse3": ("llvm.x86.ssse3.pmadd.ub.sw.128", 8),
}


def _find_x86_intrinsic() -> tuple[str, int] | None:
    """Return the entry of X86_INTRINSICS that suits the host, or None if there is none."""
    target = detect_host_target()
    features = target.cpu_features.split(",")
    for feature, (name, lane_count) in X86_INTRINSICS.items():
        if f"+{feature}" in features and 16 * lane_count <= target.register_bits:
            return name, lane_count
    return None


def _emit_x86_products(builder: Any, unsigned: Any, signed: Any, name: str, lane_count: int) -> Any:
    """Emit the intrinsic `name` for each group of `lane_count` lanes, and concatenate the results."""
    total_count = unsigned.type.count
    if total_count > lane_count:
        halves = []
        for start in (0, total_count // 2):
            lanes = list(range(start, start + total_count // 2))
            operands = [_emit_shuffle(builder, vector, vector, lanes) for vector in (unsigned, signed)]
            halves.append(_emit_x86_products(builder, operands[0], operands[1], name, lane_count))
        return _emit_shuffle(builder, halves[0], halves[1], list(range(total_count)))
    byte_type = ir.VectorType(ir.IntType(8), 2 * lane_count)
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(unsigned.type, [byte_type] * 2), name)
    return builder.call(function, [builder.bitcast(unsigned, byte_type), builder.bitcast(signed, byte_type)])


def _emit_portable_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """Emit the same sums of products by shifts and 16-bit multiplications."""
    shift = ir.Constant(unsigned.type, [8] * unsigned.type.count)
    low_unsigned = builder.lshr(builder.shl(unsigned, shift), shift)
    low_signed = builder.ashr(builder.shl(signed, shift), shift)
    high_products = builder.mul(builder.lshr(unsigned, shift), builder.ashr(signed, shift))
    return builder.add(builder.mul(low_unsigned, low_signed), high_products)


@intrinsic
def add_bytes(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return the sums of the corresponding bytes of `left` and `right`, modulo 256."""

    def emit_sum(builder: Any, left: Any, right: Any) -> Any:
        byte_type = ir.VectorType(ir.IntType(8), 2 * left.type.count)
        sums = builder.add(builder.bitcast(left, byte_type), builder.bitcast(right, byte_type))
        return builder.bitcast(sums, left.type)

    return _define_vector_operation(emit_sum, left, right)


@intrinsic
def add_integers(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left + right` for integer lanes, which wrap around."""
    return _define_vector_operation(ir.IRBuilder.add, left, right)


@intrinsic
def multiply_add_bytes(_typing_context: Any, unsigned: Any, signed: Any, addend: Any) -> Implementation:
    """Return `addend` plus the inner product of the two `unsigned` and the two `signed` bytes in each int16 lane.

    That product must fit an int16. The addition wraps around, so a long sum is exact if only its result fits.
    """

    def emit_sum(builder: Any, unsigned: Any, signed: Any, addend: Any) -> Any:
        if x86_intrinsic := _find_x86_intrinsic():
            return builder.add(addend, _emit_x86_products(builder, unsigned, signed, *x86_intrinsic))
        return builder.add(addend, _emit_portable_products(builder, unsigned, signed))

    return _define_vector_operation(emit_sum, unsigned, signed, addend)


@intrinsic
def convert_to_float32(_typing_context: Any, vector: Any) -> Implementation:
    """Convert signed integer lanes to float32."""
    llvm_type = ir.VectorType(ir.FloatType(), vector.lane_count)
    return _define_vector_operation(
        lambda builder, vector: builder.sitofp(vector, llvm_type),
        vector,
        result_type=SimdVector(types.float32, vector.lane_count),
    )
