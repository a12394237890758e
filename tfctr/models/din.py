"""The deep interest network."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfctr.errors import InputError
from tfctr.layers.slots import Tensor
from tfctr.models.kind import Log
from tfctr.models.network import NetworkKind, NetworkModel


@keras.saving.register_keras_serializable("tfctr")
class DIN(NetworkModel):
    """Deep interest network (Zhou et al. 2018).

    The score is a linear term plus a ReLU network. The network reads all fields, and the product of each
    attention-pooled history with its candidate.

    Args:
        layout: A `FeatureLayout` with a `history` field that `shares` the candidate's rows.
        embedding_dim: k, the length of each embedding vector.
        hidden_units: The width of each hidden layer.
        dropout: The share of each hidden layer's outputs that training drops.
        init_scale: The standard deviation of the initial embeddings.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import numpy as np, tfctr
        >>> viewed = tfctr.Field("viewed", 10, slots=3, shares="item", history="viewed")
        >>> model = tfctr.DIN([tfctr.Field("item", 10), viewed], embedding_dim=4, hidden_units=(8,))
        >>> tuple(model(np.array([[7, -1, 2, 7]])).shape)
        (1, 1)
    """

    options = ("embedding_dim", "hidden_units", "dropout", "init_scale")

    def __init__(
        self,
        layout: Any,
        embedding_dim: int = 16,
        hidden_units: Sequence[int] = (400, 400, 400),
        dropout: float = 0.0,
        init_scale: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, embedding_dim, hidden_units, dropout, init_scale, **kwargs)
        if not (pairs := len(_pairs(self.layout))):
            raise InputError(
                "DIN needs a history of the candidate's values, and there is none. Name one, as in "
                "--sequence history=item, or choose another --model."
            )
        widths = [pairs * embedding_dim + self.width, *self.hidden_units]
        self.hidden_layers = self._hidden("hidden", widths=widths)
        self.output_layer = self._output("output_layer", 200, widths[-1])

    def network_score(self, x: Tensor, training: bool | None = None) -> Tensor:
        fields = ops.split(x, self.layout.num_fields, axis=1)
        # The products come first, so that a warm start can add fields at the end.
        joined = ops.concatenate(
            [*(fields[own] * fields[other] for own, other in _pairs(self.layout)), x], axis=1
        )
        return self.output_layer(self.through(self.hidden_layers, joined, training))

    terms = NetworkModel.network_terms


def _pairs(layout: Any) -> list[tuple[int, int]]:
    """Each history's field, and its candidate's."""
    return [(i, layout.index(f.shares)) for i, f in enumerate(layout.fields) if f.history and f.shares]


class DINKind(NetworkKind):
    name, network = "din", DIN

    def is_worth_trying(self, given: Any, log: Log) -> bool:
        return bool(_pairs(log.layout))
