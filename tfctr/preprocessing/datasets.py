"""Encoded rows as the tf.data.Dataset that `fit` takes."""

from __future__ import annotations

import functools
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr.chunks import Chunk, batch_of
from tfctr.data import GROUP, LABEL, WEIGHT
from tfctr.errors import InputError
from tfctr.features.strings import fingerprint_column
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.tasks.base import Task
from tfctr.tasks.label import label_array

Encode = Callable[[pa.RecordBatch], Chunk]


def encode_chunk(encode: Encode, batch: pa.RecordBatch) -> Chunk:
    """A batch's features, with the labels, weights and groups that it has."""
    chunk = encode(batch)
    for key, name in (("labels", LABEL), ("weights", WEIGHT)):
        if name in batch.schema.names:
            chunk[key] = label_array(batch[name])
    if GROUP in batch.schema.names:
        chunk["groups"] = fingerprint_column(batch[GROUP])
    return chunk


def keras_arguments(chunk: Chunk, task: Task) -> tuple[Any, ...]:
    """(x, y, sample_weight), as far as the chunk has them."""
    if "labels" not in chunk:
        return (batch_of(chunk),)
    return (batch_of(chunk), task.targets(chunk), *([chunk["weights"]] if "weights" in chunk else []))


def cached_dataset(
    encode: Encode, rows: Iterable[pa.RecordBatch], task: Task, batch_size: int, shuffle: bool, seed: int
) -> tf.data.Dataset:
    if batch_size < 1:
        raise InputError(f"batch_size must be 1 or more, not {batch_size}.")

    def arguments(chunk: dict[str, tf.Tensor]) -> Any:
        batch, *targets = keras_arguments({"values": tf.ones_like(chunk["ids"], tf.float32), **chunk}, task)
        return (batch, *targets) if targets else batch

    folder = Path(tempfile.mkdtemp(prefix="tfctr-"))
    try:
        encoded = EncodedRows.write((encode_chunk(encode, batch) for batch in rows), folder)
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(encoded, shutil.rmtree, folder, ignore_errors=True)
    if not len(encoded):
        raise InputError("There are no rows to make a dataset from.")
    if task.by_group and "labels" in encoded and "groups" not in encoded:
        raise InputError("Ranking compares the rows of a group. Name the group's column in the schema.")
    if task.by_group and shuffle and "groups" in encoded:
        encoded.sort_by_group()
    batches = _segments(encoded, shuffle, seed).prefetch(1).rebatch(batch_size)
    count = tf.data.experimental.assert_cardinality(-(-len(encoded) // batch_size))
    return batches.map(arguments).apply(count).prefetch(2)


def _segments(encoded: EncodedRows, shuffle: bool, seed: int) -> tf.data.Dataset:
    """An epoch, a segment at a time. `from_generator` would retune malloc for the whole process."""
    epochs = itertools.count()

    @functools.lru_cache(maxsize=2)
    def plan(epoch: int) -> list[np.ndarray]:
        return encoded.segments(np.random.default_rng([seed, epoch])) if shuffle else encoded.in_order()

    def read(epoch: int, index: int) -> list[np.ndarray]:
        segment, random = plan(int(epoch))[index], np.random.default_rng([seed, epoch, index + 1])
        return list((encoded.shuffled(segment, random) if shuffle else encoded.read(segment)).values())

    def segment(epoch: tf.Tensor, index: tf.Tensor) -> dict[str, tf.Tensor]:
        arrays = tf.numpy_function(read, [epoch, index], [kind.base for kind in encoded.types.values()])
        named = zip(encoded.types.items(), tf.nest.flatten(arrays), strict=True)
        return {key: tf.ensure_shape(array, [None, *kind.shape]) for (key, kind), array in named}

    def one_epoch(_: tf.Tensor) -> tf.data.Dataset:
        epoch = tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64)
        return tf.data.Dataset.range(len(plan(0))).map(lambda index: segment(epoch, index))

    return tf.data.Dataset.range(1).flat_map(one_epoch)
