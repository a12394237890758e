"""Sixteen float32 lanes as one numba value, so that a kernel's arithmetic is SIMD by construction.

LLVM maps them to whatever vector registers the CPU has. Indices are not checked. After editing this file,
touch kernel.py: numba's cache looks only at that one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Its stubs do not know that callers leave the first argument out.

WIDTH = 16
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)
_ZEROS = ir.Constant(_FLOATS, None)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), None)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _INT(0)), empty, ir.Constant(_INTS, None)
    )


def _between(builder: Any, low: Any, high: Any) -> Any:
    lane = builder.sub(ir.Constant(_INTS, list(range(WIDTH))), _splat(builder, builder.trunc(low, _INT)))
    return builder.icmp_unsigned("<", lane, _splat(builder, builder.trunc(builder.sub(high, low), _INT)))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _call(builder: Any, name: str, returns: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **flags)


@intrinsic
def zeros(_: Any) -> Any:
    return _lanes(), lambda *_: _ZEROS


@intrinsic
def load(_: Any, array: Any, start: Any, count: Any) -> Any:
    """`array[start:start + count]`, at most WIDTH of them; the other lanes are 0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())
        mask = _between(builder, arguments[2].type(0), arguments[2])
        return _call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", _FLOATS, address, _INT(4), mask, _ZEROS)

    return _lanes(array, types.int64, types.int64), build


@intrinsic
def store(_: Any, array: Any, start: Any, count: Any, lanes: Any) -> Any:
    """Write the first `count` lanes to `array[start:]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())
        mask = _between(builder, arguments[2].type(0), arguments[2])
        _call(
            builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), arguments[3], address, _INT(4), mask
        )

    return types.void(array, types.int64, types.int64, _lanes), build


@intrinsic
def only(_: Any, lanes: Any, low: Any, high: Any) -> Any:
    """Lanes `low..high-1`, with 0 in the others."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(_between(builder, *arguments[1:]), arguments[0], _ZEROS)

    return _lanes(_lanes, types.int64, types.int64), build


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        return _call(builder, name, _FLOAT, _FLOAT(-0.0), arguments[0], fastmath=("reassoc",))

    return types.float32(_lanes), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing `array[index]` into the second-level cache. Any index is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.void(array, types.int64), build


@intrinsic
def swap(_: Any, array: Any, first: Any, second: Any, count: Any) -> Any:
    """Exchange two runs of `count` numbers, which must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = ir.VectorType(_FLOAT, max(count.literal_value, 1)).as_pointer()
        starts = (_address(context, builder, signature, (arguments[0], start)) for start in arguments[1:3])
        one, other = (builder.bitcast(address, run) for address in starts)
        held = builder.load(one, align=4)
        builder.store(builder.load(other, align=4), one, align=4)
        builder.store(held, other, align=4)

    return types.void(array, types.int64, types.int64, count), build


@intrinsic
def window(_: Any, array: Any, start: Any) -> Any:
    """A pointer to `array[start]`, which may be indexed."""
    return types.CPointer(types.float32)(array, types.int64), _address


@numba.njit(inline="always")
def aligned_zeros(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    padded = np.zeros(size + WIDTH, np.float32)
    skip = (WIDTH - np.int64(padded.ctypes.data) // 4 % WIDTH) % WIDTH
    return padded[skip : skip + size]


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Give lanes an arithmetic operator, whose right side is lanes or one number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            other = arguments[1] if right == _lanes else _splat(builder, arguments[1])
            return getattr(builder, instruction)(arguments[0], other, flags=("contract",))

        return _lanes(_lanes, _lanes if right == _lanes else types.float32), build

    @overload(operation)
    def on_lanes(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: apply(left, right)) if left == _lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
