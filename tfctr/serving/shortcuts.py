"""The built-in models' scores in fewer ops, for plain batches.

A plain batch is ids alone, each inside its field: what the encoder makes of categories, bins and times.
It has no padding and no values, so nothing needs checking, masking or scaling.
"""

import contextlib
import functools
from collections.abc import Iterator

import keras
import tensorflow as tf

from tfctr import backend
from tfctr.explain.slicing import embedding_layers
from tfctr.layers import FeatureEmbedding, Slots
from tfctr.models import FFM, FM, DeepFM, Linear
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.serving.samples import generated_rows
from tfctr.serving.scoring import overridden


def has_shortcut(model: keras.Model, encoder: FeatureEncoder) -> bool:
    # A subclass may score in its own way, so the types must match exactly.
    built_in = type(model) in (Linear, FM, FFM, DeepFM)
    return built_in and list(encoder.encode(generated_rows(encoder.schema, 1), count_cuts=False)) == ["ids"]


def plain_predictions(model: keras.Model, ids: tf.Tensor) -> tf.Tensor:
    with without_padding(model):
        return tf.reshape(model.activate(model.score(plain_slots(model, ids))), [-1])


def plain_slots(model: keras.Model, ids: tf.Tensor) -> Slots:
    fields = model.layout.slot_fields
    return Slots(ids + model.layout.offsets[fields], None, tuple(fields.tolist()))


@contextlib.contextmanager
def without_padding(model: keras.Model) -> Iterator[None]:
    """For a while, tables that are read without a scale do not look for padding."""
    with contextlib.ExitStack() as stack:
        for layer in embedding_layers(model):
            if "gather" not in vars(layer):  # Else the table is quantized, and is scaled in any case.
                stack.enter_context(overridden(layer, "gather", functools.partial(_gather, layer)))
        yield


def _gather(layer: FeatureEmbedding, rows: tf.Tensor, scale: tf.Tensor | None = None) -> tf.Tensor:
    return backend.read_rows(layer.table, rows) if scale is None else type(layer).gather(layer, rows, scale)
