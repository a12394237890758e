"""Embedding tables in fewer bits. Only the rows that a request reads are widened again."""

import ml_dtypes
import numpy as np
import tensorflow as tf

from tfctr.errors import InputError

KINDS = ("float16", "int8")
_CHUNK = 2**22  # numbers converted at a time, so that no second table is ever held


class QuantizedTable(tf.Module):
    """`table[i]` is about `numbers[i] * scales[i]`. A float16 table needs no scales."""

    def __init__(self, numbers: np.ndarray, scales: np.ndarray | None) -> None:
        self.numbers = tf.Variable(numbers, trainable=False)
        self.scales = None if scales is None else tf.Variable(scales, trainable=False)

    def gather(self, rows: tf.Tensor, scale: tf.Tensor | None = None) -> tf.Tensor:
        """As `FeatureEmbedding.gather`."""
        scale = tf.cast(rows >= 0, tf.float32) if scale is None else scale
        rows = tf.maximum(rows, 0)
        if self.scales is not None:
            scale *= tf.cast(tf.gather(self.scales, rows), tf.float32)
        return tf.cast(tf.gather(self.numbers, rows), tf.float32) * tf.expand_dims(scale, -1)


def check_kind(kind: str | None) -> None:
    if kind not in (None, *KINDS):
        raise InputError(f'quantize is {" or ".join(KINDS)}, not "{kind}".')


def quantize_table(table: tf.Variable, kind: str) -> QuantizedTable | None:
    """None if the table must stay as it is, since its numbers are out of range."""
    height, width = table.shape
    as_int8 = kind == "int8" and width > 2  # In a narrower table the scale costs more than it saves.
    numbers = np.empty((height, width), np.int8 if as_int8 else np.float16)
    scales = np.empty(height, ml_dtypes.bfloat16) if as_int8 else None
    step = max(_CHUNK // width, 1)
    for start in range(0, height, step):
        part = slice(start, min(start + step, height))
        rows = tf.gather(table, tf.range(part.start, part.stop)).numpy()
        largest = np.abs(rows).max(axis=1)
        if not largest.max() <= np.finfo(np.float32 if as_int8 else np.float16).max:
            return None
        if scales is not None:
            scales[part] = np.maximum(largest / 127, np.finfo(np.float32).tiny)
            rows = np.rint(rows / scales[part, None].astype(np.float32)).clip(-127, 127)
        numbers[part] = rows
    return QuantizedTable(numbers, scales)


def widen(numbers: tf.Tensor, scales: tf.Tensor | None) -> tf.Tensor:
    table = tf.cast(numbers, tf.float32)
    return table if scales is None else table * tf.cast(scales, tf.float32)[:, None]
