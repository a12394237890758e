"""From slots to fields."""

import itertools
from typing import Any

import numpy as np
from keras import ops

from tfctr.layers.slots import Tensor

_MOST_RUNS = 8  # With more, one segment sum is fewer ops than a sum for each run.


def pool_fields(x: Tensor, fields: Any, num_fields: int) -> Tensor:
    """Sum each field's slots: `[batch, slots, ...]` to `[batch, num_fields, ...]`.

    Args:
        x: A tensor with one entry for each slot, such as the embeddings.
        fields: Each slot's field: a sequence that holds for all rows, or a `[batch, slots]` tensor.
        num_fields: The number of fields.

    Examples:
        >>> np.asarray(pool_fields(np.array([[1.0, 2.0, 4.0]], "float32"), (0, 1, 1), 2)).tolist()
        [[1.0, 6.0]]
    """
    if not ops.is_tensor(fields):
        fields = np.asarray(fields, np.int32)
        if fields.ndim == 1 and (np.diff(fields) >= 0).all():
            counts = np.bincount(fields, minlength=num_fields).tolist()
            runs = [(len(list(run)), slots) for slots, run in itertools.groupby(counts)]
            if len(runs) <= _MOST_RUNS and min(counts) > 0:
                return _pool_runs(x, runs)
    size, inner = ops.shape(x)[0], tuple(x.shape[2:])
    segments = ops.arange(size, dtype="int32")[:, None] * num_fields + ops.cast(fields, "int32")
    pooled = ops.segment_sum(ops.reshape(x, (-1, *inner)), ops.reshape(segments, (-1,)), size * num_fields)
    return ops.reshape(pooled, (-1, num_fields, *inner))


def _pool_runs(x: Tensor, runs: list[tuple[int, int]]) -> Tensor:
    """Pool runs of neighbouring fields, each given as (number of fields, slots of each)."""
    ends = np.cumsum([count * slots for count, slots in runs]).tolist()
    parts = ops.split(x, ends[:-1], axis=1) if len(runs) > 1 else [x]
    pooled = [
        part if slots == 1 else ops.sum(ops.reshape(part, (-1, count, slots, *x.shape[2:])), axis=2)
        for part, (count, slots) in zip(parts, runs, strict=True)
    ]
    return ops.concatenate(pooled, axis=1) if len(runs) > 1 else pooled[0]
