"""The multi-gate mixture of experts."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfctr.errors import InputError
from tfctr.layers.slots import Tensor
from tfctr.models.kind import Log
from tfctr.models.network import NetworkKind, NetworkModel


@keras.saving.register_keras_serializable("tfctr")
class MMoE(NetworkModel):
    """Multi-gate mixture of experts, for several labels (Ma et al. 2018).

    Output t is Linear + tower_t(Σ_e softmax(W_t x)_e expert_e(x)).

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        embedding_dim: k, the length of each embedding vector.
        hidden_units: The widths of each expert's layers, followed by the width of each tower's one layer.
        dropout: The share of each hidden layer's outputs that training drops.
        init_scale: The standard deviation of the initial embeddings.
        experts: How many networks the outputs share.
        **kwargs: The arguments of `CTRModel`, such as `num_outputs`.

    Examples:
        >>> import numpy as np, tfctr
        >>> model = tfctr.MMoE([10, 20], embedding_dim=4, hidden_units=(8, 4), experts=2, num_outputs=2)
        >>> tuple(model(np.array([[3, 19]])).shape)
        (1, 2)
    """

    options = ("embedding_dim", "hidden_units", "dropout", "init_scale", "experts")

    def __init__(
        self,
        layout: Any,
        embedding_dim: int = 16,
        hidden_units: Sequence[int] = (256, 128, 64),
        dropout: float = 0.0,
        init_scale: float = 0.01,
        experts: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, embedding_dim, hidden_units, dropout, init_scale, **kwargs)
        if experts < 1 or not self.hidden_units:
            raise InputError(f"MMoE needs an expert and a hidden layer, not {experts} and {hidden_units}.")
        self.experts, outputs = experts, range(self.num_outputs)
        widths, last = [self.width, *(self.hidden_units[:-1] or self.hidden_units)], self.hidden_units[-1]
        self.expert_layers = [self._hidden(f"expert{e}", 100 * e, widths) for e in range(experts)]
        self.gates = self._dense(50, self.width, self.num_outputs * experts, name="gates", dtype="float32")
        self.towers = [self._hidden(f"tower{t}", 100 * t + 60, [widths[-1], last]) for t in outputs]
        self.heads = [
            self._dense(100 * t + 70, last, 1, use_bias=False, name=f"head{t}", dtype="float32")
            for t in outputs
        ]

    def network_score(self, x: Tensor, training: bool | None = None) -> Tensor:
        shares = ops.softmax(ops.reshape(self.gates(x), (-1, self.num_outputs, self.experts)))
        x = ops.cast(x, self.compute_dtype)
        opinions = ops.stack([self.through(layers, x, training) for layers in self.expert_layers], axis=1)
        mixtures = ops.unstack(ops.matmul(ops.cast(shares, opinions.dtype), opinions), axis=1)
        parts = zip(self.heads, self.towers, mixtures, strict=True)
        return ops.concatenate(
            [head(self.through(tower, own, training)) for head, tower, own in parts], axis=1
        )

    terms = NetworkModel.network_terms


class MMoEKind(NetworkKind):
    name, network = "mmoe", MMoE

    def is_worth_trying(self, given: Any, log: Log) -> bool:
        return log.labels > 1
