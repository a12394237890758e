"""Arrow text as TensorFlow strings, with no Python object for each value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfctr.lazy import tf


class PackedStrings(NamedTuple):
    data: tf.Tensor  # scalar string
    offsets: tf.Tensor  # [n + 1]

    def unpack(self) -> tf.Tensor:
        return tf.strings.substr(self.data, self.offsets[:-1], self.offsets[1:] - self.offsets[:-1])


def pack(values: pa.Array) -> PackedStrings:
    if not len(values):
        return PackedStrings(b"", np.zeros(1, np.int32))
    values = values.cast(pa.string())
    _, offsets_buffer, data = values.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int32, len(values) + 1, values.offset * 4)
    return PackedStrings(data[offsets[0] : offsets[-1]].to_pybytes(), offsets - offsets[0])


def fingerprint(strings: tf.Tensor) -> tf.Tensor:
    """63 bits of FarmHash, which TensorFlow keeps the same in every release."""
    return tf.strings.to_hash_bucket_fast(strings, 2**63 - 1)


def fingerprint_column(column: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        return fingerprint_column(column.dictionary)[column.indices.to_numpy()]
    return fingerprint(pack(column).unpack()).numpy()
