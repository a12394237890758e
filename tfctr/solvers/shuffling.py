"""A stream of rows in random order, in bounded memory."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from tfctr.chunks import ORDER, Chunk, concatenate, take
from tfctr.errors import InputError
from tfctr.native.compiling import compiled

CHUNK_ROWS, _MOST_AT_ONCE = 131_072, 2**22
BUFFER_BYTES = 2**27


def in_chunks(rows: Chunk, random: np.random.Generator | None) -> Iterator[Chunk]:
    """Rows in memory, with a random ORDER if `random` is given. They are not copied."""
    count = len(rows["ids"])
    order = (
        np.arange(count) if random is None else _permutation(count, random.integers(2**63, dtype=np.uint64))
    )
    return ({**rows, ORDER: order[start : start + _MOST_AT_ONCE]} for start in range(0, count, _MOST_AT_ONCE))


@compiled
def _permutation(count: int, state: np.uint64) -> np.ndarray:
    """Fisher and Yates's, on Knuth's MMIX generator. NumPy's would take a tenth of a small model's epoch."""
    order = np.zeros(count, np.int64)
    for i in range(count):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = np.int64((state >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32))
        order[i] = order[j]
        order[j] = i
    return order


def joined(batches: Iterable[Chunk], to_shuffle: bool = False) -> Iterator[Chunk]:
    """Small batches as chunks that are large enough to share among threads, or that fill the buffer."""
    waiting: list[Chunk] = []
    size, keys = 0, None
    for batch in batches:
        if list(batch) != (keys := keys or list(batch)):
            raise InputError(f"The batches differ: one has {keys}, and another {list(batch)}.")
        waiting.append(batch)
        size += sum(array.nbytes for array in batch.values()) if to_shuffle else len(batch["ids"])
        if size >= (BUFFER_BYTES if to_shuffle else CHUNK_ROWS):
            yield concatenate(waiting)
            waiting, size = [], 0
    if waiting:
        yield concatenate(waiting)


def shuffled(batches: Iterable[Chunk], random: np.random.Generator) -> Iterator[Chunk]:
    """A shuffle buffer alone would leave a sorted log sorted, so a longer stream goes through a file.

    Each buffer is written in random order. Reading an equal share of each then gives rows from all over.
    """
    buffers = joined(batches, to_shuffle=True)
    first = list(itertools.islice(buffers, 2))
    if len(first) < 2:
        for rows in first:
            yield from in_chunks(rows, random)
        return
    with tempfile.TemporaryFile() as file:
        places = [_write(rows, random, file) for rows in itertools.chain(first, buffers)]
        first.clear()
        file.flush()
        stored, count = np.memmap(file, np.uint8, "r"), len(places)
        runs = [{key: np.ndarray(buffer=stored, **at) for key, at in place.items()} for place in places]
        for i in range(count):
            shares = (
                {key: a[len(a) * i // count : len(a) * (i + 1) // count] for key, a in run.items()}
                for run in runs
            )
            yield from in_chunks(concatenate(shares), random)


def _write(rows: Chunk, random: np.random.Generator, file: IO[bytes]) -> dict[str, dict[str, Any]]:
    """Append the rows in random order, and return where each array lies."""
    places = {}
    for key, array in take(rows, random.permutation(len(rows["ids"]))).items():
        places[key] = {"shape": array.shape, "dtype": array.dtype, "offset": file.tell()}
        file.write(array.data)
    return places
