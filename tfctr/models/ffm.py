"""The field-aware factorization machine."""

from typing import Any

import keras
from keras import ops

from tfctr.layers import FieldAwareInteraction, Slots
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel


@keras.saving.register_keras_serializable("tfctr")
class FFM(CTRModel):
    """Field-aware factorization machine: Linear + Σ_{i<j} ⟨v_{i,f_j}, v_{j,f_i}⟩ x_i x_j (Juan et al. 2016).

    `linear=False, normalize=True` is libffm's model.

    Args:
        embedding_dim: k. A row of the table is `[fields, k]`, flattened.
        linear: Whether there is a bias and a first-order term. It is kept as `has_linear`.
        normalize: Scales the pair terms by 1 / Σ x_i².
        init_scale: The standard deviation of the first factors.
        **kwargs: `CTRModel`'s options.
    """

    options = ("embedding_dim", "normalize", "init_scale")

    def __init__(
        self,
        layout: Any,
        embedding_dim: int = 4,
        linear: bool = True,
        normalize: bool = False,
        init_scale: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, has_linear=linear, **kwargs)
        self.embedding_dim, self.normalize, self.init_scale = embedding_dim, normalize, init_scale
        self.embedding = self._factor_table(self.layout.num_fields * embedding_dim, init_scale)
        self.field_aware = FieldAwareInteraction(dtype="float32")

    def interaction(self, factors: Tensor, slots: Slots) -> Tensor:
        """The pair terms, `[batch, 1]`."""
        shape = (*ops.shape(factors)[:2], self.layout.num_fields, self.embedding_dim)
        pairs = self.field_aware(ops.reshape(factors, shape), fields=slots.fields)
        if not self.normalize:
            return pairs
        norm = ops.sum(ops.square(slots.values), axis=1, keepdims=True)
        return pairs / ops.where(norm > 0, norm, 1.0)

    def score(self, batch: Batch) -> Tensor:
        slots = self.slots(batch)
        weights, factors = self.lookup(slots)  # [batch, slots], [batch, slots, fields * k]
        pairs = self.interaction(factors, slots)
        return self.linear(weights) + pairs if self.has_linear else pairs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "linear": self.has_linear}
