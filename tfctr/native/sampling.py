"""One Gibbs sweep over an FM's ids (Freudenthaler et al. 2011), each id's numbers drawn together.

A score is linear in one id's θ = (v, w): it has the slope h = x (S − x v, 1), where S is the row's Σ v x.
So θ is Gaussian given all else, with the precision Λ + Σ p h hᵀ, where p is the precision of a row's target.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import float32 as f32

from tfctr.native.compiling import compiled
from tfctr.native.runs import blend, clear, copy_times, dots, on_stack, pointer, prefetch

_AHEAD = 6  # entries whose rows are being fetched


class Entries(NamedTuple):
    """The design matrix by columns. Those of id j are from `starts[j]` to `starts[j + 1]`, one a row."""

    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray


@compiled
def score_rows(entries: Entries, theta: np.ndarray, sums: np.ndarray) -> None:
    """Set each row of `sums` to S, and then its score without the bias."""
    rank = theta.shape[1] - 1
    sums[:] = 0
    for j in range(len(theta)):
        length = (theta[j, :rank] ** 2).sum()
        for at in range(entries.starts[j], entries.starts[j + 1]):
            row, x = np.uint32(entries.rows[at]), entries.values[at]
            for f in range(rank + 1):
                sums[row, f] += x * theta[j, f]
            sums[row, rank] -= f32(0.5) * x * x * length
    for i in range(len(sums)):
        for f in range(rank):
            sums[i, rank] += f32(0.5) * sums[i, f] * sums[i, f]


@functools.cache
def sweep(rank: int) -> Any:
    size, square = rank + 1, (rank + 1) ** 2

    def draw_ids(
        entries: Entries,
        theta: np.ndarray,  # [ids, size], as is the noise
        noise: np.ndarray,
        groups: np.ndarray,  # [ids]: whose prior each has
        means: np.ndarray,  # [groups, size], as are the priors' precisions
        priors: np.ndarray,
        sums: np.ndarray,  # [rows, size]: S, and then the target less the score
        precisions: np.ndarray,  # [rows]
    ) -> None:
        slope, change, gram = on_stack(size), on_stack(size), on_stack(square)
        lower, last = np.empty((size, size)), len(entries.rows) - 1
        rows, values, solved = pointer(entries.rows), pointer(entries.values), np.empty(size)
        for j in range(len(theta)):
            own, first, stop = pointer(theta) + j * size, entries.starts[j], entries.starts[j + 1]
            if first == stop:
                continue
            clear(gram, square)
            clear(change, size)
            for at in range(first, stop):
                prefetch(pointer(sums) + np.int64(rows[min(at + _AHEAD, last)]) * size)
                row, x = pointer(sums) + np.int64(rows[at]) * size, values[at]
                precision = pointer(precisions)[rows[at]]
                copy_times(slope, row, x, size)
                blend(slope, f32(1), own, -x * x, size)
                slope[rank] = x
                blend(change, f32(1), slope, precision * row[rank], size)
                for a in range(size):
                    blend(gram + a * size, f32(1), slope, precision * slope[a], size)
            prior, mean = pointer(priors) + groups[j] * size, pointer(means) + groups[j] * size
            # With the precision L Lᵀ, the change is L⁻ᵀ (L⁻¹ gradient + noise).
            for a in range(size):
                for b in range(a + 1):
                    left = np.float64(gram[a * size + b])
                    for c in range(b):
                        left -= lower[a, c] * lower[b, c]
                    # The diagonal holds its inverse. Rounding must not take it below the prior's share.
                    lower[a, b] = left * lower[b, b] if b < a else 1 / np.sqrt(max(left, 0.0) + prior[a])
                left = np.float64(change[a] - prior[a] * (own[a] - mean[a]))
                for c in range(a):
                    left -= lower[a, c] * solved[c]
                solved[a] = left * lower[a, a]
            for a in range(rank, -1, -1):
                left = solved[a] + noise[j, a]
                for c in range(a + 1, size):
                    left -= lower[c, a] * solved[c]
                change[a] = solved[a] = left * lower[a, a]
            along = dots(own, change, rank)[0]
            for at in range(first, stop):
                row, x = pointer(sums) + np.int64(rows[at]) * size, values[at]
                row[rank] -= x * (dots(row, change, rank)[0] - x * along + change[rank])
                blend(row, f32(1), change, x, rank)
            blend(own, f32(1), change, f32(1), size)

    return compiled(draw_ids, rank)


@compiled
def positive_normals(means: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws of unit variance, given that they are above zero. The far tail follows Robert 1995."""
    found = np.empty_like(means)
    for i, mean in enumerate(means):
        draw = -1.0
        while draw < 0:
            if not mean < 0:
                draw = mean + random.standard_normal()
                continue
            rate = (np.sqrt(mean * mean + 4.0) - mean) / 2
            draw = random.standard_exponential() / rate
            if 2 * random.standard_exponential() < (draw - 1 / rate) ** 2:
                draw = -1.0
        found[i] = draw
    return found


@compiled
def add_normal_chances(totals: np.ndarray, scores: np.ndarray) -> None:
    for i, score in enumerate(scores):
        totals[i] += math.erfc(-score / math.sqrt(2)) / 2


@compiled
def ridge_weights(entries: Entries, errors: np.ndarray, penalty: float, passes: int) -> np.ndarray:
    """First-order weights that explain the errors, by coordinate descent. The errors keep what is left."""
    weights = np.zeros(len(entries.starts) - 1, np.float32)
    for _ in range(passes):
        for j in range(len(weights)):
            own, slope, curvature = (
                range(entries.starts[j], entries.starts[j + 1]),
                -penalty * weights[j],
                penalty,
            )
            for at in own:
                slope += entries.values[at] * errors[entries.rows[at]]
                curvature += entries.values[at] ** 2
            weights[j] += slope / curvature
            for at in own:
                errors[entries.rows[at]] -= entries.values[at] * slope / curvature
    return weights
