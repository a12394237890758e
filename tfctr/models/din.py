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
    """Linear + a ReLU network on all fields, and on each pooled history times its candidate (Zhou 2018).

    Args:
        layout: It needs a field with a `history` that `shares` the candidate's rows.
        embedding_dim, hidden_units, dropout, init_scale: As for `DeepFM`.
        **kwargs: `CTRModel`'s options.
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
