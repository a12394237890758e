"""A table's rows: reading them, their gradient, and Adam's step on them."""

import functools
from typing import Any

import numpy as np
from numba import float32 as f32

from tfctr.native.compiling import compiled, inlined
from tfctr.native.lanes import LANES, load, sqrt, store
from tfctr.native.runs import LINE, blend, clear, copy_times, pointer, prefetch

_AHEAD = 8  # rows that are being fetched


@functools.cache
def gather(width: int) -> Any:
    def gather_rows(
        start: int, stop: int, out: np.ndarray, table: np.ndarray, rows: np.ndarray, scale: np.ndarray
    ) -> None:
        each = rows.size // max(len(rows), 1)
        for i in range(start * each, stop * each):
            later = np.int64(pointer(rows)[min(i + 2 * _AHEAD, rows.size - 1)])
            for at in range(later * width, (later + 1) * width + (LINE - 1) * (LINE % width > 0), LINE):
                prefetch(pointer(table) + at)
            row = np.int64(pointer(rows)[i])
            if 0 <= row < len(table):
                copy_times(pointer(out) + i * width, pointer(table) + row * width, pointer(scale)[i], width)
            else:
                clear(pointer(out) + i * width, width)

    return compiled(gather_rows, width)


@compiled
def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and each one's position among them counted from 1. Padding has position 0."""
    bits = 4
    while 1 << bits < 2 * len(rows):
        bits += 1
    seen, distinct, positions = (
        np.zeros(1 << bits, np.int32),
        np.empty(len(rows) + 1, np.int32),
        np.zeros_like(rows),
    )
    count = 0
    for i in range(len(rows)):
        if rows[i] >= 0:
            place = np.uint64(rows[i]) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
            while seen[place] and distinct[np.uint32(seen[place])] != rows[i]:
                place = (place + np.uint64(1)) & np.uint64(len(seen) - 1)
            if not seen[place]:
                count += 1
                seen[place], distinct[count] = count, rows[i]
            positions[i] = seen[place]
    return distinct[1 : count + 1], positions


@functools.cache
def row_sums(width: int) -> Any:
    def sum_rows(
        start: int, stop: int, sums: np.ndarray, vectors: np.ndarray, scale: np.ndarray, positions: np.ndarray
    ) -> None:
        """The sum of `vectors * scale` at the positions after `start`, up to `stop`."""
        for row in range(start, stop):
            clear(pointer(sums) + row * width, width)
        for i in range(positions.size):
            position = np.int64(pointer(positions)[i]) - 1
            if start <= position < stop:
                blend(
                    pointer(sums) + position * width,
                    f32(1),
                    pointer(vectors) + i * width,
                    pointer(scale)[i],
                    width,
                )

    return compiled(sum_rows, width)


@functools.cache
def adam(width: int) -> Any:
    """`SparseAdam`'s step, as `SparseOptimizer.update_step` takes it in plain ops."""

    def adam_rows(
        start: int,
        stop: int,
        table: np.ndarray,
        momenta: np.ndarray,
        velocities: np.ndarray,
        touches: np.ndarray,
        rows: np.ndarray,
        gradient: np.ndarray,
        numbers: np.ndarray,
    ) -> None:
        steps, learning_rate, penalty, beta_1, beta_2, epsilon = (
            numbers[0],
            numbers[1],
            numbers[2],
            numbers[3],
            numbers[4],
            numbers[5],
        )
        log_1, log_2 = np.log(beta_1), np.log(beta_2)
        for i in range(start, stop):
            later = np.int64(rows[min(i + _AHEAD, stop - 1)])
            prefetch(pointer(touches) + later)
            for at in range(later * width, (later + 1) * width + (LINE - 1) * (LINE % width > 0), LINE):
                prefetch(pointer(table) + at)
                prefetch(pointer(momenta) + at)
                prefetch(pointer(velocities) + at)
            row = np.int64(rows[i])
            count = touches[row] = touches[row] + f32(1)
            rate = learning_rate * np.sqrt(f32(1) - np.exp(count * log_2))
            pull, decay = (f32(0), rate * penalty * steps / count) if count < steps else (penalty, f32(0))
            given = beta_1, beta_2, epsilon, rate / (f32(1) - np.exp(count * log_1)), pull, decay
            w, m, v = (
                pointer(table) + row * width,
                pointer(momenta) + row * width,
                pointer(velocities) + row * width,
            )
            g = pointer(gradient) + i * width
            for j in range(0, width - width % LANES, LANES):
                moved = _adam(load(w + j), load(g + j), load(m + j), load(v + j), given)
                store(w + j, moved[0])
                store(m + j, moved[1])
                store(v + j, moved[2])
            for j in range(width - width % LANES, width):
                w[j], m[j], v[j] = _adam(w[j], g[j], m[j], v[j], given)

    return compiled(adam_rows, width)


@inlined
def _adam(weights: Any, slope: Any, old_momentum: Any, old_velocity: Any, given: Any) -> tuple[Any, Any, Any]:
    beta_1, beta_2, epsilon, rate, pull, decay = given
    gradient = slope + weights * pull
    momentum = old_momentum * beta_1 + gradient * (f32(1) - beta_1)
    velocity = old_velocity * beta_2 + gradient * gradient * (f32(1) - beta_2)
    resistance = sqrt(velocity) + epsilon
    return (weights * resistance - momentum * rate) / (resistance + decay), momentum, velocity
