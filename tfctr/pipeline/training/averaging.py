"""A running average of a model's weights, which cancels much of the noise of its last steps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from tfctr.pipeline.training.arrays import Arrays

_MEMORY = 0.3  # The average reaches back over about this share of the checks so far.


class WeightAverage:
    def __init__(self, weights: Arrays) -> None:
        self._weights = weights
        self.state = {f"average_{name}": np.zeros(w.shape, np.float32) for name, w in weights.items()}

    @contextlib.contextmanager
    def updated(self, check: int) -> Iterator[None]:
        """Add the present weights to the average, which stands in for them meanwhile."""
        present = [weight.numpy() for weight in self._weights.values()]
        for weight, mean, values in zip(self._weights.values(), self.state.values(), present, strict=True):
            mean += (values - mean) / np.float32(1 + _MEMORY * (check - 1))
            weight.assign(mean)
        yield
        for weight, values in zip(self._weights.values(), present, strict=True):
            weight.assign(values)
