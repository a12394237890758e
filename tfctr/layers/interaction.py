"""What the interaction layers share."""

from typing import Any

import keras
from keras import ops

from tfctr import backend
from tfctr.layers.slots import Tensor


class Interaction(keras.layers.Layer):
    """A layer without weights that uses up its mask, and works in float32 under mixed precision."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.built = True

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        return None

    def masked(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """`x` in full precision, with zeros where the mask over its leading axes is false."""
        is_zero, x = (
            mask is not None and backend.is_zero_where_masked(x, mask),
            ops.cast(x, self.output_dtype),
        )
        if is_zero or mask is None:
            return x
        return ops.where(mask[(..., *[None] * (len(x.shape) - len(mask.shape)))], x, 0.0)

    @property
    def output_dtype(self) -> str:
        return "float64" if self.variable_dtype == "float64" else "float32"
