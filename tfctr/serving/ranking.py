"""Scores for candidates that share some slots, which are worked on once."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfctr.layers import FeatureEmbedding, Slots, pool_fields
from tfctr.models import FM, DeepFM
from tfctr.serving.shortcuts import plain_slots, without_padding


class _Side(NamedTuple):
    """The shared slots, for one row, or the candidates' own. Slots come first: they are cheap to pick."""

    rows: tf.Tensor  # [slots, 1 or candidates]
    scale: tf.Tensor | None
    fields: Any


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
    layout, columns = model.layout, tf.where(~shared)[:, 0]
    if list(batch) == ["ids"]:
        slots, scale = plain_slots(model, batch["ids"]), None
        rows = tf.transpose(batch["ids"]) + layout.offsets[layout.slot_fields, None]
    else:
        slots = model.slots(batch)
        rows, scale = tf.transpose(slots.rows), tf.transpose(slots.values)
    weights = tf.cast(shared[:, None], tf.float32)
    common = _Side(rows[:, :1], weights if scale is None else weights * scale[:, :1], slots.fields)
    own = _Side(*(x if x is None else tf.gather(x, columns) for x in (rows, scale, layout.slot_fields)))
    with without_padding(model):
        return tf.reshape(model.activate(scorer(model, slots, common, own)), [-1])


def _look_up(layer: FeatureEmbedding, *sides: _Side) -> list[tf.Tensor]:
    return [layer.gather(side.rows, side.scale) for side in sides]


def _total(common: tf.Tensor, own: tf.Tensor, own_axis: int = 0) -> tf.Tensor:
    """A sum over all slots, `[candidates, width]`."""
    return tf.reduce_sum(common, axis=0) + tf.reduce_sum(own, axis=own_axis)


def _pair_terms(common: tf.Tensor, own: tf.Tensor, own_axis: int = 0) -> tf.Tensor:
    """The FM's k terms, `[candidates, k]`."""
    return 0.5 * (
        tf.square(_total(common, own, own_axis)) - _total(tf.square(common), tf.square(own), own_axis)
    )


def _fm(model: FM, slots: Slots, common: _Side, own: _Side) -> tf.Tensor:
    pairs = tf.reduce_sum(_pair_terms(*_look_up(model.embedding, common, own)), axis=1, keepdims=True)
    return model.linear(_total(*_look_up(model.linear_embedding, common, own))) + pairs


def _deepfm(model: DeepFM, slots: Slots, common: _Side, own: _Side) -> tf.Tensor:
    first, *others = model.hidden_layers
    # The network reads a candidate's factors side by side, so these are looked up by candidate.
    turned = _Side(tf.transpose(own.rows), None if own.scale is None else tf.transpose(own.scale), own.fields)
    shared, factors = _look_up(model.embedding, common, turned)
    pooled = pool_fields(tf.reshape(shared, [1, *shared.shape[::2]]), common.fields, model.layout.num_fields)
    bias = tf.reshape(tf.reshape(pooled, [1, -1]) @ first.kernel.value, [-1]) + first.bias.value
    hidden = first.activation(tf.nn.bias_add(_own_product(model, factors, own.fields), bias))
    for layer in others:
        hidden = layer(hidden)
    pairs = _pair_terms(shared, factors, own_axis=1)
    if model.head == "sum":
        weights, pairs = _total(*_look_up(model.linear_embedding, common, own)), tf.reduce_sum(pairs, 1, True)
    else:
        weights = tf.squeeze(model.linear_embedding.gather(slots.rows, slots.scale), axis=2)
    return model.combine(weights, pairs, hidden, slots.fields)


def _own_product(model: DeepFM, factors: tf.Tensor, fields: tf.Tensor) -> tf.Tensor:
    """The candidates' own fields times their rows of the first layer's kernel."""
    kernel, rows = model.hidden_layers[0].kernel.value, tf.shape(factors)[0]
    if any(field.slots != 1 for field in model.layout.fields):
        fields, places = tf.unique(fields)
        segments = tf.range(rows)[:, None] * tf.size(fields) + places
        factors = tf.math.unsorted_segment_sum(factors, segments, rows * tf.size(fields))
    width, units = tf.size(fields) * model.embedding_dim, kernel.shape[1]
    by_field = tf.reshape(kernel, [model.layout.num_fields, -1])
    return tf.reshape(factors, [rows, width]) @ tf.reshape(tf.gather(by_field, fields), [width, units])
