"""One pass of AdaGrad over rows, for FFM. FM is the case of one field, and Linear that of no factors.

With S[f, g] = Σ_{i in f} v_{i,g} x_i, the pair sum is ½ (Σ_{f,g} ⟨S[f,g], S[g,f]⟩ − Σ_i ‖v_{i,f_i} x_i‖²),
and its gradient for v_{i,g} is x_i (S[g, f_i] − [g = f_i] v_{i,g} x_i).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba import float32 as f32

from tfctr.solvers.lanes import WIDTH, load, only, prefetch, store, total, zeros

# A table row's four numbers besides its factors, side by side so that they cost one cache line.
WEIGHT, WEIGHT_SQUARES, FACTOR_SQUARES, TOUCHES = range(4)
# Every number that a row touches adds noise to its score. Past these counts (Σx², and k Σx²), the rate
# falls so that the sum stays the same. Without that, a log with hundreds of fields diverges.
WEIGHTS_AT_FULL_RATE, FACTORS_AT_FULL_RATE = 16, 128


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

    @numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "arcp", "afn", "nsz"})
    def run_pass(
        ids: np.ndarray,  # [rows, slots]
        values: np.ndarray,  # [rows or 1, slots], as are fields
        fields: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,  # [rows or 1]
        offsets: np.ndarray,  # [fields], as are sizes
        sizes: np.ndarray,
        table: np.ndarray,  # [table rows * width]
        state: np.ndarray,  # [table rows, 4]
        bias: np.ndarray,  # the bias and its sum of squared gradients
        seen: int,  # rows before these, in all threads
        threads: int,
        step: Step,
    ) -> float:
        slots, loss = ids.shape[1], 0.0
        sums, crossed = np.empty(num_fields * width, np.float32), np.empty(num_fields * width, np.float32)
        slope = np.empty(width, np.float32)
        rows, xs, owners = np.empty(slots, np.uint32), np.empty(slots, np.float32), np.empty(slots, np.uint32)
        for example in range(len(ids)):
            count, ahead = 0, min(example + 1, len(ids) - 1)
            for slot in range(slots):
                field, id_ = fields[min(example, len(fields) - 1), slot], ids[example, slot]
                if 0 <= field < len(sizes) and 0 <= id_ < sizes[field]:
                    rows[count], xs[count] = offsets[field] + id_, values[min(example, len(values) - 1), slot]
                    owners[count] = field
                    count += 1
                field = fields[min(ahead, len(fields) - 1), slot]
                row = offsets[field if 0 <= field < len(sizes) else 0] + ids[ahead, slot]
                prefetch(state, row * 4)
                for j in range(0, width, WIDTH):
                    prefetch(table, row * width + j)

            sums[:] = 0
            linear, norm, pairs = bias[0], f32(0), zeros()
            for i in range(count):
                x, start, f = xs[i], np.int64(rows[i]) * width, np.int64(owners[i]) if num_fields > 1 else 0
                linear += state[rows[i], WEIGHT] * x
                norm += x * x
                for j in range(0, width, WIDTH):
                    term = load(table, start + j, width - j) * x
                    store(sums, f * width + j, width - j, load(sums, f * width + j, width - j) + term)
                for j in range(0, dim, WIDTH):
                    term = load(table, start + f * dim + j, dim - j) * x
                    pairs = pairs - term * term
            for f in range(num_fields):
                for g in range(num_fields):
                    for j in range(0, dim, WIDTH):
                        store(
                            crossed,
                            f * width + g * dim + j,
                            dim - j,
                            load(sums, g * width + f * dim + j, dim - j),
                        )
            for j in range(0, num_fields * width, WIDTH):
                pairs = pairs + load(sums, j, num_fields * width - j) * load(
                    crossed, j, num_fields * width - j
                )
            pair_scale = f32(1) / norm if step.normalize and norm > 0 else f32(1)
            score = step.scale * (linear + f32(0.5) * pair_scale * total(pairs)) + step.shift

            label, weight = labels[example], weights[min(example, len(weights) - 1)]
            if step.logistic:
                tail = np.exp(-abs(score))
                loss += weight * (max(score, f32(0)) - score * label + np.log1p(tail))
                error = step.scale * weight * ((f32(1) if score > 0 else tail) / (f32(1) + tail) - label)
            else:
                loss += weight * (score - label) ** 2
                error = step.scale * weight * f32(2) * (score - label)

            if step.rate == 0:
                continue
            bias[1] += error * error
            bias[0] -= step.linear_rate * error / np.sqrt(bias[1])
            linear_rate = step.linear_rate * min(f32(1), np.sqrt(f32(WEIGHTS_AT_FULL_RATE) / norm))
            factor_rate = step.rate * min(f32(1), np.sqrt(f32(FACTORS_AT_FULL_RATE) / (norm * f32(dim))))
            rows_so_far = f32(seen + example * threads + 1)
            for i in range(count):
                x, start, f = xs[i], np.int64(rows[i]) * width, np.int64(owners[i]) if num_fields > 1 else 0
                row = rows[i]
                # A row takes the whole table's L2 for all the examples that do not touch it. The penalty
                # is applied implicitly, so that a rare row shrinks towards zero and never past it.
                state[row, TOUCHES] += f32(1)
                share = rows_so_far / state[row, TOUCHES]
                state[row, WEIGHT_SQUARES] += (error * x) ** 2
                rate = linear_rate / np.sqrt(state[row, WEIGHT_SQUARES])
                state[row, WEIGHT] = (state[row, WEIGHT] - rate * error * x) / (
                    f32(1) + rate * f32(2) * share * step.linear_l2
                )
                if width == 0:
                    continue
                squares = zeros()
                for j in range(0, width, WIDTH):
                    own = only(load(table, start + j, width - j), f * dim - j, f * dim + dim - j)
                    gradient = (load(crossed, f * width + j, width - j) - own * x) * (error * pair_scale * x)
                    squares = squares + gradient * gradient
                    store(slope, j, width - j, gradient)
                state[row, FACTOR_SQUARES] += total(squares) / f32(width)
                rate = factor_rate / np.sqrt(state[row, FACTOR_SQUARES])
                share = np.sqrt(share) if step.l2_by_frequency else share
                keep = f32(1) / (f32(1) + rate * f32(2) * share * step.l2)
                for j in range(0, width, WIDTH):
                    moved = load(table, start + j, width - j) - load(slope, j, width - j) * rate
                    store(table, start + j, width - j, moved * keep)
        return loss

    return run_pass
