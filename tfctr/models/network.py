"""What the models share that have a network on the factors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from tfctr.layers import Slots, TargetAttention, pool_fields
from tfctr.layers.dropout import PooledDropout
from tfctr.layers.slots import Batch, Tensor
from tfctr.layout import FeatureLayout, Field
from tfctr.models.base import CTRModel
from tfctr.models.kind import FEW_ROWS, Log, ModelKind
from tfctr.models.terms import Terms, first_order

_MANY_ROWS = 2_000_000
SMALL_UNITS = (128, 64)


class NetworkModel(CTRModel):
    """Linear + `network_score`, which reads one k-vector a field, side by side.

    A history's vector is pooled by `TargetAttention`. It has no first-order term, since it shares its
    weights with the candidate.
    """

    def __init__(
        self,
        layout: Any,
        embedding_dim: int,
        hidden_units: Sequence[int],
        dropout: float,
        init_scale: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, **kwargs)
        self.embedding_dim, self.hidden_units = embedding_dim, tuple(hidden_units)
        self.dropout, self.init_scale = dropout, init_scale
        self.embedding = self._factor_table(embedding_dim, init_scale)
        self.drop = PooledDropout(dropout, self.seed, dtype=self.dtype_policy) if dropout else None
        self.width = self.layout.num_fields * embedding_dim
        self.attentions = [self._attention(*pair) for pair in enumerate(self.layout.histories.values())]

    def _attention(self, index: int, fields: Sequence[Field]) -> TargetAttention:
        layer = TargetAttention(
            seed=self.seed, name=f"attention_{index}", dtype="float32", trainable=self.trainable
        )
        width = len(fields) * self.embedding_dim
        layer.build((None, width), (None, fields[0].slots, width))
        return layer

    def attend(self, batch: Batch | Slots) -> tuple[Slots, Tensor, Tensor]:
        """The slots, and their weights and factors as from `lookup`, with each history as one slot."""
        slots, layout = self.slots(batch), self.layout
        if not self.attentions:
            return slots, *self.lookup(slots)
        ends = np.cumsum([field.slots for field in layout.fields]).tolist()
        factors = self.embedding.gather(slots.rows, slots.scale, slots.padded)
        parts = dict(zip(layout.names, ops.split(factors, ends[:-1], axis=1), strict=True))
        for attention, fields in zip(self.attentions, layout.histories.values(), strict=True):
            history = ops.concatenate([parts[field.name] for field in fields], axis=2)
            # A list with no candidate is weighed by its own items and their positions.
            query = [
                ops.sum(parts[f.shares], axis=1) if f.shares else 0 * parts[f.name][:, 0] for f in fields
            ]
            pooled = ops.split(
                attention(ops.concatenate(query, axis=1), history)[:, None], len(fields), axis=2
            )
            parts |= zip((field.name for field in fields), pooled, strict=True)
        in_history = np.array([bool(field.history) for field in layout.fields])[layout.slot_fields]
        kept = np.flatnonzero(~in_history | np.isin(np.arange(1, layout.num_slots + 1), ends))
        slots = slots.take(kept.tolist())
        weights = self.linear_embedding.gather(
            slots.rows, slots.values * (~in_history[kept]).astype("float32")
        )
        return (
            slots,
            weights if self.num_outputs > 1 else weights[..., 0],
            ops.concatenate(list(parts.values()), axis=1),
        )

    def _dense(self, index: int, inputs: int, units: int, **options: Any) -> keras.layers.Dense:
        initializer = keras.initializers.GlorotUniform(None if self.seed is None else self.seed + index)
        layer = keras.layers.Dense(units, kernel_initializer=initializer, trainable=self.trainable, **options)
        layer.build((None, inputs))
        return layer

    def _hidden(
        self, name: str, first_index: int = 0, widths: Sequence[int] = ()
    ) -> list[keras.layers.Dense]:
        """`widths` are those of the input and of each layer."""
        widths = widths or [self.width, *self.hidden_units]
        options = {"activation": "relu", "dtype": self.dtype_policy}
        return [
            self._dense(first_index + i, widths[i], units, name=f"{name}_{i}", **options)
            for i, units in enumerate(widths[1:])
        ]

    def _output(self, name: str, index: int, inputs: int) -> keras.layers.Dense:
        return self._dense(index, inputs, self.num_outputs, use_bias=False, dtype="float32", name=name)

    def flat(self, factors: Tensor, fields: Any) -> Tensor:
        return ops.reshape(pool_fields(factors, fields, self.layout.num_fields), (-1, self.width))

    def through(self, layers: Sequence[keras.Layer], x: Tensor, training: bool | None) -> Tensor:
        for layer in layers:
            x = layer(x)
            if training and self.drop is not None:
                x = self.drop(x)
        return x

    def network_score(self, x: Tensor, training: bool | None = None) -> Tensor:
        """`[batch, width]` to float32 `[batch, outputs]`."""
        raise NotImplementedError

    def score(self, batch: Batch, training: bool | None = None) -> Tensor:
        slots, weights, factors = self.attend(batch)  # [batch, slots], [batch, slots, k]
        return self.linear(weights) + self.network_score(self.flat(factors, slots.fields), training)

    def network_terms(self, slots: Slots, output: int = 0) -> Terms:
        slots, weights, factors = self.attend(slots)
        deep = np.asarray(self.network_score(self.flat(factors, slots.fields)))[:, output]
        return {**first_order(self, weights, slots, output), "deep": deep}


class NetworkKind(ModelKind):
    patience = 1
    margin = 5e-3  # Validation flatters a network more, and it is slower to serve.
    choices: ClassVar = {
        **ModelKind.choices,
        "hidden_units": [(64,), (128, 64), (256, 128), (256,) * 3, (400,) * 3],
    }

    def build(self, layout: FeatureLayout, precision: str = "float32", **options: Any) -> Any:
        return self.network(
            layout, dtype="mixed_bfloat16" if precision == "bfloat16" else "float32", **options
        )

    def defaults(self, log: Log) -> dict[str, Any]:
        if log.rows > _MANY_ROWS:
            return super().defaults(log)
        units = (256,) * 3 if log.rows > FEW_ROWS else SMALL_UNITS
        return super().defaults(log) | {
            "embedding_dim": log.width_to_fill(256, 16, 64),
            "hidden_units": units,
        }

    def penalty(self, log: Log, usual: float) -> float:
        """With few fields, a network soon knows each combination by heart. Above 3e-3, its factors stay 0."""
        return max(usual, min(4 * usual, 1e-3), min(usual * min(24 / log.layout.num_fields, 4) ** 2, 3e-3))
