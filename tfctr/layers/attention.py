"""A history, pooled by how its items relate to the candidate."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.errors import InputError
from tfctr.layers.slots import Tensor


@keras.saving.register_keras_serializable("tfctr")
class TargetAttention(keras.layers.Layer):
    """Pools a history by attention to the candidate item, giving `[batch, k]`.

    The result is Σ_j (p_j + u · relu(A h_j + B (q ⊙ h_j) + C q + b_j)) h_j. Call the layer on the candidate
    q, `[batch, k]`, and the history h, `[batch, n, k]`, whose last item is the latest. p_j and b_j belong to
    the position, and p is initialised to 1, 1/2, 1/3, … from the end. The weights need not sum to 1, so that
    many related items count for more than one. Padding, zero or masked, adds nothing.

    Zhou et al. 2018, "Deep Interest Network for Click-Through Rate Prediction".

    Args:
        units: The width of the network that weighs an item.
        seed: Makes the initial weights repeatable.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Examples:
        >>> tuple(TargetAttention()(ops.ones((3, 8)), ops.ones((3, 20, 8))).shape)
        (3, 8)
    """

    def __init__(self, units: int = 16, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.seed = units, seed

    def build(self, query_shape: Any, history_shape: Any = None) -> None:
        query, history = query_shape if history_shape is None else (query_shape, history_shape)
        if (
            not isinstance(history, tuple | list)
            or len(history) != 3
            or query[-1] != history[-1]
            or not history[1]
        ):
            raise InputError(
                f"TargetAttention takes [batch, k] and [batch, fixed n, k], not {query} and {history}."
            )
        _, length, k = history
        shapes = {
            "history": (k, self.units),
            "product": (k, self.units),
            "query": (k, self.units),
            "output": (self.units, 1),
        }
        self.kernels = [
            self.add_weight(
                shape,
                keras.initializers.GlorotUniform(None if self.seed is None else self.seed + i),
                name=f"kernel_{name}",
            )
            for i, (name, shape) in enumerate(shapes.items())
        ]
        self.biases = self.add_weight((length, self.units), "zeros", name="biases")
        fading = 1 / np.arange(length, 0, -1)[:, None]
        self.positions = self.add_weight(
            (length, 1), lambda shape, dtype: ops.convert_to_tensor(fading, dtype), name="positions"
        )

    def call(
        self, query: Tensor, history: Tensor = None, mask: Any = None, history_mask: Any = None
    ) -> Tensor:
        if history is None:  # Both came as one list.
            (query, history), history_mask = query, mask and mask[1]
        if history_mask is not None:
            history = history * ops.cast(history_mask, history.dtype)[..., None]
        (_, length, k), (on_history, on_product, on_query, output) = history.shape, self.kernels
        query = ops.reshape(query, (-1, 1, k))

        def product(x: Tensor, kernel: Tensor) -> Tensor:  # One large product beats a batch of small ones.
            return ops.reshape(
                ops.matmul(ops.reshape(x, (-1, x.shape[2])), kernel), (-1, x.shape[1], kernel.shape[1])
            )

        hidden = product(history, on_history) + product(history * query, on_product)
        hidden = ops.relu(hidden + (product(query, on_query) + self.biases))
        weights = ops.reshape(product(hidden, output) + self.positions, (-1, 1, length))
        return ops.reshape(ops.matmul(weights, history), (-1, k))

    def compute_mask(self, *inputs: Any, **masks: Any) -> None:
        return None

    def compute_output_shape(self, query_shape: Any, history_shape: Any = None) -> Any:
        size, _, k = history_shape or query_shape[1]
        return size, k

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "seed": self.seed}
