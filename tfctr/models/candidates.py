"""Scores for candidates that share some slots, which are worked on once."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfctr.layers import FeatureEmbedding, Slots
from tfctr.layers.slots import Tensor
from tfctr.lazy import tf
from tfctr.models.base import shortcut


class Side(NamedTuple):
    """The shared slots, for one row, or the candidates' own. Slots come first: they are cheap to pick."""

    rows: Tensor  # [slots, 1 or candidates]
    scale: Tensor | None
    fields: Any


def rank_candidates(
    model: Any, batch: Mapping[str, Tensor], shared: Tensor, predict: Callable[..., Tensor]
) -> Tensor:
    """What `predict(batch)` gives, `[candidates]`. `shared` marks the slots that all rows share."""
    if not (scorer := shortcut(model, "score_candidates")):
        return predict(batch)
    # oneDNN aborts the whole server on a product over no slots, so neither side may be empty: the
    # shared side keeps every slot, at zero where it is not shared, and a lone candidate shares nothing.
    shared &= ~tf.reduce_all(shared)
    layout, columns = model.layout, tf.where(~shared)[:, 0]
    if list(batch) == ["ids"]:
        slots, scale = Slots.plain(layout, batch["ids"]), None
        rows = tf.transpose(batch["ids"]) + layout.offsets[layout.slot_fields, None]
    else:
        slots = model.slots(batch)
        rows, scale = tf.transpose(slots.rows), tf.transpose(slots.values)
    weights = tf.cast(shared[:, None], tf.float32)
    common = Side(rows[:, :1], weights if scale is None else weights * scale[:, :1], slots.fields)
    own = Side(*(x if x is None else tf.gather(x, columns) for x in (rows, scale, layout.slot_fields)))
    scores = scorer(slots, common, own)
    return predict(batch) if scores is None else tf.reshape(model.activate(scores, slots), [-1])


def look_up(layer: FeatureEmbedding, *sides: Side) -> list[Tensor]:
    return [layer.gather(side.rows, side.scale, padded=False) for side in sides]


def total(common: Tensor, own: Tensor, own_axis: int = 0) -> Tensor:
    """A sum over all slots, `[candidates, width]`."""
    return tf.reduce_sum(common, axis=0) + tf.reduce_sum(own, axis=own_axis)


def pair_terms(common: Tensor, own: Tensor, own_axis: int = 0) -> Tensor:
    """The FM's k terms, `[candidates, k]`."""
    return 0.5 * (
        tf.square(total(common, own, own_axis)) - total(tf.square(common), tf.square(own), own_axis)
    )
