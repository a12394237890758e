"""Pointers for numba, and arithmetic on runs of float32 whose length is a constant.

Each run is unrolled into whole vectors and one narrower tail, with no mask: a masked store is slow on AVX2.
Nothing is checked, and a pointer does not keep its array alive.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Its stubs do not know that callers leave the first argument out.

LINE = 16  # numbers in a cache line, and in the widest vector. LLVM splits it for a narrower CPU.
FLOATS = types.CPointer(types.float32)
_INT = ir.IntType(32)
FAST = {"flags": ("contract", "nsz")}


def vector_at(builder: Any, address: Any, start: int, size: int) -> Any:
    return builder.bitcast(
        builder.gep(address, [_INT(start)]), ir.VectorType(ir.FloatType(), size).as_pointer()
    )


def splat(builder: Any, number: Any, size: int) -> Any:
    empty = ir.Constant(ir.VectorType(number.type, size), None)
    return pick(builder, builder.insert_element(empty, number, _INT(0)), [0] * size)


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def pick(builder: Any, vector: Any, lanes: Any, other: Any = None) -> Any:
    """Lanes beyond the vector's own are those of `other`, by default zeros."""
    mask = ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, other or ir.Constant(vector.type, None), mask)


def reduced(builder: Any, vector: Any) -> Any:
    """The sum of its lanes, in any order."""
    name = f"llvm.vector.reduce.fadd.v{vector.type.count}f32"
    summed = call(builder, name, ir.FloatType(), ir.FloatType()(-0.0), vector)
    summed.fastmath.add("reassoc")
    return summed


def _pieces(size: int) -> Iterator[tuple[int, int]]:
    start = 0
    for width in (LINE, 8, 4, 2, 1):
        while size - start >= width:
            yield start, width
            start += width


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """To an array's first number. It may be indexed, and a number may be added to it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def _advanced(_: Any, address: Any, count: Any) -> Any:
    return address(address, types.int64), lambda _, builder, __, given: builder.gep(given[0], given[1:])


@extending.overload(operator.add)
def _add_to_pointer(address, count):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    return (lambda address, count: _advanced(address, count)) if isinstance(address, types.CPointer) else None


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing a line into the cache. Any address is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = builder.bitcast(arguments[0], cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _INT(0), _INT(2), _INT(1))

    return types.void(address), build


@intrinsic(prefer_literal=True)
def on_stack(_: Any, size: Any) -> Any:
    """Room for a short run, which LLVM can then keep in registers."""
    return FLOATS(size), lambda _, builder, *__: builder.bitcast(
        cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), size.literal_value)),
        ir.FloatType().as_pointer(),
    )


def _writing(size: Any, formula: Callable[..., Any], wraps: bool = False) -> Callable[..., None]:
    """Code that sets each piece of the first argument. The formula gets pieces, and numbers as vectors."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for start, width in _pieces(size.literal_value):
            target = vector_at(builder, arguments[0], start % LINE if wraps else start, width)
            others = [
                builder.load(vector_at(builder, x, start, width), align=4)
                if kind == FLOATS
                else splat(builder, x, width)
                for x, kind in zip(arguments[1:-1], signature.args[1:], strict=False)
            ]
            builder.store(formula(builder, builder.load(target, align=4), *others), target, align=4)

    return build


@intrinsic(prefer_literal=True)
def clear(_: Any, target: Any, size: Any) -> Any:
    return types.void(FLOATS, size), _writing(size, lambda _, old: ir.Constant(old.type, None))


@intrinsic(prefer_literal=True)
def fill(_: Any, target: Any, number: Any, size: Any) -> Any:
    return types.void(FLOATS, types.float32, size), _writing(size, lambda _, __, number: number)


@intrinsic(prefer_literal=True)
def copy_times(_: Any, target: Any, source: Any, factor: Any, size: Any) -> Any:
    """target = source * factor"""
    build = _writing(size, lambda builder, _, source, factor: builder.fmul(source, factor, **FAST))
    return types.void(FLOATS, FLOATS, types.float32, size), build


@intrinsic(prefer_literal=True)
def blend(_: Any, target: Any, keep: Any, source: Any, factor: Any, size: Any) -> Any:
    """target = target * keep + source * factor"""

    def formula(builder: Any, old: Any, keep: Any, source: Any, factor: Any) -> Any:
        return builder.fadd(builder.fmul(old, keep, **FAST), builder.fmul(source, factor, **FAST), **FAST)

    return types.void(FLOATS, types.float32, FLOATS, types.float32, size), _writing(size, formula)


@intrinsic(prefer_literal=True)
def add_squares(_: Any, target: Any, source: Any, factor: Any, size: Any) -> Any:
    """Adds the squares of source * factor to the first LINE numbers of the target, between them."""

    def formula(builder: Any, old: Any, source: Any, factor: Any) -> Any:
        term = builder.fmul(source, factor, **FAST)
        return builder.fadd(old, builder.fmul(term, term, **FAST), **FAST)

    return types.void(FLOATS, FLOATS, types.float32, size), _writing(size, formula, wraps=True)


@intrinsic(prefer_literal=True)
def add_up(_: Any, source: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return reduced(
            builder, builder.load(vector_at(builder, arguments[0], 0, size.literal_value), align=4)
        )

    return types.float32(FLOATS, size), build


@intrinsic(prefer_literal=True)
def dots(_: Any, left: Any, right: Any, size: Any) -> Any:
    """⟨left, right⟩ and ⟨right, right⟩."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def folded(vector: Any, width: int) -> Any:
            while (count := vector.type.count) > width:
                halves = (
                    pick(builder, vector, range(start, start + count // 2)) for start in (0, count // 2)
                )
                vector = builder.fadd(*halves, **FAST)
            return vector if count == width else pick(builder, vector, [min(i, count) for i in range(width)])

        sums = [ir.Constant(ir.VectorType(ir.FloatType(), 1), None)] * 2
        for start, width in _pieces(size.literal_value):
            one, other = (builder.load(vector_at(builder, x, start, width), align=4) for x in arguments[:2])
            products = [builder.fmul(x, other, **FAST) for x in (one, other)]
            sums = [
                builder.fadd(folded(x, width), y, **FAST) if start else y
                for x, y in zip(sums, products, strict=True)
            ]
        # Side by side, the two share their last additions.
        both = folded(pick(builder, folded(sums[0], 4), [0, 4, 1, 5, 2, 6, 3, 7], folded(sums[1], 4)), 2)
        return context.make_tuple(
            builder, signature.return_type, [builder.extract_element(both, _INT(i)) for i in (0, 1)]
        )

    return types.UniTuple(types.float32, 2)(FLOATS, FLOATS, size), build
