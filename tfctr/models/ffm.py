"""The field-aware factorization machine."""

from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from tfctr.layers import FieldAwareInteraction, Slots
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel
from tfctr.models.kind import Log, ShallowKind
from tfctr.models.terms import Terms, first_order, mixed, on_factors, once_each, pooled, slot_fields


@keras.saving.register_keras_serializable("tfctr")
class FFM(CTRModel):
    """Field-aware factorization machine: Linear + Σ_{i<j} ⟨v_{i,f_j}, v_{j,f_i}⟩ x_i x_j (Juan et al. 2016).

    `linear=False, normalize=True` is libffm's model.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        embedding_dim: k, the length of each vector. An id has one vector for each field, so a row of the
            table is `[fields, k]`, flattened.
        linear: Whether there is a bias and a first-order term. It is kept as `has_linear`.
        normalize: Scales the pair terms by 1 / Σ x_i².
        init_scale: The standard deviation of the initial embeddings.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import tfctr
        >>> tuple(tfctr.FFM([10, 20], embedding_dim=4).embedding.table.shape)
        (30, 8)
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
        self.mix = self._add_mix(embedding_dim)
        self.field_aware = FieldAwareInteraction(self.mix is None, dtype="float32")

    def interaction(self, factors: Tensor, slots: Slots) -> Tensor:
        """The pair terms, `[batch, 1]`."""
        shape = (*ops.shape(factors)[:2], self.layout.num_fields, self.embedding_dim)
        pairs = mixed(self.field_aware(ops.reshape(factors, shape), fields=slots.fields), self.mix)
        if not self.normalize:
            return pairs
        norm = ops.sum(ops.square(slots.values), axis=1, keepdims=True)
        return pairs / ops.where(norm > 0, norm, 1.0)

    def score(self, batch: Batch) -> Tensor:
        slots = self.slots(batch)
        weights, factors = self.lookup(slots)  # [batch, slots], [batch, slots, fields * k]
        pairs = self.interaction(factors, slots)
        return self.linear(weights) + pairs if self.has_linear else pairs

    @property
    def fused_fields(self) -> int:
        return self.layout.num_fields

    def terms(self, slots: Slots, output: int = 0) -> Terms:
        weights, factors = self.lookup(slots)
        return {
            **first_order(self, weights, slots, output),
            "pairs": self._pairs(factors, slots, on_factors(self.mix, output)),
        }

    def _pairs(self, factors: Tensor, slots: Slots, weights: Any) -> np.ndarray:
        (rows, width), count, k = slots.rows.shape, self.layout.num_fields, self.embedding_dim
        sums = pooled(self, factors, slots).reshape(rows, count, count, k)  # [rows, f, g, k]
        by_field = ops.convert_to_numpy(factors).reshape(rows, width, count, k)
        own = by_field[np.arange(rows)[:, None], np.arange(width), slot_fields(slots)]  # [rows, slots, k]
        own_sums = np.einsum("rffk->rfk", sums)
        within = 0.5 * np.sum((np.square(own_sums) - pooled(self, np.square(own), slots)) * weights, axis=2)
        pairs = once_each(np.einsum("rfgk,rgfk->rfg", sums * weights, sums), within)
        if not self.normalize:
            return pairs
        norms = np.square(ops.convert_to_numpy(slots.values)).sum(axis=1)
        return pairs / np.where(norms > 0, norms, 1)[:, None, None]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "linear": self.has_linear}


class FFMKind(ShallowKind):
    name, network, penalty_strength = "ffm", FFM, 2.0
    choices: ClassVar = {"embedding_dim": [2, 4, 8, 16, 32]}

    def defaults(self, log: Log) -> dict[str, Any]:
        return super().defaults(log) | {"embedding_dim": log.width_to_fill(64, 4, 32)}

    def is_worth_trying(self, given: Any, log: Log) -> bool:
        """On a small log, FFM often beats a network, but only the fused solver makes it quick."""
        return log.fused and log.layout.num_fields <= 64 and not (given.head or given.precision)
