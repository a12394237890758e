"""The field-weighted factorization machine."""

from typing import Any

import keras
import numpy as np

from tfctr.layers import FieldWeightedInteraction, Slots
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel
from tfctr.models.kind import Log, ShallowKind
from tfctr.models.terms import Terms, factor_pairs, first_order


@keras.saving.register_keras_serializable("tfctr")
class FwFM(CTRModel):
    """Field-weighted factorization machine: Linear + Σ_{i<j} r_{f_i,f_j} ⟨v_i, v_j⟩ x_i x_j (Pan 2018).

    r is a trained weight for each pair of fields.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        embedding_dim: k, the length of each embedding vector.
        init_scale: The standard deviation of the initial embeddings.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import tfctr
        >>> tfctr.FwFM([10, 20], embedding_dim=4).interaction.strengths.numpy().tolist()  # r
        [[1.0, 1.0], [1.0, 1.0]]
    """

    options = ("embedding_dim", "init_scale")

    def __init__(self, layout: Any, embedding_dim: int = 16, init_scale: float = 0.01, **kwargs: Any) -> None:
        super().__init__(layout, **kwargs)
        self.embedding_dim, self.init_scale = embedding_dim, init_scale
        self.embedding = self._factor_table(embedding_dim, init_scale)
        self.interaction = FieldWeightedInteraction(
            self.layout.num_fields, self.num_outputs, dtype="float32", trainable=self.trainable
        )
        self.interaction.build((None, None, embedding_dim))

    def score(self, batch: Batch) -> Tensor:
        slots = self.slots(batch)
        weights, factors = self.lookup(slots)  # [batch, slots], [batch, slots, k]
        return self.linear(weights) + self.interaction(factors, fields=slots.fields)

    def terms(self, slots: Slots, output: int = 0) -> Terms:
        weights, factors = self.lookup(slots)
        pairs = factor_pairs(self, factors, slots) * np.atleast_3d(self.interaction.strengths)[..., output]
        return {**first_order(self, weights, slots, output), "pairs": pairs}


class FwFMKind(ShallowKind):
    name, network, penalty_strength, search_seconds = "fwfm", FwFM, 16.0, 30.0

    def defaults(self, log: Log) -> dict[str, Any]:
        return super().defaults(log) | {"embedding_dim": log.width_to_fill(512, 16, 64) if log.small else 16}
