"""The factorization machine."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.errors import InputError
from tfctr.layers import FMInteraction, Slots
from tfctr.layers.slots import Batch, Tensor
from tfctr.lazy import tf
from tfctr.models.base import CTRModel
from tfctr.models.candidates import Side, look_up, pair_terms, total
from tfctr.models.kind import Log, ShallowKind
from tfctr.models.terms import Terms, factor_pairs, first_order, mixed, on_factors


@keras.saving.register_keras_serializable("tfctr")
class FM(CTRModel):
    """Factorization machine: w0 + Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j (Rendle 2010).

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        embedding_dim: k, the length of each embedding vector.
        order: The most features in one product. Each order has its own k columns of the table, order 2 first.
        init_scale: The standard deviation of the initial embeddings.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import numpy as np, tfctr
        >>> tuple(tfctr.FM([10, 20], embedding_dim=4)(np.array([[3, 19]])).shape)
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
        self.mix = self._add_mix(embedding_dim)
        self.interactions = [FMInteraction(m, self.mix is None, dtype="float32") for m in range(2, order + 1)]

    def interaction(self, factors: Tensor) -> Tensor:
        """The terms of order 2 and above, `[batch, 1]`."""
        blocks = ops.split(factors, self.order - 1, axis=2) if self.order > 2 else [factors]
        first, *others = (layer(block) for layer, block in zip(self.interactions, blocks, strict=True))
        return mixed(sum(others, first), self.mix)

    def score(self, batch: Batch) -> Tensor:
        weights, factors = self.lookup(batch)  # [batch, slots], [batch, slots, k]
        return self.linear(weights) + self.interaction(factors)

    @property
    def fused_fields(self) -> int | None:
        return 1 if self.order == 2 else None

    def terms(self, slots: Slots, output: int = 0) -> Terms:
        weights, factors = self.lookup(slots)
        second, *others = ops.split(factors, self.order - 1, axis=2)
        higher = (
            np.asarray(mixed(layer(block), self.mix))[:, output]
            for layer, block in zip(self.interactions[1:], others, strict=True)
        )
        pairs = factor_pairs(self, second, slots, on_factors(self.mix, output))
        return {
            **first_order(self, weights, slots, output),
            "pairs": pairs,
            "higher_order": sum(higher, np.zeros(1, np.float32)),
        }

    def score_candidates(self, slots: Slots, common: Side, own: Side) -> Tensor | None:
        if self.order > 2:
            return None
        pairs = tf.reduce_sum(pair_terms(*look_up(self.embedding, common, own)), axis=1, keepdims=True)
        return self.linear(total(*look_up(self.linear_embedding, common, own))) + pairs


class FMKind(ShallowKind):
    name, network, penalty_strength = "fm", FM, 8.0

    def defaults(self, log: Log) -> dict[str, Any]:
        """With a well-chosen L2 penalty, a larger embedding costs only time, which a small log can afford."""
        return super().defaults(log) | {"embedding_dim": 64 if log.small and log.fused else 16}

    def can_fuse(self, given: Any) -> bool:
        return given.order in (None, 2)
