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
    """Deep and cross network (DCN-V2, Wang et al. 2021).

    The score is a linear term plus a `CrossNetwork` and a ReLU network on the embeddings.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        embedding_dim: k, the length of each embedding vector.
        hidden_units: The width of each hidden layer.
        dropout: The share of each hidden layer's outputs that training drops.
        init_scale: The standard deviation of the initial embeddings.
        cross_layers: The cross network's depth.
        cross_rank: The rank of each cross layer's matrix. By default it is full.
        stacked: Whether the ReLU network reads the cross network's output, and not the embeddings.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import numpy as np, tfctr
        >>> model = tfctr.DCN([10, 20], embedding_dim=4, hidden_units=(8,), cross_layers=2)
        >>> tuple(model(np.array([[3, 19]])).shape)
        (1, 1)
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
