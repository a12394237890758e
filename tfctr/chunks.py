"""Encoded rows in memory, as NumPy arrays by name."""

from collections.abc import Iterable, Mapping

import numpy as np

# "ids", and as needed "values", "fields", "labels", "weights" and "groups"; rows come first in each.
Chunk = dict[str, np.ndarray]
BATCH_KEYS = ("ids", "values", "fields")


def batch_of(chunk: Mapping[str, np.ndarray]) -> Chunk:
    return {key: chunk[key] for key in BATCH_KEYS if key in chunk}


def take(chunk: Mapping[str, np.ndarray], rows: np.ndarray) -> Chunk:
    return {key: np.take(array, rows, axis=0) for key, array in chunk.items()}


def concatenate(chunks: Iterable[Chunk]) -> Chunk:
    parts = list(chunks)
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
