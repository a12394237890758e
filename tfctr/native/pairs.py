"""FFM's pairs, worked on where their blocks lie.

`own` points at `count` neighbouring blocks of `dim` numbers in one field's row. Their partners are in the
rows of `count` other fields, at `base + others[i]`. Both numbers are constants, and the blocks fill a vector.
"""

from typing import Any

from llvmlite import ir
from numba import types

from tfctr.native.runs import FAST, FLOATS, intrinsic, pick, splat, vector_at


def _partners(builder: Any, base: Any, others: Any, dim: int, count: int) -> tuple[list[Any], Any]:
    """Their addresses, and their numbers side by side. `count` is a power of two."""
    offsets = (builder.load(builder.gep(others, [ir.IntType(32)(i)])) for i in range(count))
    addresses = [vector_at(builder, builder.gep(base, [offset]), 0, dim) for offset in offsets]
    parts = [builder.load(address, align=4) for address in addresses]
    while len(parts) > 1:
        parts = [
            pick(builder, a, range(2 * a.type.count), b) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return addresses, parts[0]


def _plus_product(builder: Any, summed: Any, left: Any, right: Any) -> Any:
    return builder.fadd(summed, builder.fmul(left, right, **FAST), **FAST)


@intrinsic(prefer_literal=True)
def add_pairs(
    _: Any, products: Any, squares: Any, own: Any, base: Any, others: Any, dim: Any, count: Any
) -> Any:
    """Lane by lane: products += own * partners, and squares += own² + partners²."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        size = max(dim.literal_value, 1) * count.literal_value
        _, theirs = _partners(
            builder, arguments[3], arguments[4], max(dim.literal_value, 1), count.literal_value
        )
        to_products, to_squares, mine = (vector_at(builder, x, 0, size) for x in arguments[:3])
        mine = builder.load(mine, align=4)
        builder.store(
            _plus_product(builder, builder.load(to_products, align=4), mine, theirs), to_products, align=4
        )
        both = _plus_product(builder, builder.fmul(mine, mine, **FAST), theirs, theirs)
        builder.store(builder.fadd(builder.load(to_squares, align=4), both), to_squares, align=4)

    return types.void(FLOATS, FLOATS, FLOATS, FLOATS, others, dim, count), build


@intrinsic(prefer_literal=True)
def step_pairs(
    _: Any,
    own: Any,
    keep: Any,
    move: Any,
    base: Any,
    others: Any,
    keeps: Any,
    moves: Any,
    dim: Any,
    count: Any,
) -> Any:
    """own = own * keep + partners * move, and the same for the partners, by `keeps` and `moves`.

    Those have a number for each lane, or just one if there is one partner.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        k, blocks = max(dim.literal_value, 1), count.literal_value
        addresses, theirs = _partners(builder, arguments[3], arguments[4], k, blocks)
        mine = builder.load(target := vector_at(builder, arguments[0], 0, k * blocks), align=4)
        keep, move = (splat(builder, x, k * blocks) for x in arguments[1:3])
        builder.store(_plus_product(builder, builder.fmul(mine, keep, **FAST), theirs, move), target, align=4)
        keep, move = (
            builder.load(vector_at(builder, x, 0, k * blocks), align=4)
            if blocks > 1
            else splat(builder, builder.load(x), k)
            for x in arguments[5:7]
        )
        moved = _plus_product(builder, builder.fmul(theirs, keep, **FAST), mine, move)
        for i, address in enumerate(addresses):
            builder.store(pick(builder, moved, range(i * k, (i + 1) * k)), address, align=4)

    return types.void(FLOATS, types.float32, types.float32, FLOATS, others, FLOATS, FLOATS, dim, count), build
