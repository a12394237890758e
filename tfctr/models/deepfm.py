"""A factorization machine and a network on one table."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfctr.errors import InputError
from tfctr.layers import FMInteraction, Slots, pool_fields
from tfctr.layers.dropout import PooledDropout
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel


@keras.saving.register_keras_serializable("tfctr")
class DeepFM(CTRModel):
    """FM + a network that reads the same factors, one k-vector a field (Guo et al. 2017).

    Args:
        embedding_dim: k, the length of a factor.
        hidden_units: The widths of `hidden_layers`, which use ReLU.
        dropout: The share of each hidden layer's outputs that training drops.
        head: "sum" adds the FM's score and the network's. "concat" joins the first-order term of each
            field, the k second-order terms and the last hidden layer, and feeds them to `output_layer`.
        init_scale: The standard deviation of the first factors.
        **kwargs: `CTRModel`'s options.
    """

    options = ("embedding_dim", "hidden_units", "dropout", "head", "init_scale")

    def __init__(
        self,
        layout: Any,
        embedding_dim: int = 16,
        hidden_units: Sequence[int] = (400, 400, 400),
        dropout: float = 0.0,
        head: str = "sum",
        init_scale: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, **kwargs)
        if head not in ("sum", "concat"):
            raise InputError(f'head must be "sum" or "concat", not "{head}".')
        self.embedding_dim, self.hidden_units = embedding_dim, tuple(hidden_units)
        self.dropout, self.head, self.init_scale = dropout, head, init_scale
        self.embedding = self._factor_table(embedding_dim, init_scale)
        self.interaction = FMInteraction(reduce=head == "sum", dtype="float32")
        widths = [self.layout.num_fields * embedding_dim, *self.hidden_units]
        self.hidden_layers = [
            self._dense(i, widths[i], units, activation="relu", dtype=self.dtype_policy, name=f"hidden_{i}")
            for i, units in enumerate(self.hidden_units)
        ]
        self.drop = PooledDropout(dropout, self.seed, dtype=self.dtype_policy) if dropout else None
        fm_width = self.layout.num_fields + embedding_dim if head == "concat" else 0
        self.output_layer = self._dense(
            len(widths), fm_width + widths[-1], 1, use_bias=False, dtype="float32", name="output_layer"
        )
        if fm_width:  # Start as the sum does: random signs would turn the FM's terms against it.
            kernel = self.output_layer.kernel
            kernel.assign(ops.concatenate([ops.ones((fm_width, 1)), kernel[fm_width:]]))

    def _dense(self, index: int, inputs: int, units: int, **options: Any) -> keras.layers.Dense:
        initializer = keras.initializers.GlorotUniform(None if self.seed is None else self.seed + index)
        layer = keras.layers.Dense(units, kernel_initializer=initializer, trainable=self.trainable, **options)
        layer.build((None, inputs))
        return layer

    def deep(self, factors: Tensor, fields: Any, training: bool | None = None) -> Tensor:
        """The last hidden layer's output, `[batch, units]`."""
        pooled = pool_fields(factors, fields, self.layout.num_fields)
        x = ops.reshape(pooled, (-1, self.layout.num_fields * self.embedding_dim))
        for layer in self.hidden_layers:
            x = layer(x)
            if training and self.drop is not None:
                x = self.drop(x)
        return x

    def combine(self, weights: Tensor, pairs: Tensor, hidden: Tensor, fields: Any) -> Tensor:
        """The head: the score from the results of `lookup`, `interaction` and `deep`."""
        if self.head == "sum":
            return self.linear(weights) + pairs + self.output_layer(hidden)
        first_order = pool_fields(weights, fields, self.layout.num_fields)
        joined = ops.concatenate([first_order, pairs, ops.cast(hidden, "float32")], axis=1)
        return self.output_layer(joined) + self.bias

    def score(self, batch: Batch, training: bool | None = None) -> Tensor:
        slots = self.slots(batch)
        weights, factors = self.lookup(slots)  # [batch, slots], [batch, slots, k]
        hidden = self.deep(factors, slots.fields, training)
        return self.combine(weights, self.interaction(factors), hidden, slots.fields)

    def call(self, batch: Batch, training: bool | None = None, mask: Any = None) -> Tensor:
        return self.activate(self.score(Slots.of(self.layout, batch, mask), training))
