"""Two networks, joined by a bilinear form."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.errors import InputError
from tfctr.layers.slots import Tensor
from tfctr.layout import FeatureLayout
from tfctr.models.kind import Log
from tfctr.models.network import NetworkKind, NetworkModel


@keras.saving.register_keras_serializable("tfctr")
class FinalMLP(NetworkModel):
    """Two ReLU networks joined by a bilinear form: Linear + w·a + u·b + Σ_h a_hᵀ W_h b_h (Mao et al. 2023).

    a and b are the networks' outputs, split into heads h. Each network reads the embeddings times its own
    gate, which lies between 0 and 2.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        embedding_dim: k, the length of each embedding vector.
        hidden_units: The width of each hidden layer, in both networks.
        dropout: The share of each hidden layer's outputs that training drops.
        init_scale: The standard deviation of the initial embeddings.
        heads: The number of heads. It must divide the last of `hidden_units`.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import numpy as np, tfctr
        >>> model = tfctr.FinalMLP([10, 20], embedding_dim=4, hidden_units=(8,), heads=2)
        >>> tuple(model(np.array([[3, 19]])).shape)
        (1, 1)
    """

    options = ("embedding_dim", "hidden_units", "dropout", "init_scale", "heads")

    def __init__(
        self,
        layout: Any,
        embedding_dim: int = 16,
        hidden_units: Sequence[int] = (400, 400, 400),
        dropout: float = 0.0,
        init_scale: float = 0.01,
        heads: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, embedding_dim, hidden_units, dropout, init_scale, **kwargs)
        if heads < 1 or not self.hidden_units or self.hidden_units[-1] % heads:
            raise InputError(
                f"heads must divide the last of hidden_units, and {heads} does not: {hidden_units}."
            )
        self.heads, units = heads, self.hidden_units[-1]
        self.gates = self.add_weight((self.width, 2), "zeros", "float32", name="gates", autocast=False)
        self.left, self.right = self._hidden("left"), self._hidden("right", 100)
        self.left_output, self.right_output = (
            self._output("left_output", 200, units),
            self._output("right_output", 201, units),
        )
        initializer = keras.initializers.RandomNormal(stddev=units**-0.5, seed=self.seed)
        shape = (heads, units // heads, units // heads)
        self.bilinear = self.add_weight(shape, initializer, "float32", name="bilinear", autocast=False)
        self.mix = self._add_mix(units)

    def network_score(self, x: Tensor, training: bool | None = None) -> Tensor:
        gates = ops.unstack(2 * ops.sigmoid(self.gates), axis=1)
        a, b = (
            ops.cast(self.through(layers, x * gate, training), "float32")
            for layers, gate in zip((self.left, self.right), gates, strict=True)
        )
        # All heads at once, as one block-diagonal matrix.
        blocks = self.bilinear[:, :, None] * np.eye(self.heads, dtype="float32")[:, None, :, None]
        joint = ops.matmul(a, ops.reshape(blocks, (a.shape[1], -1))) * b
        joint = ops.sum(joint, axis=1, keepdims=True) if self.mix is None else ops.matmul(joint, self.mix)
        return self.left_output(a) + self.right_output(b) + joint

    terms = NetworkModel.network_terms


class FinalMLPKind(NetworkKind):
    name, network, refines_default = "finalmlp", FinalMLP, True

    def is_worth_trying(self, given: Any, log: Log) -> bool:
        return log.is_dense

    def build(self, layout: FeatureLayout, precision: str = "float32", **options: Any) -> Any:
        return super().build(layout, precision, heads=math.gcd(4, *options["hidden_units"][-1:]), **options)
