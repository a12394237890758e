"""Encoded rows as the tf.data.Dataset that `fit` takes."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfctr.data import GROUP, LABEL, WEIGHT
from tfctr.errors import InputError
from tfctr.preprocessing.encoded_rows import Chunk, EncodedRows, batch_of
from tfctr.preprocessing.strings import fingerprint_column

Encode = Callable[[pa.RecordBatch], Chunk]


def encode_chunk(encode: Encode, batch: pa.RecordBatch) -> Chunk:
    """A batch's features, with the labels, weights and groups that it has."""
    chunk = encode(batch)
    for key, name in (("labels", LABEL), ("weights", WEIGHT)):
        if name in batch.schema.names:
            chunk[key] = batch[name].to_numpy()
    if GROUP in batch.schema.names:
        chunk["groups"] = fingerprint_column(pc.dictionary_encode(batch[GROUP]))
    return chunk


def keras_arguments(chunk: Chunk, ranking: bool) -> tuple[Any, ...]:
    """(x, y, sample_weight), as far as the chunk has them. For ranking, y is (label, group)."""
    if "labels" not in chunk:
        return (batch_of(chunk),)
    targets = chunk["labels"][:, None]
    if ranking:
        groups = np.cumsum(np.r_[False, chunk["groups"][1:] != chunk["groups"][:-1]])
        targets = np.column_stack([targets, groups.astype(np.float32)])
    return (batch_of(chunk), targets, *([chunk["weights"]] if "weights" in chunk else []))


def cached_dataset(
    encode: Encode, rows: Iterable[pa.RecordBatch], ranking: bool, batch_size: int, shuffle: bool, seed: int
) -> tf.data.Dataset:
    cache = tempfile.TemporaryDirectory(prefix="tfctr-")
    encoded = EncodedRows.write((encode_chunk(encode, batch) for batch in rows), Path(cache.name))
    if not len(encoded):
        raise InputError("There are no rows to make a dataset from.")
    ranking = ranking and "groups" in encoded
    if ranking and shuffle:
        encoded.sort_by_group()
    epochs = itertools.count()

    def segments(_keep_alive: object = cache) -> Iterator[tuple[Any, ...]]:
        random = np.random.default_rng([seed, next(epochs)])
        chunks = (encoded.shuffled(s, random) for s in encoded.segments(random)) if shuffle else encoded
        return (keras_arguments(chunk, ranking) for chunk in chunks)

    def with_values(batch: dict[str, tf.Tensor], *targets: tf.Tensor) -> Any:
        batch = {"values": tf.ones_like(batch["ids"], tf.float32), **batch}
        return (batch, *targets) if targets else batch

    example = keras_arguments(next(iter(encoded)), ranking)
    specs = tf.nest.map_structure(lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), example)
    batches = tf.data.Dataset.from_generator(segments, output_signature=specs).prefetch(1).rebatch(batch_size)
    count = tf.data.experimental.assert_cardinality(-(-len(encoded) // batch_size))
    return batches.map(with_values).apply(count).prefetch(2)
