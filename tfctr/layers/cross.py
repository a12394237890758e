"""The cross network of DCN-V2."""

from typing import Any

import keras
from keras import ops

from tfctr.errors import InputError
from tfctr.layers.slots import Tensor


@keras.saving.register_keras_serializable("tfctr")
class CrossNetwork(keras.layers.Layer):
    """The cross network of DCN-V2: x_{l+1} = x_0 ⊙ (W_l x_l + b_l) + x_l.

    It maps `[batch, d]` to `[batch, d]`, by a polynomial of degree `depth` + 1.

    Wang et al. 2021, "DCN V2: Improved Deep & Cross Network".

    Args:
        depth: The number of cross layers.
        rank: Makes each W the product of a `[d, rank]` and a `[rank, d]` matrix. By default it is `[d, d]`.
        seed: Makes the initial weights repeatable.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Examples:
        >>> tuple(CrossNetwork(depth=2, rank=4)(ops.ones((3, 16))).shape)
        (3, 16)
    """

    def __init__(
        self, depth: int = 3, rank: int | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if depth < 1 or (rank is not None and rank < 1):
            raise InputError(
                f"A cross network needs a depth and a rank of 1 or more, not {depth} and {rank}."
            )
        self.depth, self.rank, self.seed = depth, rank, seed

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != 2:
            raise InputError(f"CrossNetwork takes [batch, d], not {tuple(input_shape)}. Flatten the factors.")
        width = input_shape[1]
        shapes = [(width, self.rank), (self.rank, width)] if self.rank else [(width, width)]
        self.kernels = [self._kernel(index, shape) for index, shape in enumerate(shapes * self.depth)]
        self.biases = [self.add_weight((width,), "zeros", name=f"bias_{i}") for i in range(self.depth)]

    def _kernel(self, index: int, shape: tuple[int, int]) -> keras.Variable:
        initializer = keras.initializers.GlorotUniform(None if self.seed is None else self.seed + index)
        return self.add_weight(shape, initializer, name=f"kernel_{index}")

    def call(self, first: Tensor) -> Tensor:
        x, kernels = first, iter(self.kernels)
        for bias in self.biases:
            product = ops.matmul(x, next(kernels))
            product = ops.matmul(product, next(kernels)) if self.rank else product
            x = first * ops.add(product, bias) + x
        return x

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "depth": self.depth, "rank": self.rank, "seed": self.seed}
