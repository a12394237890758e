"""Confidence intervals by resampling. Rows go into a few hundred buckets, and the buckets are resampled."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfctr.chunks import Chunk, take

_BUCKETS, _RESAMPLES = 200, 2000


def resampled_means(scored: Chunk, measure: Callable[[Chunk], float]) -> np.ndarray:
    """A mean over rows, such as a loss, for each of many resamples.

    The resamples depend only on the rows' number and groups, so two models on the same rows are paired.
    """
    rows = np.arange(len(scored["labels"]))
    units = np.unique(scored["groups"], return_inverse=True)[1] if "groups" in scored else rows
    order = np.argsort(units % _BUCKETS, kind="stable")
    buckets = [take(scored, part) for part in np.split(order, np.cumsum(np.bincount(units % _BUCKETS))[:-1])]
    values = np.array([measure(bucket) for bucket in buckets])
    sizes = np.array(
        [bucket["weights"].sum() if "weights" in bucket else len(bucket["labels"]) for bucket in buckets]
    )
    sizes = np.where(np.isnan(values), 0, sizes)
    drawn = np.random.default_rng(0).integers(0, len(buckets), (_RESAMPLES, len(buckets)))
    return (np.nan_to_num(values) * sizes)[drawn].sum(axis=1) / np.maximum(sizes[drawn].sum(axis=1), 1e-30)
