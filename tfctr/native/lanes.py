"""Eight float32 lanes as one numba value, so that a formula's arithmetic is SIMD by construction."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from tfctr.native.runs import FLOATS, call, intrinsic, pick, reduced, splat, vector_at

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


@intrinsic
def load(_: Any, address: Any) -> Any:
    return _lanes(FLOATS), lambda _, builder, __, given: builder.load(
        vector_at(builder, given[0], 0, LANES), align=4
    )


@intrinsic
def store(_: Any, address: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], vector_at(builder, arguments[0], 0, LANES), align=4)

    return types.void(FLOATS, _lanes), build


@intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    """Of lanes, or of one number."""
    if lanes != _lanes:
        return lanes(types.float32), lambda _, builder, __, given: call(
            builder, "llvm.sqrt.f32", ir.FloatType(), *given
        )
    return _lanes(_lanes), lambda _, builder, __, given: call(
        builder, f"llvm.sqrt.v{LANES}f32", _VECTOR, *given
    )


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    return types.float32(_lanes), lambda _, builder, __, given: reduced(builder, given[0])


@intrinsic
def load_records(_: Any, base: Any, offsets: Any) -> Any:
    """Eight records of four numbers, at `base + offsets[i]`, as four columns."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        records = [builder.load(address, align=4) for address in _records(builder, *arguments)]
        pairs = [pick(builder, records[i], range(LANES), records[i + 4]) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, _transposed(builder, pairs))

    return types.UniTuple(_lanes, 4)(FLOATS, offsets), build


@intrinsic
def change_records(_: Any, base: Any, offsets: Any, keep: Any, changes: Any) -> Any:
    """Multiply each such record's first number by `keep`, then add the four columns. A record may recur."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ones, columns = _VECTOR(1.0), [builder.extract_value(arguments[3], i) for i in range(4)]
        parts = _transposed(builder, [arguments[2], ones, ones, ones]), _transposed(builder, columns)
        for i, address in enumerate(_records(builder, *arguments[:2])):
            factor, added = (pick(builder, part[i % 4], range(i // 4 * 4, i // 4 * 4 + 4)) for part in parts)
            kept = builder.fmul(builder.load(address, align=4), factor, flags=("contract",))
            builder.store(builder.fadd(kept, added, flags=("contract",)), address, align=4)

    return types.void(FLOATS, offsets, _lanes, types.UniTuple(_lanes, 4)), build


def _records(builder: Any, base: Any, offsets: Any) -> Iterator[Any]:
    for i in range(LANES):
        offset = builder.load(builder.gep(offsets, [ir.IntType(32)(i)]))
        yield vector_at(builder, builder.gep(base, [offset]), 0, 4)


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Each half of four vectors, as a 4 × 4 matrix."""

    def mixed(one: Any, other: Any, lanes: list[int]) -> Any:
        return pick(builder, one, lanes + [lane + 4 for lane in lanes], other)

    zipped = [
        [mixed(vectors[i], vectors[i + 1], lanes) for i in (0, 2)] for lanes in ([0, 8, 1, 9], [2, 10, 3, 11])
    ]
    return [mixed(one, other, lanes) for one, other in zipped for lanes in ([0, 1, 8, 9], [2, 3, 10, 11])]


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Give lanes an arithmetic operator. Either side may be one number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sides = (x if x.type == _VECTOR else splat(builder, x, LANES) for x in arguments)
            return getattr(builder, instruction)(*sides, flags=("contract",))

        return _lanes(*(side if side == _lanes else types.float32 for side in (left, right))), build

    @overload(operation)
    def on_lanes(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: apply(left, right)) if _lanes in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
