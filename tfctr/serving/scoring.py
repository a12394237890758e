"""Calling any Keras model on the encoder's batch."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.errors import InputError
from tfctr.layout import FeatureLayout


def predictions(model: keras.Model, batch: Mapping[str, Any]) -> tf.Tensor:
    """One float32 a row, `[batch]`."""
    tensors = {key: tf.convert_to_tensor(value) for key, value in batch.items()}
    output = model(_as_declared(model, tensors), training=False)
    if not tf.is_tensor(output) or output.shape[1:].as_list() not in ([], [1]):
        shapes = keras.tree.map_structure(lambda x: str(x.shape), output)
        raise InputError(f"A model must give one number a row, as [batch, 1]. This one gives {shapes}.")
    return tf.reshape(tf.cast(output, tf.float32), [-1])


def probe(model: keras.Model, layout: FeatureLayout) -> np.ndarray:
    """The predictions for a few fixed rows, by which a rebuilt model is known to be the exported one."""
    ids = (np.arange(4, dtype=np.int32)[:, None] + 1) % layout.sizes[layout.slot_fields]
    with tf.device("CPU"):  # A GPU multiplies with fewer digits.
        return predictions(model, {"ids": ids, "values": np.ones(ids.shape, np.float32)}).numpy()


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """The model and its layers at any depth. `model.layers` stops at the first."""
    return list(model._flatten_layers())


def use_float32(model: keras.Model) -> dict[keras.Layer, keras.DTypePolicy]:
    """Switch mixed precision off, and return the policies that were replaced."""
    mixed = {
        layer: layer.dtype_policy
        for layer in all_layers(model)
        if layer.dtype_policy.name.startswith("mixed")
    }
    for layer in mixed:
        layer.dtype_policy = "float32"
    return mixed


def _as_declared(model: keras.Model, batch: Mapping[str, tf.Tensor]) -> Any:
    """A Functional or Sequential model takes just the inputs that it declared."""
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return batch
    declared = inputs[0] if isinstance(model, keras.Sequential) and len(inputs) == 1 else model.input
    if isinstance(declared, Mapping):
        return {key: batch.get(key) for key in declared}
    return batch["ids"] if len(inputs) == 1 else [batch.get(tensor.name) for tensor in inputs]
