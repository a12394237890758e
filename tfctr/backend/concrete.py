"""A tensor's numbers, where they are known without running a graph."""

from typing import Any

import numpy as np


def known_value(tensor: Any) -> np.ndarray | None:
    """None while a function is traced, so a check that uses this adds nothing to a step or an export."""
    try:
        return np.asarray(tensor)
    except (NotImplementedError, TypeError, ValueError):  # as TensorFlow, JAX and Keras refuse
        return None
