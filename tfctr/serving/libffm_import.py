"""libffm's model file as an FFM and an encoder that give libffm's predictions.

The file is a header, then float32 `[ids][fields][blocks][2][lanes]`: a block of weights, then its AdaGrad
accumulators. A block has 4 lanes, or 1 if libffm was built without SSE.
"""

from __future__ import annotations

import dataclasses
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tfctr import backend
from tfctr.errors import InputError
from tfctr.features.base import FIRST_VALUE
from tfctr.features.sparse_row import MAX_FIELDS, SparseRow
from tfctr.models import FFM
from tfctr.preprocessing import statistics
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.preprocessing.vocabulary import ENTRIES
from tfctr.schema import Schema
from tfctr.serving.folders import PathLike

_HEADER = struct.Struct("<iiiB")
_SSE_LANES = 4
_BYTES_AT_ONCE = 2**24


@dataclasses.dataclass(frozen=True)
class _Header:
    ids: int
    fields: int
    k: int
    normalize: int

    def bytes_an_id(self, lanes: int) -> int:
        return self.fields * -(-self.k // lanes) * lanes * 2 * 4


def read_libffm(path: PathLike, max_length: int | None = None) -> tuple[FFM, FeatureEncoder]:
    """A model and an encoder to pass to `tfctr.export`.

    `max_length` is the most features in a row. It defaults to four a field, and at least 128.
    """
    try:
        with Path(path).open("rb") as file:
            header = _read_header(file, path)
            lanes = _find_lanes(file, path, header)
            encoder = _encoder(header, max(128, 4 * header.fields) if max_length is None else max_length)
            # An unknown id or field reads a reserved row of zeros: it is in no pair, but its value is in
            # the row's norm, as in libffm.
            model = FFM(
                encoder.layout, header.k, linear=False, normalize=bool(header.normalize), init_scale=0.0
            )
            _read_weights(file, path, header, lanes, model)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return model, encoder


def _read_header(file: BinaryIO, path: PathLike) -> _Header:
    start = file.read(_HEADER.size)
    if start.startswith(b"n ") and start[2:].isascii() and b"\0" not in start:
        raise InputError(f"{path} is a text model of an old libffm. Train it again with libffm 1.2 or later.")
    header = _Header(*_HEADER.unpack(start)) if len(start) == _HEADER.size else None
    if header is None or min(header.ids, header.fields, header.k) < 1 or header.normalize > 1:
        raise InputError(f"{path} is not a libffm model. Pass the file that ffm-train wrote, uncompressed.")
    return header


def _find_lanes(file: BinaryIO, path: PathLike, header: _Header) -> int:
    size = Path(path).stat().st_size
    sizes = {lanes: _HEADER.size + header.ids * header.bytes_an_id(lanes) for lanes in (_SSE_LANES, 1)}
    if size not in sizes.values():
        raise InputError(
            f"{path} is cut off, or is not a libffm model: {header.ids:,} ids, {header.fields:,} fields and "
            f"k = {header.k:,} take {sizes[_SSE_LANES]:,} bytes, and it has {size:,}. Copy it again."
        )
    if size != sizes[1]:
        return _SSE_LANES
    # The header does not tell the builds apart, but accumulators start at 1 and only grow.
    numbers = np.frombuffer(file.read(_BYTES_AT_ONCE), "<f4")
    file.seek(_HEADER.size)
    alternate = (numbers[1::2] >= 1).all()
    if size == sizes[_SSE_LANES]:
        return 1 if alternate and not (numbers.reshape(-1, 2, _SSE_LANES)[:, 1] >= 1).all() else _SSE_LANES
    if not alternate:
        raise InputError(
            f"{path} is cut off or damaged: its numbers are not a libffm model's. Copy it again."
        )
    return 1


def _encoder(header: _Header, slots: int) -> FeatureEncoder:
    if header.fields > MAX_FIELDS:
        raise InputError(f"The model has {header.fields:,} fields; the limit is {MAX_FIELDS:,}.")
    feature = SparseRow(compress=False, max_length=slots)
    fitted = {"whole_numbers": False, "slots": slots, "fields": list(range(header.fields))}
    values, zeros = pa.array(np.arange(header.ids)).cast(pa.string()), np.zeros(header.ids, np.int32)
    entries = pa.table([zeros, values, zeros, zeros], names=ENTRIES.names).cast(ENTRIES)
    encoder = FeatureEncoder(Schema(label="label", features=[feature]))
    nothing_seen = {"format_version": statistics.FORMAT_VERSION, "rows": 0, "features": {}}
    encoder.set_state({feature.name: fitted}, entries, nothing_seen)
    return encoder


def _read_weights(file: BinaryIO, path: PathLike, header: _Header, lanes: int, model: FFM) -> None:
    step = max(_BYTES_AT_ONCE // header.bytes_an_id(lanes), 1)
    for start in range(0, header.ids, step):
        count = min(step, header.ids - start)
        numbers = np.frombuffer(file.read(count * header.bytes_an_id(lanes)), "<f4")
        padded = numbers.reshape(count, header.fields, -1, 2, lanes)[:, :, :, 0]
        weights = padded.reshape(count, header.fields, -1)[:, :, : header.k].reshape(count, -1)
        if not (finite := np.isfinite(weights).all(axis=1)).all():
            raise InputError(
                f"{path}: the weights of id {start + finite.argmin()} are NaN or infinite. Train again."
            )
        backend.write_rows(model.embedding.table, FIRST_VALUE + start + np.arange(count), weights)
