"""The interaction layers' sums and gradients for a range of a batch's rows, each in one pass over memory."""

import functools
from typing import Any

import numpy as np
from numba import float32 as f32

from tfctr.native.compiling import compiled
from tfctr.native.runs import LINE, add_squares, add_up, blend, clear, copy_times, dots, on_stack, pointer


@functools.cache
def fm_pairs(slots: int, dim: int) -> tuple[Any, Any]:
    """For `[batch, slots, dim]`: Σ_{i<j} ⟨x_i, x_j⟩, and its gradient."""

    def fm_sum(start: int, stop: int, out: np.ndarray, x: np.ndarray) -> None:
        sums, squares = on_stack(dim), on_stack(LINE)
        for row in range(start, stop):
            clear(sums, dim)
            clear(squares, LINE)
            for at in range(row * slots * dim, (row + 1) * slots * dim, dim):
                blend(sums, f32(1), pointer(x) + at, f32(1), dim)
                add_squares(squares, pointer(x) + at, f32(1), dim)
            pointer(out)[row] = f32(0.5) * (dots(sums, sums, dim)[0] - add_up(squares, LINE))

    def fm_gradient(start: int, stop: int, out: np.ndarray, x: np.ndarray, upstream: np.ndarray) -> None:
        sums = on_stack(dim)
        for row in range(start, stop):
            clear(sums, dim)
            for at in range(row * slots * dim, (row + 1) * slots * dim, dim):
                blend(sums, f32(1), pointer(x) + at, f32(1), dim)
            times = pointer(upstream)[row]
            for at in range(row * slots * dim, (row + 1) * slots * dim, dim):
                copy_times(pointer(out) + at, pointer(x) + at, -times, dim)
                blend(pointer(out) + at, f32(1), sums, times, dim)

    return compiled(fm_sum, slots, dim), compiled(fm_gradient, slots, dim)


@functools.cache
def crossed(fields: int, dim: int, diagonal: bool) -> tuple[Any, Any]:
    """For `[batch, fields, fields, dim]`: ½ Σ_{f,g} ⟨x[f,g], x[g,f]⟩, and its gradient."""
    width = fields * dim

    def crossed_sum(start: int, stop: int, out: np.ndarray, x: np.ndarray) -> None:
        column = on_stack(width)
        for row in range(start, stop):
            own, summed = pointer(x) + row * fields * width, f32(0)
            for f in range(fields):
                for g in range(fields):
                    copy_times(column + g * dim, own + (g * width + f * dim), f32(1), dim)
                if not diagonal:
                    clear(column + f * dim, dim)
                summed += dots(own + f * width, column, width)[0]
            pointer(out)[row] = f32(0.5) * summed

    def crossed_gradient(start: int, stop: int, out: np.ndarray, x: np.ndarray, upstream: np.ndarray) -> None:
        for row in range(start, stop):
            own, mirrored = pointer(x) + row * fields * width, pointer(out) + row * fields * width
            for f in range(fields):
                for g in range(fields):
                    copy_times(
                        mirrored + (f * width + g * dim),
                        own + (g * width + f * dim),
                        pointer(upstream)[row],
                        dim,
                    )
                if not diagonal:
                    clear(mirrored + (f * width + f * dim), dim)

    return compiled(crossed_sum, fields, dim, diagonal), compiled(crossed_gradient, fields, dim, diagonal)
