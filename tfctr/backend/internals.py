"""What Keras knows of its layers and tensors, and does not publish."""

from typing import Any

import keras
import numpy as np
from keras.src.backend.common.symbolic_scope import in_symbolic_scope as in_symbolic_scope


def all_layers(model: Any, kind: Any = keras.Layer) -> list[Any]:
    """The model and its layers at any depth, each before its own layers. A plain function has none."""
    layers = model._flatten_layers() if isinstance(model, keras.Layer) else ()
    return [layer for layer in layers if isinstance(layer, kind)]


def logits_of(output: Any) -> Any:
    """What went into the sigmoid that gave this tensor. None if no sigmoid did."""
    return getattr(output, "_keras_logits", None)


def known_value(tensor: Any) -> np.ndarray | None:
    """None while a function is traced, so a check that uses this adds nothing to a step or an export."""
    try:
        return np.asarray(tensor)
    except (NotImplementedError, TypeError, ValueError):  # as TensorFlow, JAX and Keras refuse
        return None
