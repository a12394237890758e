"""The factorization machine."""

from typing import Any

import keras
from keras import ops

from tfctr.errors import InputError
from tfctr.layers import FMInteraction
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel


@keras.saving.register_keras_serializable("tfctr")
class FM(CTRModel):
    """Factorization machine: w0 + Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j (Rendle 2010).

    Args:
        embedding_dim: k, the length of a factor.
        order: The most features in one product. Each order has its own k columns of the table, order 2 first.
        init_scale: The standard deviation of the first factors.
        **kwargs: `CTRModel`'s options.

    >>> tuple(FM([10, 20], embedding_dim=4)(ops.array([[3, 19]])).shape)
    (1, 1)
    """

    options = ("embedding_dim", "order", "init_scale")

    def __init__(
        self, layout: Any, embedding_dim: int = 16, order: int = 2, init_scale: float = 0.01, **kwargs: Any
    ) -> None:
        super().__init__(layout, **kwargs)
        if order < 2:
            raise InputError(f"An FM needs an order of 2 or more, not {order}. Order 1 is Linear.")
        self.embedding_dim, self.order, self.init_scale = embedding_dim, order, init_scale
        self.embedding = self._factor_table(embedding_dim * (order - 1), init_scale)
        self.interactions = [FMInteraction(m, dtype="float32") for m in range(2, order + 1)]

    def interaction(self, factors: Tensor) -> Tensor:
        """The terms of order 2 and above, `[batch, 1]`."""
        blocks = ops.split(factors, self.order - 1, axis=2) if self.order > 2 else [factors]
        first, *others = (layer(block) for layer, block in zip(self.interactions, blocks, strict=True))
        return sum(others, first)

    def score(self, batch: Batch) -> Tensor:
        weights, factors = self.lookup(batch)  # [batch, slots], [batch, slots, k]
        return self.linear(weights) + self.interaction(factors)
