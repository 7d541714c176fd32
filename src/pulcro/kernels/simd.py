"""SIMD vectors of 64 lanes, for use inside kernels.

Numba's loops keep accumulators in memory. These LLVM vectors stay in registers, and compile to the
processor's vector instructions. An operand is a vector, or a scalar that is broadcast. A comparison
returns a mask: an int64 with one bit per lane.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba import extending, types

LANE_COUNT = 64
# With AVX-512, two vector accumulators fit in registers. Otherwise the second would spill.
HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))

_intrinsic: Callable[[Any], Any] = extending.intrinsic
_MASK, _FLAGS, _INT = (
    ir.IntType(LANE_COUNT),
    ir.VectorType(ir.IntType(1), LANE_COUNT),
    ir.IntType(32),
)


class SimdVector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@extending.register_model(SimdVector)
class _SimdVectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: SimdVector) -> None:
        element_type = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element_type, LANE_COUNT))  # type: ignore[no-untyped-call]


def allocate_blocks(shape: tuple[int, ...], dtype: type) -> Any:
    """Return zeros of shape `(*shape, LANE_COUNT)`, aligned to a 64-byte cache line."""
    byte_count = int(np.prod(shape)) * LANE_COUNT * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + 64, np.uint8)
    offset = -memory.ctypes.data % 64
    return memory[offset : offset + byte_count].view(dtype).reshape(*shape, LANE_COUNT)


def _to_vector(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVector
) -> Any:
    if isinstance(value_type, SimdVector):
        return value
    empty = context.get_value_type(vector_type)(ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, value_type, vector_type.dtype), _INT(0)
    )
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, LANE_COUNT)(None))


def _get_vector_pointer(context: Any, builder: Any, value: Any, array: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(data, context.get_value_type(SimdVector(array.dtype)).as_pointer())


@_intrinsic
def load_vector(_: Any, array: Any) -> Any:
    """Load the first 64 items of a contiguous array."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, values[0], array), align=4)

    return SimdVector(array.dtype)(array), generate_code


@_intrinsic
def store_vector(_: Any, array: Any, lanes: Any) -> Any:
    """Store `lanes` in the first 64 items of a contiguous array."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[1], _get_vector_pointer(context, builder, values[0], array), align=4)

    return types.void(array, SimdVector(array.dtype)), generate_code


@_intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _to_vector(context, builder, values[0], scalar, SimdVector(scalar))

    return SimdVector(scalar)(scalar), generate_code


@_intrinsic
def extract_lane(_: Any, lanes: Any, lane: Any) -> Any:
    """Return the value in one `lane`."""
    return lanes.dtype(lanes, types.int64), lambda _, builder, __, values: builder.extract_element(
        *values
    )


@_intrinsic
def select_lanes(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes of `mask`, and `if_false` in the others."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        false_vector = _to_vector(context, builder, values[2], if_false, if_true)
        return builder.select(builder.bitcast(values[0], _FLAGS), values[1], false_vector)

    return if_true(types.int64, if_true, if_false), generate_code


@_intrinsic
def reduce_min(_: Any, lanes: Any) -> Any:
    """Return the minimum of float32 `lanes`, which must be neither negative nor NaN."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        # Non-negative floats have the same order as their bit patterns.
        bits = builder.bitcast(values[0], ir.VectorType(_INT, LANE_COUNT))
        name = f"llvm.vector.reduce.smin.v{LANE_COUNT}i32"
        reduce = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(_INT, [bits.type]))
        return builder.bitcast(builder.call(reduce, [bits]), ir.FloatType())

    return types.float32(SimdVector(types.float32)), generate_code


@_intrinsic
def materialize_mask(_: Any, mask: Any) -> Any:
    """Return `mask` unchanged, forcing LLVM to hold it as one integer.

    Without AVX-512, LLVM would carry a comparison's 64 flags across a branch separately.
    """

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(_MASK, [_MASK]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), generate_code


@_intrinsic
def find_first_lane(_: Any, mask: Any) -> Any:
    """Return the lowest set lane of a nonzero `mask`."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(
        values[0], ir.IntType(1)(1)
    )


@_intrinsic
def count_lanes(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


def _register_operator(
    function: Any, emit: Callable[..., Any], is_comparison: bool = False
) -> None:
    """Register `function(vector, vector or scalar)` with Numba."""

    def make_typer(_: Any) -> Any:
        def infer_type(left: Any, right: Any) -> Any:
            if isinstance(left, SimdVector) and (right == left or isinstance(right, types.Number)):
                return types.int64 if is_comparison else left
            return None

        return infer_type

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type, value_type = signature.args
        right = _to_vector(context, builder, values[1], value_type, vector_type)
        result = emit(builder, vector_type.dtype, values[0], right)
        return builder.bitcast(result, _MASK) if is_comparison else result

    extending.type_callable(function)(make_typer)
    for right in (SimdVector, types.Number):
        extending.lower_builtin(function, SimdVector, right)(generate_code)  # type: ignore[no-untyped-call]


def _make_arithmetic_emitter(name: str) -> Callable[..., Any]:
    # Float32 only computes bounds, so it may fuse operations. Float64 rounds each, as NumPy does.
    return lambda builder, dtype, left, right: getattr(builder, name)(
        left, right, flags=["contract"] * (dtype == types.float32)
    )


def _make_comparison_emitter(predicate: str) -> Callable[..., Any]:
    return lambda builder, dtype, left, right: (
        builder.fcmp_ordered if isinstance(dtype, types.Float) else builder.icmp_signed
    )(predicate, left, right)


_register_operator(operator.add, _make_arithmetic_emitter("fadd"))
_register_operator(operator.sub, _make_arithmetic_emitter("fsub"))
_register_operator(operator.mul, _make_arithmetic_emitter("fmul"))
_register_operator(operator.truediv, _make_arithmetic_emitter("fdiv"))
_register_operator(operator.and_, lambda builder, _, left, right: builder.and_(left, right))
_register_operator(operator.lshift, lambda builder, _, left, right: builder.shl(left, right))
_register_operator(operator.lt, _make_comparison_emitter("<"), is_comparison=True)
_register_operator(operator.le, _make_comparison_emitter("<="), is_comparison=True)
_register_operator(operator.gt, _make_comparison_emitter(">"), is_comparison=True)
_register_operator(operator.eq, _make_comparison_emitter("=="), is_comparison=True)
# False for NaN, like the other comparisons.
_register_operator(operator.ne, _make_comparison_emitter("!="), is_comparison=True)
