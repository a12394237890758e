"""The few numbers that decide what becomes of each row, on disk, and the verdict on each: its split."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr import database
from tfctr.data import GROUP, LABEL, TIME, WEIGHT
from tfctr.features.base import Feature
from tfctr.features.strings import fingerprint_column
from tfctr.schema import Schema
from tfctr.tasks.label import Label, label_array

# Every row starts as TRAIN. Those after GATE are not used.
TRAIN, VALIDATION, GATE, SEEN, COPY, TOO_RECENT, SET_ASIDE, BAD = range(8)
KEYS = pa.schema(
    {
        "row": pa.int64(),
        "part": pa.int32(),  # the file's place among those that were read
        "identity": pa.uint64(),  # a hash of the features
        "content": pa.uint64(),  # and one of the label and the weight too
        "unit": pa.uint64(),  # a hash of the group, or else the row's number
        "time": pa.float64(),
        "label": pa.float32(),
        "weight": pa.float32(),
    }
)
Keys = dict[str, np.ndarray]
Earlier = Callable[[], Iterator[pa.RecordBatch]]  # other rows' keys


class RowKeys:
    """`splits` has one of the constants above for each row, and writing to it changes the file."""

    def __init__(self, file: Path, splits_file: Path | None = None) -> None:
        self.file = file
        self.splits = np.memmap(splits_file or file.with_suffix(".splits"), np.uint8, "r+")

    def batches(self, up_to: int = GATE) -> Iterator[Keys]:
        """The keys of the rows whose split is at most `up_to`. By default, those that are still in use."""
        return map(_arrays, self.filtered(up_to))

    def count(self, up_to: int = GATE) -> int:
        return sum(
            int(np.count_nonzero(self.splits[i : i + 2**24] <= up_to))
            for i in range(0, len(self.splits), 2**24)
        )

    def query(self, sql: str, *values: Any, earlier: Earlier | None = None) -> Iterator[Keys]:
        """The result of SQL about `keys`, the rows in use. For a second scan of them, it names `again`.

        It may also name `earlier`.
        """
        tables = {"keys": self.filtered(GATE), "again": self.filtered(GATE)}
        tables |= {"earlier": earlier()} if earlier else {}
        with contextlib.ExitStack() as stack:
            db = stack.enter_context(database.connect(memory_limit="256MB", spill=self.file.parent / "spill"))
            db.execute("SET preserve_insertion_order = false")
            for name, batches in tables.items():
                db.register(name, pa.RecordBatchReader.from_batches(KEYS, batches))
            yield from map(_arrays, db.sql(sql, params=values).to_arrow_reader(2**17))

    def whole(self, sql: str, *values: Any, earlier: Earlier | None = None) -> list[np.ndarray]:
        """The columns of a small result. They are none if it has no rows."""
        parts = list(self.query(sql, *values, earlier=earlier))
        return [np.concatenate([part[name] for part in parts]) for name in parts[0]] if parts else []

    def one(self, sql: str, *values: Any, earlier: Earlier | None = None) -> list[Any]:
        """A result of one row."""
        return [column.tolist()[0] for column in self.whole(sql, *values, earlier=earlier)]

    def filtered(self, up_to: int) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in read_batches(self.file):
            wanted = self.splits[start : (start := start + len(batch))] <= up_to
            if wanted.any():
                yield batch if wanted.all() else batch.filter(np.asarray(wanted))


class LabelKeys(RowKeys):
    """The rows that one label's output trains on, with that label in place of the key of all."""

    def __init__(self, keys: RowKeys, label: Label) -> None:
        self.file, self.splits, self._label = keys.file, keys.splits, label

    def filtered(self, up_to: int) -> Iterator[pa.RecordBatch]:
        if self._label.index is None:
            yield from super().filtered(up_to)
            return
        for keys, batch in zip(
            read_batches(self.file), read_batches(self.file.with_name("data.arrow")), strict=True
        ):
            labels = label_array(batch[LABEL])
            wanted = (self.splits[keys["row"].to_numpy()] <= up_to) & self._label.rows(
                labels, given_parent=True
            )
            yield keys.set_column(
                KEYS.get_field_index("label"), "label", pa.array(self._label.part(labels))
            ).filter(wanted)


def read_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        yield from pa.ipc.open_stream(file)


def keys_of(batch: pa.RecordBatch, schema: Schema) -> pa.RecordBatch:
    """As for the first rows of a log."""

    def column(name: str, default: int) -> np.ndarray:
        return batch[name].to_numpy() if name in batch.schema.names else np.full(len(batch), default)

    rows = np.arange(len(batch))
    units = fingerprint_column(batch[GROUP]) if GROUP in batch.schema.names else rows
    # Optional features are no part of a row's identity, so that it is the same row after a column is added.
    required = [feature for feature in schema.features if feature.name not in schema.optional]
    identity = _hashed(batch, required or schema.features)
    labels = (
        schema.objective.label_key(label_array(batch[LABEL]))
        if LABEL in batch.schema.names
        else column(LABEL, 1)
    )
    labels, weights = labels.astype(np.float32), column(WEIGHT, 1).astype(np.float32)
    content = mix(identity + (weights.view(np.uint32).astype(np.uint64) << 32) + labels.view(np.uint32))
    for name in filter(batch.schema.names.__contains__, schema.optional):
        bits = _hashed(batch, [schema[name]])
        content += np.where(_is_missing(batch, schema[name]), 0, bits).astype(np.uint64)
    columns = rows, np.zeros(len(batch), np.int32), identity, content, units.view(np.uint64), column(TIME, 0)
    return pa.record_batch([*columns, labels, weights], schema=KEYS)


def placed(keys: pa.RecordBatch, first_row: int, part: int, has_groups: bool) -> pa.RecordBatch:
    rows = np.arange(first_row, first_row + len(keys))
    own = {"row": rows, "part": np.full(len(keys), part)} | (
        {} if has_groups else {"unit": rows.view(np.uint64)}
    )
    return pa.record_batch([own.get(name, keys[name]) for name in KEYS.names], schema=KEYS)


def mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Changing it would put rows that published models trained on into the gate."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def _hashed(batch: pa.RecordBatch, features: Iterable[Feature]) -> np.ndarray:
    """Exports keep sums of these hashes, so they are a stored format."""
    hashes = np.zeros(len(batch), np.uint64)
    for feature in sorted(features, key=lambda feature: feature.name):
        hashes ^= hashes >> 32
        hashes ^= _bits(batch, feature).view(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return mix(hashes)


def _bits(batch: pa.RecordBatch, feature: Feature) -> np.ndarray:
    column = batch[feature.name]
    if feature.is_text:
        return fingerprint_column(column)
    numbers = feature.to_numpy(column)[:, 0] if feature.shape else column
    return np.fmax(np.asarray(numbers, np.float64), -np.inf)  # NaN has many bit patterns.


def _is_missing(batch: pa.RecordBatch, feature: Feature) -> np.ndarray:
    missing = fingerprint_column(pa.array([""])) if feature.is_text else -np.inf
    return _bits(batch, feature) == missing


def _arrays(batch: pa.RecordBatch) -> Keys:
    return {name: batch[name].to_numpy(zero_copy_only=False) for name in batch.schema.names}
