"""Scores for candidates that share some slots, which are worked on once."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from tfctr.layers import Slots, pool_fields
from tfctr.models import FM, DeepFM
from tfctr.serving.shortcuts import plain_slots, without_padding


class _Side(NamedTuple):
    """The shared slots, in one row, or the candidates' own."""

    slots: Slots
    factors: tf.Tensor  # [1 or candidates, slots, k]


def rank_candidates(
    model: keras.Model, batch: Mapping[str, tf.Tensor], shared: tf.Tensor, predict: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """What `predict(batch)` gives, `[candidates]`. `shared` marks the slots that all rows share."""
    # A subclass may score in its own way, so the types must match exactly.
    if type(model) is FM and model.order == 2:
        scorer: Callable[..., tf.Tensor] = _fm
    elif type(model) is DeepFM and model.hidden_layers and "fields" not in batch:
        scorer = _deepfm
    else:
        return predict(batch)
    # oneDNN aborts the whole server on a product over no slots, so neither side may be empty: the
    # shared side keeps every slot, at zero where it is not shared, and a lone candidate shares nothing.
    shared &= ~tf.reduce_all(shared)
    slots = plain_slots(model, batch["ids"]) if list(batch) == ["ids"] else model.slots(batch)
    columns, weights = tf.where(~shared)[:, 0], tf.cast(shared[None], tf.float32)
    common = Slots(
        slots.rows[:1], weights if slots.scale is None else weights * slots.scale[:1], slots.fields
    )
    own = Slots(
        _take(slots.rows, columns),
        None if slots.scale is None else _take(slots.scale, columns),
        tf.gather(model.layout.slot_fields, columns),
    )
    with without_padding(model):
        sides = (_Side(side, model.embedding.gather(side.rows, side.scale)) for side in (common, own))
        return tf.reshape(model.activate(scorer(model, slots, *sides)), [-1])


def _take(x: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Columns of a matrix. Gathering whole rows is several times as fast as gathering single numbers."""
    return tf.transpose(tf.gather(tf.transpose(x), columns))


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
    pooled = pool_fields(common.factors, slots.fields, model.layout.num_fields)
    bias = tf.reshape(tf.reshape(pooled, [1, -1]) @ first.kernel.value, [-1]) + first.bias.value
    hidden = first.activation(tf.nn.bias_add(_own_product(model, own, first.kernel.value), bias))
    for layer in others:
        hidden = layer(hidden)
    pairs = _pair_terms(common, own)
    if model.head == "sum":
        pairs = tf.reduce_sum(pairs, axis=1, keepdims=True)
    weights = tf.squeeze(model.linear_embedding.gather(slots.rows, slots.scale), axis=2)
    return model.combine(weights, pairs, hidden, slots.fields)


def _own_product(model: DeepFM, own: _Side, kernel: tf.Tensor) -> tf.Tensor:
    """The candidates' own fields times their rows of the first layer's kernel."""
    factors, fields, rows = own.factors, own.slots.fields, tf.shape(own.factors)[0]
    if any(field.slots != 1 for field in model.layout.fields):
        fields, places = tf.unique(fields)
        segments = tf.range(rows)[:, None] * tf.size(fields) + places
        factors = tf.math.unsorted_segment_sum(factors, segments, rows * tf.size(fields))
    width, units = tf.size(fields) * model.embedding_dim, kernel.shape[1]
    by_field = tf.reshape(kernel, [model.layout.num_fields, -1])
    return tf.reshape(factors, [rows, width]) @ tf.reshape(tf.gather(by_field, fields), [width, units])
