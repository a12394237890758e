"""A brief search for the two penalties, whose right size differs by orders of magnitude between logs."""

from __future__ import annotations

import functools
from collections.abc import Callable

_MOST_STEPS = 5
_REAL_GAIN = 1e-4  # relative


def walk(loss_at: Callable[[float], float], start: float, factor: float) -> float:
    """Multiply or divide `start` by `factor` for as long as the loss falls, and return where it is lowest."""
    loss = functools.cache(lambda step: loss_at(start * factor**step))
    best = 0
    for direction in (-1, 1):
        while abs(best) < _MOST_STEPS and loss(best + direction) < loss(best) * (1 - _REAL_GAIN):
            best += direction
    return start * factor**best
