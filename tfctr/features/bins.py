"""Quantile bins, and the bounds that keep encoded numbers finite."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfctr.features.base import (
    MISSING,
)
from tfctr.lazy import tf

BOUND = 5.0  # a normalised value stays within ±BOUND
PRESENT = 1  # the first id after MISSING
LARGEST = float(np.finfo(np.float32).max)
DIVISORS = 1e-30, 1e30  # Between these, a float32 and its reciprocal are neither 0 nor infinite.
_TAIL_RATIO, _FEWEST_IN_A_TAIL = 1.5, 30


def default_bins(rows: int) -> int:
    return int(np.clip(rows ** (1 / 3) / 2, 4, 100))


def quantile_edges(sample: np.ndarray, bins: int) -> list[float]:
    """The lowest value of each bin but the first. A frequent value gets a bin of its own."""
    distinct = np.unique(sample)
    if len(distinct) <= bins:
        return distinct[1:].tolist()
    edges, repeats = np.unique(sample[len(sample) * np.arange(bins) // bins], return_counts=True)
    after_frequent = np.searchsorted(distinct, edges[repeats > 1]) + 1
    return np.union1d(edges[1:], distinct[after_frequent[after_frequent < len(distinct)]]).tolist()


def tail_edges(sample: np.ndarray, bins: int) -> np.ndarray:
    """Edges that divide the two outer bins ever more finely. Rare events and large labels lie there."""
    sizes = len(sample) / bins / _TAIL_RATIO ** np.arange(1, 40)
    sizes = sizes[sizes >= _FEWEST_IN_A_TAIL].astype(int)
    edges = sample[np.r_[sizes, -sizes]]
    return edges[edges > sample[:1]]


def bin_ids(numbers: tf.Tensor, edges: Sequence[Sequence[float]]) -> tf.Tensor:
    """The id of each number's bin. `numbers` is `[columns, batch]`, with a list of edges a column."""
    padded = np.full((len(edges), max(map(len, edges)) + 1), np.inf, numbers.dtype.as_numpy_dtype)
    for row, column_edges in zip(padded, edges, strict=True):
        row[: len(column_edges)] = column_edges
    bins = tf.raw_ops.UpperBound(sorted_inputs=padded, values=tf.minimum(numbers, LARGEST))
    return tf.where(tf.math.is_nan(numbers), MISSING, bins + PRESENT)
