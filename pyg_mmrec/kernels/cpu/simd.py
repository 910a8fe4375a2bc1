"""Float32 vectors for Numba loops, as portable LLVM vector types.

LLVM neither keeps a row's sum in registers nor turns a comparison into a bit mask by
itself. `lanes` must be a compile-time constant, and nothing checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _get_vector_address(
    context: Any, builder: Any, signature: Any, args: Any, vector: Vector
) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = context.get_value_type(vector).as_pointer()
    return builder.bitcast(builder.gep(data, [args[1]]), pointer)


@intrinsic(prefer_literal=True)
def load_vector(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """``array.flat[start : start + lanes]`` of a contiguous array."""
    vector = Vector(lanes.literal_value)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_vector_address(context, builder, signature, args, vector)
        return builder.load(address, align=4)

    return vector(array, types.int64, lanes), emit_ir


@intrinsic
def store_vector(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_vector_address(context, builder, signature, args, vector)
        builder.store(args[2], address, 4)

    return types.void(array, types.int64, vector), emit_ir


@intrinsic(prefer_literal=True)
def splat_scalar(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(lanes.literal_value)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty, lane = context.get_value_type(vector)(None), ir.IntType(32)
        first = builder.insert_element(empty, args[0], lane(0))
        return builder.shuffle_vector(
            first, first, ir.VectorType(lane, vector.lanes)(None)
        )

    return vector(types.float32, lanes), emit_ir


@intrinsic
def multiply_add_vectors(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return a(a, a, a), emit_ir


@intrinsic
def compare_greater_equal(_: Any, a: Any, b: Any) -> Any:
    """The bit mask of ``a >= b``, for 64 lanes."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(64))

    return types.uint64(a, a), emit_ir


@intrinsic
def count_trailing_zeros(_: Any, mask: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.uint64), emit_ir


@intrinsic(prefer_literal=True)
def prefetch_vector(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Prefetches the memory that :func:`load_vector` would read."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        address = _get_vector_address(context, builder, signature, args, Vector(1))
        for offset in range(0, 4 * lanes.literal_value, 64):
            line = builder.gep(builder.bitcast(address, byte), [flag(offset)])
            builder.call(hint, [line, flag(0), flag(3), flag(1)])  # Read, keep, data.

    return types.void(array, types.int64, lanes), emit_ir


@intrinsic
def stream_vector(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """A non-temporal, 64-byte aligned store. End with :func:`fence_memory`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_vector_address(context, builder, signature, args, vector)
        hint = builder.module.add_metadata([ir.IntType(32)(1)])
        builder.store(args[2], address, 64).set_metadata("nontemporal", hint)

    return types.void(array, types.int64, vector), emit_ir


@intrinsic
def fence_memory(_: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")

    return types.void(), emit_ir
