"""What the models share that have a network on the factors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from tfctr.layers import Slots, pool_fields
from tfctr.layers.dropout import PooledDropout
from tfctr.layers.slots import Batch, Tensor
from tfctr.layout import FeatureLayout
from tfctr.models.base import CTRModel
from tfctr.models.kind import FEW_ROWS, Log, ModelKind
from tfctr.models.terms import Terms, first_order


class NetworkModel(CTRModel):
    """Linear + `network_score`, which reads one k-vector a field, side by side."""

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

    def _dense(self, index: int, inputs: int, units: int, **options: Any) -> keras.layers.Dense:
        initializer = keras.initializers.GlorotUniform(None if self.seed is None else self.seed + index)
        layer = keras.layers.Dense(units, kernel_initializer=initializer, trainable=self.trainable, **options)
        layer.build((None, inputs))
        return layer

    def _hidden(self, name: str, first_index: int = 0) -> list[keras.layers.Dense]:
        widths, options = [self.width, *self.hidden_units], {"activation": "relu", "dtype": self.dtype_policy}
        return [
            self._dense(first_index + i, widths[i], units, name=f"{name}_{i}", **options)
            for i, units in enumerate(self.hidden_units)
        ]

    def _output(self, name: str, index: int, inputs: int) -> keras.layers.Dense:
        return self._dense(index, inputs, 1, use_bias=False, dtype="float32", name=name)

    def flat(self, factors: Tensor, fields: Any) -> Tensor:
        return ops.reshape(pool_fields(factors, fields, self.layout.num_fields), (-1, self.width))

    def through(self, layers: Sequence[keras.Layer], x: Tensor, training: bool | None) -> Tensor:
        for layer in layers:
            x = layer(x)
            if training and self.drop is not None:
                x = self.drop(x)
        return x

    def network_score(self, x: Tensor, training: bool | None = None) -> Tensor:
        """`[batch, width]` to float32 `[batch, 1]`."""
        raise NotImplementedError

    def score(self, batch: Batch, training: bool | None = None) -> Tensor:
        slots = self.slots(batch)
        weights, factors = self.lookup(slots)  # [batch, slots], [batch, slots, k]
        return self.linear(weights) + self.network_score(self.flat(factors, slots.fields), training)

    def network_terms(self, slots: Slots) -> Terms:
        weights, factors = self.lookup(slots)
        deep = np.ravel(self.network_score(self.flat(factors, slots.fields)))
        return {**first_order(self, weights, slots), "deep": deep}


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
        if not log.small:
            return super().defaults(log)
        units = (256,) * 3 if log.rows > FEW_ROWS else (128, 64)
        return super().defaults(log) | {
            "embedding_dim": log.width_to_fill(256, 16, 64),
            "hidden_units": units,
        }

    def penalty(self, log: Log, usual: float) -> float:
        """With few fields, a network soon knows each combination by heart. Above 3e-3, its factors stay 0."""
        return max(usual, min(usual * min(24 / log.layout.num_fields, 4) ** 2, 3e-3))
