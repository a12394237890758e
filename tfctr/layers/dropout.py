"""Dropout with few random numbers."""

from typing import Any

import keras
from keras import ops

from tfctr.errors import InputError
from tfctr.layers.slots import Tensor

_POOL = 256


class PooledDropout(keras.layers.Layer):
    """Dropout of `[batch, units]`, in which each row picks one of 256 masks that are drawn anew each call.

    A row's mask is distributed as in plain dropout. Drawing one for each row takes a CPU about as long
    as the matrix product before it. The layer always drops, so call it only in training.
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= rate < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {rate}.")
        self.rate = rate
        self.seeds = keras.random.SeedGenerator(seed)
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        draws = keras.random.uniform((_POOL, x.shape[1]), dtype="float32", seed=self.seeds)
        masks = ops.cast(ops.where(draws >= self.rate, 1 / (1 - self.rate), 0.0), x.dtype)
        picks = keras.random.randint((ops.shape(x)[0],), 0, _POOL, seed=self.seeds)
        return x * ops.take(masks, picks, axis=0)
