"""TFRecord files of tf.Example. An absent feature is a missing value."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfctr.data.files import natural_order
from tfctr.data.formats.dataset import tensors_to_arrow
from tfctr.data.formats.lines import MAX_LINE_BYTES, compression_of, open_bytes
from tfctr.data.formats.memory import to_arrow
from tfctr.data.table import Parse, RawRows, Table, numbered, raw_rows, rows_per_batch
from tfctr.errors import InputError
from tfctr.names import match_names
from tfctr.storage.reading import local_file
from tfctr.values.columns import plain

_HEAD_RECORDS = 1000
_WATCHED = 32  # One record in this many is searched for features that are not yet known.
_DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64, None: tf.string}


class TFRecordTable(Table):
    omits_missing = True

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        self.path, self.name, self._file = path, str(path), path
        if compression_of(path) not in (None, "gzip"):
            raise InputError(f"{path}: a TFRecord file is read plain or with gzip. Decompress it.")
        with open_bytes(path) as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
        if length > MAX_LINE_BYTES:
            raise InputError(f"{path} is no TFRecord file, or has a record over the limit of 16 MiB.")
        self._kinds: dict[str, str | None] = {}
        self._batch_rows = 0
        # A feature may be rare. Look through the head for any, and on to the end for an expected one.
        absent = list(expected)
        for start, records in self._records(_HEAD_RECORDS):
            self._batch_rows = self._batch_rows or rows_per_batch(sum(map(len, records)) / len(records))
            for record in records:
                if not start or any(name.encode() in record for name in absent):
                    self._note_kinds(record)
            self.columns = sorted(self._kinds, key=natural_order)
            found = match_names(expected, self.all_columns)
            if not (absent := [name for name in absent if name not in found]):
                break
        if not self._kinds:
            raise InputError(f"{path} holds no tf.Example with features.")

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        for start, records in self._records(self._batch_rows):
            yield functools.partial(self._parse, records, start, columns)

    def pieces(self, size: int) -> list[Table]:
        return [self._with(_file=self._file.absolute())]

    def _note_kinds(self, record: bytes) -> None:
        example = _decode(record)
        for name, feature in example.features.feature.items() if example else ():
            if not self._kinds.get(name):
                self._kinds[name] = feature.WhichOneof("kind")

    def _records(self, count: int) -> Iterator[tuple[int, Sequence[bytes]]]:
        compression = "GZIP" if compression_of(self._file) else ""
        start = 0
        try:
            with local_file(self._file) as file:
                for batch in tf.data.TFRecordDataset(str(file), compression).batch(count):
                    yield start, batch.numpy()
                    start += len(batch)
            if compression:  # TensorFlow takes a gzip stream that stops between records for a whole one.
                with open_bytes(self._file) as stream:
                    while stream.read(2**20):
                        pass
        except (tf.errors.OpError, OSError):
            raise InputError(
                f"{self.name} is cut off or damaged after record {start:,}. Copy it again."
            ) from None

    def _parse(self, records: Sequence[bytes], start: int, columns: Sequence[str]) -> RawRows:
        raw = self._parse_columns(records, start, columns)
        records = records if self.seeks_every_column else records[::-_WATCHED]
        merged = _decode(b"".join(records))  # Protobuf merges messages that follow each other.
        examples = [merged] if merged else filter(None, map(_decode, records))
        kinds = {name: f.WhichOneof("kind") for e in examples for name, f in e.features.feature.items()}
        raw.unlisted = sorted(kinds.keys() - set(self.columns), key=natural_order)
        self._kinds |= {name: kinds[name] for name in raw.unlisted}
        return raw

    def _parse_columns(self, records: Sequence[bytes], start: int, columns: Sequence[str]) -> RawRows:
        locate = numbered(self.name, "record", start)
        spec = {name: tf.io.RaggedFeature(_DTYPES[self._kinds.get(name)]) for name in columns}
        try:
            return raw_rows(tensors_to_arrow(tf.io.parse_example(records, spec)), locate)
        except tf.errors.InvalidArgumentError:  # A feature changes type, or a record is no tf.Example.
            examples = list(map(_decode, records))
        good = [i for i, example in enumerate(examples) if example is not None]
        malformed = [
            f"{locate(i)} is not a tf.Example." for i, example in enumerate(examples) if example is None
        ]
        found = {name: _column([examples[i] for i in good], name) for name in columns}
        return RawRows(found, lambda row: locate(good[row]), malformed)


def _decode(record: bytes) -> tf.train.Example | None:
    try:
        return tf.train.Example.FromString(record)
    except DecodeError:
        return None


def _column(examples: Sequence[tf.train.Example], name: str) -> pa.Array:
    features = [example.features.feature[name] for example in examples]
    return plain(
        to_arrow([[*f.bytes_list.value, *f.float_list.value, *f.int64_list.value] for f in features])
    )
