"""The deep and cross network."""

from collections.abc import Sequence
from typing import Any

import keras

from tfctr.layers import CrossNetwork
from tfctr.layers.slots import Tensor
from tfctr.models.kind import Log
from tfctr.models.network import NetworkKind, NetworkModel


@keras.saving.register_keras_serializable("tfctr")
class DCN(NetworkModel):
    """Linear + a `CrossNetwork` on the factors, beside a ReLU network or under it (DCN-V2, Wang et al. 2021).

    Args:
        embedding_dim, hidden_units, dropout, init_scale: As for `DeepFM`.
        cross_layers: The cross network's depth.
        cross_rank: Its rank. By default it is full.
        stacked: Whether the ReLU network reads the cross network's output, and not the factors.
        **kwargs: `CTRModel`'s options.
    """

    options = (
        "embedding_dim",
        "hidden_units",
        "dropout",
        "init_scale",
        "cross_layers",
        "cross_rank",
        "stacked",
    )

    def __init__(
        self,
        layout: Any,
        embedding_dim: int = 16,
        hidden_units: Sequence[int] = (400, 400, 400),
        dropout: float = 0.0,
        init_scale: float = 0.01,
        cross_layers: int = 2,
        cross_rank: int | None = None,
        stacked: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, embedding_dim, hidden_units, dropout, init_scale, **kwargs)
        self.cross_layers, self.cross_rank, self.stacked = cross_layers, cross_rank, stacked
        self.cross = CrossNetwork(
            cross_layers, cross_rank, self.seed, dtype=self.dtype_policy, trainable=self.trainable
        )
        self.cross.build((None, self.width))
        self.hidden_layers = self._hidden("hidden", 100)
        self.output_layer = self._output("output_layer", 200, [self.width, *self.hidden_units][-1])
        self.cross_output = None if stacked else self._output("cross_output", 201, self.width)

    def network_score(self, x: Tensor, training: bool | None = None) -> Tensor:
        crossed = self.cross(x)
        deep = self.output_layer(self.through(self.hidden_layers, crossed if self.stacked else x, training))
        return deep if self.cross_output is None else deep + self.cross_output(crossed)

    terms = NetworkModel.network_terms


class DCNKind(NetworkKind):
    name, network, refines_default = "dcn", DCN, True

    def is_worth_trying(self, given: Any, log: Log) -> bool:
        return log.is_dense
