"""What every encoding offers the encoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfctr.layout import Field

Fitted = Mapping[str, Any]  # what was learnt about one feature, as plain data


class Slots(NamedTuple):
    ids: tf.Tensor  # [batch, slots]
    values: tf.Tensor | None = None  # None means all 1
    fields: tf.Tensor | None = None  # counted from the encoding's first field; None means in order


class Encoding:
    """Encodes all of its columns at once, since a request's latency is mostly a count of ops."""

    def __init__(self, fields: Mapping[str, Sequence[Field]]) -> None:
        self.fields = fields  # by column, in slot order
        self.columns = list(fields)

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        raise NotImplementedError
