"""Fixed-length vectors for numba kernels, which LLVM maps to the SIMD registers of the host CPU.

Operations apply lane by lane, and a scalar operand is broadcast to all lanes. Those that NumPy has carry NumPy's names.

Each `@intrinsic` function runs at compile time. It receives numba's typing context and the types of the operands, and
returns a signature with a function that generates LLVM IR. A kernel calls it with the operands alone.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

type Implementation = tuple[Any, Callable[..., Any]]  # A numba signature and its code generator.

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)

# The decorator for functions that kernels call.
force_inline = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class SimdVector(types.Type):
    """The numba type of `lane_count` values of the scalar type `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"SimdVector({dtype}, {lane_count})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    """Represents a `SimdVector` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def _emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: list[int]) -> Any:
    """Emit a vector of the lanes at `lane_indices` in the concatenation of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lane_indices)), lane_indices))


def _emit_halves(builder: Any, vector: Any) -> tuple[Any, Any]:
    """Emit the lower and the upper half of `vector`."""
    half_count = vector.type.count // 2
    lower_half = _emit_shuffle(builder, vector, vector, list(range(half_count)))
    upper_half = _emit_shuffle(builder, vector, vector, list(range(half_count, 2 * half_count)))
    return lower_half, upper_half


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVector) -> Any:
    """Emit a vector with the scalar `value` in every lane. A vector is returned unchanged."""
    if isinstance(value_type, SimdVector):
        return value
    undefined = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    element = context.cast(builder, value, value_type, vector_type.dtype)
    vector = builder.insert_element(undefined, element, _INT32(0))
    return _emit_shuffle(builder, vector, undefined, [0] * vector_type.lane_count)


def _emit_llvm_call(builder: Any, name: str, *operands: Any) -> Any:
    """Emit a call of the intrinsic `llvm.<name>`, whose operands and result have the same vector type."""
    vector_type = operands[0].type
    function_type = ir.FunctionType(vector_type, [vector_type] * len(operands))
    full_name = f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), operands)


def _emit_less_than(builder: Any, left: Any, right: Any) -> Any:
    if isinstance(left.type.element, ir.IntType):
        return builder.icmp_signed("<", left, right)
    return builder.fcmp_ordered("<", left, right)


def _emit_vector_address(context: Any, builder: Any, pointer: Any, offset: Any, vector_type: SimdVector) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), context.get_value_type(vector_type).as_pointer())


def _define_vector_operation(emit: Callable[..., Any], *operand_types: Any, result_type: Any = None) -> Implementation:
    """Implement an operation that broadcasts its scalar operands and then calls `emit(builder, *vectors)`.

    `result_type` defaults to the type of the first vector operand.
    """
    vector_type = next(operand_type for operand_type in operand_types if isinstance(operand_type, SimdVector))

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        vectors = [
            _emit_broadcast(context, builder, operand, operand_type, vector_type)
            for operand, operand_type in zip(operands, operand_types, strict=True)
        ]
        return emit(builder, *vectors)

    return (result_type or vector_type)(*operand_types), generate_code


def _define_scalar_operation(emit: Callable[..., Any], operand_type: Any, result_type: Any) -> Implementation:
    """Implement an operation on one scalar by `emit(builder, operand)`."""
    return result_type(operand_type), lambda _context, builder, _signature, operands: emit(builder, operands[0])


@intrinsic(prefer_literal=True)
def broadcast_scalar(_typing_context: Any, value: Any, lane_count: Any) -> Implementation:
    """Return a vector with `value` in every lane. `lane_count` must be a compile-time constant."""
    vector_type = SimdVector(types.unliteral(value), lane_count.literal_value)

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return _emit_broadcast(context, builder, operands[0], value, vector_type)

    return vector_type(value, lane_count), generate_code


@intrinsic(prefer_literal=True)
def load_vector(_typing_context: Any, pointer: Any, offset: Any, lane_count: Any) -> Implementation:
    """Return `pointer[offset : offset + lane_count]`, at any alignment. `lane_count` must be a constant."""
    vector_type = SimdVector(pointer.dtype, lane_count.literal_value)

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return builder.load(_emit_vector_address(context, builder, operands[0], operands[1], vector_type), align=1)

    return vector_type(pointer, types.int64, lane_count), generate_code


@intrinsic
def store_vector(_typing_context: Any, pointer: Any, offset: Any, vector: Any) -> Implementation:
    """Write the lanes of `vector` to consecutive elements from `pointer[offset]` on, at any alignment."""

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        builder.store(operands[2], _emit_vector_address(context, builder, operands[0], operands[1], vector), align=1)

    return types.none(pointer, types.int64, vector), generate_code


@intrinsic
def prefetch_element(_typing_context: Any, pointer: Any, offset: Any) -> Implementation:
    """Hint to the CPU that `pointer[offset]` will soon be read."""

    def generate_code(_context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        address = builder.gep(operands[0], [operands[1]])
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access = _INT32(0)
        level_2_locality = _INT32(2)
        data_cache = _INT32(1)
        builder.call(function, [address, read_access, level_2_locality, data_cache])

    return types.none(pointer, types.int64), generate_code


@intrinsic
def add(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left + right` for floating-point lanes."""
    return _define_vector_operation(ir.IRBuilder.fadd, left, right)


@intrinsic
def subtract(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left - right` for floating-point lanes."""
    return _define_vector_operation(ir.IRBuilder.fsub, left, right)


@intrinsic
def multiply(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left * right` for floating-point lanes."""
    return _define_vector_operation(ir.IRBuilder.fmul, left, right)


@intrinsic
def divide(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left / right` for floating-point lanes."""
    return _define_vector_operation(ir.IRBuilder.fdiv, left, right)


@intrinsic
def multiply_add(_typing_context: Any, left: Any, right: Any, addend: Any) -> Implementation:
    """Return `left * right + addend`, as a fused multiply-add if the CPU has one."""
    return _define_vector_operation(
        lambda builder, *vectors: _emit_llvm_call(builder, "fmuladd", *vectors), left, right, addend
    )


@intrinsic
def minimum(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return the smaller operand in each lane, or `right` where either is NaN."""

    def emit_minimum(builder: Any, left: Any, right: Any) -> Any:
        return builder.select(_emit_less_than(builder, left, right), left, right)

    return _define_vector_operation(emit_minimum, left, right)


@intrinsic
def maximum(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return the larger operand in each lane, or `right` where either is NaN."""

    def emit_maximum(builder: Any, left: Any, right: Any) -> Any:
        return builder.select(_emit_less_than(builder, right, left), left, right)

    return _define_vector_operation(emit_maximum, left, right)


@intrinsic
def absolute(_typing_context: Any, vector: Any) -> Implementation:
    """Return the absolute value of each floating-point lane."""
    return _define_vector_operation(lambda builder, vector: _emit_llvm_call(builder, "fabs", vector), vector)


@intrinsic
def sqrt(_typing_context: Any, vector: Any) -> Implementation:
    """Return the square root of each lane."""
    return _define_vector_operation(lambda builder, vector: _emit_llvm_call(builder, "sqrt", vector), vector)


@intrinsic
def exp(_typing_context: Any, vector: Any) -> Implementation:
    """Return the exponential of each lane, which must be between -80 and 80.

    Uses the range reduction exp(x) = 2^n * exp(x - n log 2) with n = round(x / log 2), and a Taylor polynomial for the
    second factor whose degree keeps the error near the rounding error of the type.
    """
    mantissa_bits, exponent_bias, degree = (23, 127, 6) if vector.dtype == types.float32 else (52, 1023, 12)
    lane_count = vector.lane_count

    def emit_exp(builder: Any, values: Any) -> Any:
        def emit_multiply_add(*operands: Any) -> Any:
            vectors = [
                ir.Constant(values.type, [operand] * lane_count) if isinstance(operand, float) else operand
                for operand in operands
            ]
            return _emit_llvm_call(builder, "fmuladd", *vectors)

        # Adding this rounds to an integer, and leaves the biased exponent of 2^n in the lowest mantissa bits.
        rounding_offset = 1.5 * 2**mantissa_bits + exponent_bias
        offset_exponent = emit_multiply_add(values, 1 / math.log(2), rounding_offset)
        exponent = emit_multiply_add(offset_exponent, 1.0, -rounding_offset)
        remainder = emit_multiply_add(exponent, -math.log(2), values)
        polynomial = 1 / math.factorial(degree)
        for power in reversed(range(degree)):  # Horner's scheme
            polynomial = emit_multiply_add(polynomial, remainder, 1 / math.factorial(power))
        integer_type = ir.VectorType(ir.IntType(vector.dtype.bitwidth), lane_count)
        shift = ir.Constant(integer_type, [mantissa_bits] * lane_count)
        power_of_two = builder.shl(builder.bitcast(offset_exponent, integer_type), shift)
        return builder.fmul(polynomial, builder.bitcast(power_of_two, values.type))

    return _define_vector_operation(emit_exp, vector)


@intrinsic
def compare_less(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return an int64 bit mask whose bit i is set if `left[i] < right[i]`."""

    def emit_mask(builder: Any, left: Any, right: Any) -> Any:
        mask = builder.bitcast(_emit_less_than(builder, left, right), ir.IntType(left.type.count))
        return builder.zext(mask, _INT64)

    return _define_vector_operation(emit_mask, left, right, result_type=types.int64)


@intrinsic
def select_if_nan(_typing_context: Any, tested: Any, if_nan: Any, otherwise: Any) -> Implementation:
    """Return `if_nan` in the lanes where `tested` is NaN, and `otherwise` in the rest."""

    def emit_select(builder: Any, tested: Any, if_nan: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_unordered("uno", tested, tested), if_nan, otherwise)

    return _define_vector_operation(emit_select, tested, if_nan, otherwise)


@intrinsic
def shift_lanes(_typing_context: Any, previous: Any, current: Any) -> Implementation:
    """Return the last lane of `previous`, followed by all lanes of `current` except its last."""

    def emit_shift(builder: Any, previous: Any, current: Any) -> Any:
        lane_count = previous.type.count
        return _emit_shuffle(builder, previous, current, list(range(lane_count - 1, 2 * lane_count - 1)))

    return _define_vector_operation(emit_shift, previous, current)


@intrinsic
def sum_lanes(_typing_context: Any, vector: Any) -> Implementation:
    """Return the pairwise sum of the floating-point lanes, whose number must be a power of two."""

    def generate_code(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        sums = operands[0]
        while sums.type.count > 1:
            sums = builder.fadd(*_emit_halves(builder, sums))
        return builder.extract_element(sums, _INT32(0))

    return vector.dtype(vector), generate_code


@intrinsic(prefer_literal=True)
def fold_minimum(_typing_context: Any, vector: Any, lane_count: Any) -> Implementation:
    """Return a vector of `lane_count` lanes, whose lane i is the minimum of the lanes i, i + lane_count, and so on.

    Both lengths must be powers of two. NaN lanes are ignored if they come after all the numbers.
    """

    def generate_code(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        minimums = operands[0]
        while minimums.type.count > lane_count.literal_value:
            lower_half, upper_half = _emit_halves(builder, minimums)
            minimums = builder.select(_emit_less_than(builder, upper_half, lower_half), upper_half, lower_half)
        return minimums

    return SimdVector(vector.dtype, lane_count.literal_value)(vector, lane_count), generate_code


@intrinsic
def convert_to_float64(_typing_context: Any, vector: Any) -> Implementation:
    """Convert signed integer or float32 lanes to float64."""
    llvm_type = ir.VectorType(ir.DoubleType(), vector.lane_count)
    emit_conversion = ir.IRBuilder.fpext if vector.dtype == types.float32 else ir.IRBuilder.sitofp
    return _define_vector_operation(
        lambda builder, vector: emit_conversion(builder, vector, llvm_type),
        vector,
        result_type=SimdVector(types.float64, vector.lane_count),
    )


@intrinsic
def bitwise_and(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left & right` for integer lanes."""
    return _define_vector_operation(ir.IRBuilder.and_, left, right)


@intrinsic
def bitwise_or(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left | right` for integer lanes."""
    return _define_vector_operation(ir.IRBuilder.or_, left, right)


@intrinsic
def bitwise_xor(_typing_context: Any, left: Any, right: Any) -> Implementation:
    """Return `left ^ right` for integer lanes."""
    return _define_vector_operation(ir.IRBuilder.xor, left, right)


@intrinsic
def count_set_bits(_typing_context: Any, value: Any) -> Implementation:
    """Return the population count of the int64 scalar `value`."""
    return _define_scalar_operation(ir.IRBuilder.ctpop, types.int64, types.int64)


@intrinsic
def count_trailing_zeros(_typing_context: Any, value: Any) -> Implementation:
    """Return the index of the lowest set bit of the int64 scalar `value`, which must not be 0."""
    return _define_scalar_operation(
        lambda builder, value: builder.cttz(value, cgutils.true_bit), types.int64, types.int64
    )


@intrinsic
def bitcast_to_int(_typing_context: Any, value: Any) -> Implementation:
    """Reinterpret the bits of the float64 scalar `value` as an int64."""
    return _define_scalar_operation(lambda builder, value: builder.bitcast(value, _INT64), types.float64, types.int64)


@intrinsic
def bitcast_to_float(_typing_context: Any, value: Any) -> Implementation:
    """Reinterpret the bits of the int64 scalar `value` as a float64."""
    return _define_scalar_operation(
        lambda builder, value: builder.bitcast(value, ir.DoubleType()), types.int64, types.float64
    )


@intrinsic
def cast_to_float_pointer(_typing_context: Any, pointer: Any) -> Implementation:
    """Reinterpret `pointer` as a pointer to float64."""
    pointer_type = ir.DoubleType().as_pointer()
    return _define_scalar_operation(
        lambda builder, value: builder.bitcast(value, pointer_type), pointer, types.CPointer(types.float64)
    )


@force_inline
def multiply_tile(
    left: Any,
    left_start: int,
    left_row_stride: int,
    left_column_stride: int,
    right: Any,
    right_start: int,
    right_row_stride: int,
    inner_size: int,
    lane_count: int,
) -> Any:
    """Return the four rows of a (4, inner_size) by (inner_size, lane_count) matrix product, as vectors.

    This is the register tile of a matrix multiplication. `left` and `right` are pointers, in which the two matrices
    begin at `left_start` and `right_start`. The columns of `right` are contiguous.
    """
    row_0 = row_1 = row_2 = row_3 = broadcast_scalar(type(left[0])(0), lane_count)
    for inner_index in range(inner_size):
        right_row = load_vector(right, right_start + inner_index * right_row_stride, lane_count)
        left_offset = left_start + inner_index * left_column_stride
        row_0 = multiply_add(right_row, left[left_offset], row_0)
        row_1 = multiply_add(right_row, left[left_offset + left_row_stride], row_1)
        row_2 = multiply_add(right_row, left[left_offset + 2 * left_row_stride], row_2)
        row_3 = multiply_add(right_row, left[left_offset + 3 * left_row_stride], row_3)
    return row_0, row_1, row_2, row_3
