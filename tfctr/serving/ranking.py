"""Scores for candidates that share some slots, which are worked on once."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from tfctr.layers import Slots
from tfctr.models import FM, DeepFM


class _Side(NamedTuple):
    """The shared slots, in one row, or the candidates' own."""

    slots: Slots
    factors: tf.Tensor  # [1 or candidates, slots, k]


def rank_candidates(
    model: keras.Model, batch: Mapping[str, tf.Tensor], shared: tf.Tensor, score: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """What `score(batch)` gives, `[candidates]`. `shared` marks the slots that are the same in every row."""
    # A subclass may score in its own way, so the types must match exactly.
    if type(model) is FM and model.order == 2:
        scorer: Callable[..., tf.Tensor] = _fm
    elif type(model) is DeepFM and model.hidden_layers and "fields" not in batch:
        scorer = _deepfm
    else:
        return score(batch)
    slots = model.slots(batch)
    own, common = tf.dynamic_partition(tf.range(model.layout.num_slots), tf.cast(shared, tf.int32), 2)
    sides = (
        _side(model, slots.rows[:1], slots.values[:1], common),
        _side(model, slots.rows, slots.values, own),
    )
    return tf.reshape(model.activate(scorer(model, slots, *sides)), [-1])


def _side(model: FM | DeepFM, rows: tf.Tensor, values: tf.Tensor, columns: tf.Tensor) -> _Side:
    rows, values = tf.gather(rows, columns, axis=1), tf.gather(values, columns, axis=1)
    fields = tf.gather(model.layout.slot_fields, columns)
    return _Side(Slots(rows, values, fields), model.embedding.gather(rows, values))


def _pair_terms(common: _Side, own: _Side) -> tf.Tensor:
    """The FM's k terms, `[candidates, k]`: both of its sums over slots split into the two sides."""
    total = tf.reduce_sum(common.factors, axis=1) + tf.reduce_sum(own.factors, axis=1)
    squares = tf.reduce_sum(tf.square(common.factors), axis=1) + tf.reduce_sum(tf.square(own.factors), axis=1)
    return 0.5 * (tf.square(total) - squares)


def _fm(model: FM, slots: Slots, common: _Side, own: _Side) -> tf.Tensor:
    first, second = (model.linear_embedding.gather(s.slots.rows, s.slots.scale) for s in (common, own))
    linear = tf.reduce_sum(first, axis=1) + model.bias.value + tf.reduce_sum(second, axis=1)
    return linear + tf.reduce_sum(_pair_terms(common, own), axis=1, keepdims=True)


def _deepfm(model: DeepFM, slots: Slots, common: _Side, own: _Side) -> tf.Tensor:
    first, *others = model.hidden_layers
    kernel = tf.reshape(first.kernel, [model.layout.num_fields, model.embedding_dim, first.units])
    bias = _first_product(model, common, kernel)[0] + first.bias
    hidden = first.activation(tf.nn.bias_add(_first_product(model, own, kernel), bias))
    for layer in others:
        hidden = layer(hidden)
    pairs = _pair_terms(common, own)
    if model.head == "sum":
        pairs = tf.reduce_sum(pairs, axis=1, keepdims=True)
    weights = tf.squeeze(model.linear_embedding.gather(slots.rows, slots.scale), axis=2)
    return model.combine(weights, pairs, hidden, slots.fields)


def _first_product(model: DeepFM, side: _Side, kernel: tf.Tensor) -> tf.Tensor:
    """One side's fields times their part of the first layer's kernel, `[fields, k, units]`."""
    factors, fields, rows = side.factors, side.slots.fields, tf.shape(side.factors)[0]
    if any(field.slots != 1 for field in model.layout.fields):
        fields, places = tf.unique(fields)
        segments = tf.range(rows)[:, None] * tf.size(fields) + places
        factors = tf.math.unsorted_segment_sum(factors, segments, rows * tf.size(fields))
    width = tf.size(fields) * model.embedding_dim
    return tf.reshape(factors, [rows, width]) @ tf.reshape(
        tf.gather(kernel, fields), [width, kernel.shape[2]]
    )
