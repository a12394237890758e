"""One pass of AdaGrad over rows, for FFM. FM is the case of one field, and Linear that of no factors.

With S[f, g] = Σ_{i in f} v_{i,g} x_i, the pair sum is ½ (Σ_{f,g} ⟨S[f,g], S[g,f]⟩ − Σ_i ‖v_{i,f_i} x_i‖²),
and its gradient for v_{i,g} is x_i (S[g, f_i] − [g = f_i] v_{i,g} x_i).
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import float32 as f32

from tfctr.solvers.lanes import WIDTH, aligned_zeros, load, only, prefetch, store, swap, total, window, zeros

# A table row's four numbers besides its factors, side by side so that they cost one cache line.
WEIGHT, WEIGHT_SQUARES, FACTOR_SQUARES, TOUCHES = range(4)
# Every number that a row touches adds noise to its score. Past these counts (Σx², and k Σx²), the rate
# falls so that the sum stays the same. Without that, a log with hundreds of fields diverges.
WEIGHTS_AT_FULL_RATE, FACTORS_AT_FULL_RATE = 16, 128

_SLOT = np.dtype(
    [
        ("factors", np.int64),
        ("state", np.int64),
        ("x", np.float32),
        ("field", np.int32),
        ("squares", np.float32),
    ],
    align=True,
)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp", "afn", "nsz"}}


class Rows(NamedTuple):
    """Arrays of one row stand for all rows."""

    ids: np.ndarray  # [rows, slots]
    values: np.ndarray
    fields: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Memory(NamedTuple):
    """Where one thread finds each id's numbers.

    Its own copies of hot rows lie in other arrays. They are reached by indices beyond `table` and `state`,
    on purpose, so that the inner loops need no branch.
    """

    offsets: np.ndarray  # [fields], as are sizes
    sizes: np.ndarray
    table: np.ndarray  # [table rows * width]
    state: np.ndarray  # [table rows * 4]
    bias: np.ndarray  # the bias, and its sum of squared gradients
    places: np.ndarray  # [table rows]: a row's place in this thread's own copies, or 0
    own_table: int  # where those copies start, counted from the start of `table`
    own_state: int


class Step(NamedTuple):
    rate: np.float32  # 0 only measures the loss
    linear_rate: np.float32  # 0 for a model with no linear term
    l2: np.float32
    linear_l2: np.float32
    scale: np.float32  # the model's calibration
    shift: np.float32
    logistic: bool
    normalize: bool
    l2_by_frequency: bool


@functools.cache
def compile_pass(num_fields: int, dim: int) -> Callable[..., float]:
    """The kernel for one shape of table row. Constant sizes let LLVM unroll its loops."""
    width = num_fields * dim
    stride = -(-width // WIDTH) * WIDTH

    def run_pass(rows: Rows, memory: Memory, step: Step, seen: int, threads: int) -> float:
        """Return the summed loss. `seen` rows came before these, and `threads` such passes run at once."""
        table, state, bias, loss = memory.table, memory.state, memory.bias, 0.0
        sums, slots = aligned_zeros(num_fields * stride), np.empty((2, rows.ids.shape[1]), _SLOT)
        next_count = _locate(rows, 0, memory, slots[0], width)
        for example in range(len(rows.ids)):
            count, now = next_count, slots[example & 1]
            next_count = _locate(
                rows, min(example + 1, len(rows.ids) - 1), memory, slots[~example & 1], width
            )

            sums[:] = 0
            linear, norm, pairs = bias[0], f32(0), zeros()
            for i in range(count):
                x, start, f = now[i].x, now[i].factors, now[i].field if num_fields > 1 else 0
                linear, norm = linear + window(state, now[i].state)[WEIGHT] * x, norm + x * x
                for j in range(0, width, WIDTH):
                    term = load(table, start + j, width - j) * x
                    store(sums, f * stride + j, WIDTH, load(sums, f * stride + j, WIDTH) + term)
            for f in range(num_fields):
                for g in range(f):  # Mirrored in place, so that it stays in the first-level cache.
                    swap(sums, f * stride + g * dim, g * stride + f * dim, dim)
            for i in range(count):
                x, start, f = now[i].x, now[i].factors, now[i].field if num_fields > 1 else 0
                products, squares = zeros(), zeros()
                for j in range(0, width, WIDTH):
                    factors = load(table, start + j, width - j)
                    slope = _slope(sums, factors, x, f * stride + j, f * dim - j, dim)
                    products, squares = products + factors * slope, squares + slope * slope
                pairs, now[i].squares = pairs + products * x, total(squares)
            pair_scale = f32(1) / norm if step.normalize and norm > 0 else f32(1)
            row_loss, error = _loss(rows, example, linear + f32(0.5) * pair_scale * total(pairs), step)
            loss += row_loss
            if step.rate == 0:
                continue

            bias[1] += error * error
            bias[0] -= step.linear_rate * error / np.sqrt(bias[1])
            linear_rate = step.linear_rate * min(f32(1), np.sqrt(f32(WEIGHTS_AT_FULL_RATE) / norm))
            factor_rate = step.rate * min(f32(1), np.sqrt(f32(FACTORS_AT_FULL_RATE) / (norm * f32(dim))))
            rows_so_far = f32(seen + example * threads + 1)
            for i in range(count):
                x, start, f = now[i].x, now[i].factors, now[i].field if num_fields > 1 else 0
                numbers = window(state, now[i].state)
                # A row takes the whole table's L2 for all the examples that do not touch it. The penalty
                # is applied implicitly, so that a rare row shrinks towards zero and never past it.
                numbers[TOUCHES] += f32(1)
                share = rows_so_far / numbers[TOUCHES]
                numbers[WEIGHT_SQUARES] += (error * x) ** 2
                root, decay = np.sqrt(numbers[WEIGHT_SQUARES]), f32(2) * linear_rate * share * step.linear_l2
                numbers[WEIGHT] = (numbers[WEIGHT] * root - linear_rate * error * x) / (root + decay)
                if width == 0:
                    continue
                push = error * pair_scale * x
                numbers[FACTOR_SQUARES] += push * push * now[i].squares / f32(width)
                root, share = (
                    np.sqrt(numbers[FACTOR_SQUARES]),
                    np.sqrt(share) if step.l2_by_frequency else share,
                )
                inverse = f32(1) / (root + f32(2) * factor_rate * share * step.l2)
                for j in range(0, width, WIDTH):
                    factors = load(table, start + j, width - j)
                    slope = _slope(sums, factors, x, f * stride + j, f * dim - j, dim)
                    moved = factors * (root * inverse) - slope * (push * factor_rate * inverse)
                    store(table, start + j, width - j, moved)
        return loss

    # A cache of its own for each shape: numba takes no lock, so two processes could swap shared entries.
    run_pass.__qualname__ = f"run_pass_{num_fields}_{dim}"
    kernel = numba.njit(nogil=True, **_OPTIONS)(run_pass)
    with contextlib.suppress(RuntimeError):  # Nowhere to write, as in a read-only container.
        kernel.enable_caching()
    return kernel


@numba.njit(inline="always", **_OPTIONS)
def _slope(mirrored: np.ndarray, factors: Any, x: Any, start: int, own: int, dim: int) -> Any:
    """The pair sum's gradient over x, for some lanes of a slot's factors. Its own field's start at `own`."""
    return load(mirrored, start, WIDTH) - only(factors, own, own + dim) * x


@numba.njit(inline="always", **_OPTIONS)
def _locate(rows: Rows, example: int, memory: Memory, slots: Any, width: int) -> int:
    """List a row's slots that are not padding, start fetching their numbers, and return their count."""
    count, fields, values = 0, min(example, len(rows.fields) - 1), min(example, len(rows.values) - 1)
    for slot in range(rows.ids.shape[1]):
        field, id_ = rows.fields[fields, slot], rows.ids[example, slot]
        if 0 <= field < len(memory.sizes) and 0 <= id_ < memory.sizes[field]:
            row = memory.offsets[field] + id_
            place = np.int64(memory.places[np.uint32(row)])
            factors = memory.own_table + place * width if place else row * width
            state = memory.own_state + place * 4 if place else row * 4
            found = slots[np.uint32(count)]
            found.factors, found.state, found.x, found.field = (
                factors,
                state,
                rows.values[values, slot],
                field,
            )
            count += 1
            prefetch(memory.state, state)
            for j in range(0, width, WIDTH):
                prefetch(memory.table, factors + j)
    return count


@numba.njit(inline="always", **_OPTIONS)
def _loss(rows: Rows, example: int, raw_score: Any, step: Step) -> tuple[Any, Any]:
    """A row's loss, and its derivative by the raw score."""
    score, label = step.scale * raw_score + step.shift, rows.labels[example]
    weight = rows.weights[min(example, len(rows.weights) - 1)]
    if step.logistic:
        tail = np.exp(-abs(score))
        loss = max(score, f32(0)) - score * label + np.log1p(tail)
        slope = (f32(1) if score > 0 else tail) / (f32(1) + tail) - label
    else:
        loss, slope = (score - label) * (score - label), f32(2) * (score - label)
    return weight * loss, weight * step.scale * slope
