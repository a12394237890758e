"""Encoded rows in memory, as NumPy arrays by name."""

from collections.abc import Iterable, Mapping

import numpy as np

# "ids", and as needed "values", "fields", "labels", "weights" and "groups"; rows come first in each.
Chunk = dict[str, np.ndarray]
BATCH_KEYS = ("ids", "values", "fields")
ORDER = "order"  # For the fused solver, a chunk may list the rows to train on, which spares copying them.


def batch_of(chunk: Mapping[str, np.ndarray]) -> Chunk:
    return {key: chunk[key] for key in BATCH_KEYS if key in chunk}


def take(chunk: Mapping[str, np.ndarray], rows: np.ndarray) -> Chunk:
    return {key: np.take(array, rows, axis=0) for key, array in chunk.items()}


def concatenate(chunks: Iterable[Chunk]) -> Chunk:
    parts = list(chunks)
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def thinned(count: int, most: int, groups: np.ndarray | None = None) -> np.ndarray:
    """The places of about `most` of `count` rows, the same each time. A group stays whole."""
    if count <= most:
        return np.arange(count)
    if groups is None:
        return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    mixed = groups.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.flatnonzero(mixed <= max(mixed.min(), np.uint64(2**64 * most // count)))


def thin(chunk: Chunk, most: int) -> Chunk:
    return take(chunk, thinned(len(chunk["labels"]), most, chunk.get("groups")))
