"""Encoded rows on disk, read back in order or shuffled, a bounded segment at a time."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfctr.chunks import Chunk, take

SEGMENT_BYTES = 32 * 2**20
_BLOCKS_A_SEGMENT, _SEGMENTS_A_SORT, _OPEN_PARTS = 2048, 8, 128
_STARTS_FILE = "group-starts"


class EncodedRows:
    """One flat file for each array of a chunk.

    A shuffled segment is made of some thousand short blocks from all over the file, whose rows are then
    permuted. So a sorted log trains like a shuffled one, in the memory of one segment.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        description = json.loads((folder / "rows.json").read_text(encoding="utf-8"))
        self._rows: int = description["rows"]
        self.types = {
            key: np.dtype((dtype, tuple(shape))) for key, (dtype, shape) in description["arrays"].items()
        }
        self.segment_rows = max(SEGMENT_BYTES // max(sum(t.itemsize for t in self.types.values()), 128), 1)

    @classmethod
    def write(cls, chunks: Iterable[Chunk], folder: Path) -> EncodedRows:
        with cls.writer(folder) as append:
            for chunk in chunks:
                append(chunk)
        return cls(folder)

    @staticmethod
    @contextmanager
    def writer(folder: Path) -> Iterator[Callable[[Chunk], None]]:
        folder.mkdir(parents=True, exist_ok=True)
        description: dict[str, Any] = {"rows": 0, "arrays": {}}
        files: dict[str, BinaryIO] = {}

        def append(chunk: Chunk) -> None:
            for key, array in chunk.items():
                if key not in files:
                    files[key] = stack.enter_context((folder / key).open("wb"))
                    description["arrays"][key] = array.dtype.name, array.shape[1:]
                files[key].write(np.ascontiguousarray(array).data)
            description["rows"] += len(chunk["ids"])

        with ExitStack() as stack:
            yield append
        (folder / "rows.json").write_text(json.dumps(description), encoding="utf-8")

    def __len__(self) -> int:
        return self._rows

    def __contains__(self, key: str) -> bool:
        return key in self.types

    @property
    def is_grouped(self) -> bool:
        return (self.folder / _STARTS_FILE).exists()

    def sample(self) -> Chunk:
        """One segment's worth of random rows, the same each time."""
        random = np.random.default_rng(0)
        return self.shuffled(self.segments(random)[0], random)

    def thinned(self, rows: int, folder: Path) -> EncodedRows:
        """About this many random rows, the same each time. A group stays whole."""
        if self._rows <= rows:
            return self
        segments = self.segments(np.random.default_rng(0), -(-8 * self._rows // rows))
        thinned = self.write(
            map(self.read, segments[: max(round(len(segments) * rows / self._rows), 1)]), folder
        )
        if self.is_grouped:
            thinned.sort_by_group()
        return thinned

    def column(self, key: str) -> np.ndarray:
        """One array, whole. Meant for those with one number a row."""
        return np.fromfile(self.folder / key, self.types[key])

    def sort_by_group(self) -> None:
        """Make each group's rows neighbours, so that a pairwise loss finds them in one batch."""
        parts = -(-self._rows // (_SEGMENTS_A_SORT * self.segment_rows))  # by the groups' hashes
        folders = [self.folder / f"part-{part}" for part in range(parts)]
        for first in range(0, parts, _OPEN_PARTS):
            with ExitStack() as stack:
                writers = [
                    stack.enter_context(self.writer(own)) for own in folders[first : first + _OPEN_PARTS]
                ]
                for chunk in self:
                    places = chunk["groups"].astype(np.int64) % parts - first
                    for place, append in enumerate(writers):
                        append(take(chunk, np.flatnonzero(places == place)))
        with self.writer(self.folder) as append, (self.folder / _STARTS_FILE).open("wb") as starts:
            done = 0
            for folder in folders:
                rows = {key: EncodedRows(folder).column(key) for key in self.types}
                append(rows := take(rows, np.argsort(rows["groups"], kind="stable")))
                (done + np.unique(rows["groups"], return_index=True)[1]).tofile(starts)
                done += len(rows["groups"])
                shutil.rmtree(folder)

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.read, self.in_order())

    def in_order(self) -> list[np.ndarray]:
        """The rows as they are stored, as segments of one block."""
        starts = range(0, self._rows, self.segment_rows)
        return [np.array([[start, min(start + self.segment_rows, self._rows)]]) for start in starts]

    def segments(self, random: np.random.Generator, at_least: int = 1) -> list[np.ndarray]:
        """An epoch as random segments of about equal size, each a list of (start, end) blocks."""
        count = max(-(-self._rows // self.segment_rows), at_least)
        starts = np.arange(0, self._rows, max(self._rows // (count * _BLOCKS_A_SEGMENT), 1))
        if self.is_grouped:
            group_starts = np.memmap(self.folder / _STARTS_FILE, np.int64, "r")
            starts = np.unique(group_starts[np.searchsorted(group_starts, starts, "right") - 1])
        blocks = np.stack([starts, np.append(starts[1:], self._rows)], axis=1)
        parts = np.array_split(random.permutation(len(blocks)), min(count, len(blocks)))
        return [blocks[np.sort(part)] for part in parts]

    def shuffled(self, segment: np.ndarray, random: np.random.Generator) -> Chunk:
        """A segment's rows in random order, those of a group staying together."""
        chunk = self.read(segment)
        order = random.permutation(len(chunk["ids"]))
        if self.is_grouped:
            distinct, groups = np.unique(chunk["groups"][order], return_inverse=True)
            order = order[np.argsort(random.permutation(len(distinct))[groups], kind="stable")]
        return take(chunk, order)

    def read(self, blocks: np.ndarray) -> Chunk:
        lengths = blocks[:, 1] - blocks[:, 0]
        if self._rows <= self.segment_rows:
            # One read of a small file beats thousands of tiny ones.
            rows = np.repeat(blocks[:, 0] - (np.cumsum(lengths) - lengths), lengths) + np.arange(
                lengths.sum()
            )
            return take({key: self.column(key) for key in self.types}, rows)
        chunk = {}
        for key, dtype in self.types.items():
            chunk[key] = np.empty(lengths.sum(), dtype)
            unread = chunk[key].data.cast("B")
            with (self.folder / key).open("rb") as file:
                for start, end in (blocks * dtype.itemsize).tolist():
                    file.seek(start)
                    unread = unread[file.readinto(unread[: end - start]) :]
        return chunk
