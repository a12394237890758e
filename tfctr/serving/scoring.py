"""Calling any Keras model on the encoder's batch."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.errors import InputError
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.schema import SparseRow


def batch_spec(encoder: FeatureEncoder) -> dict[str, tf.TensorSpec]:
    dtypes = {"ids": tf.int32, "values": tf.float32}
    if any(isinstance(feature, SparseRow) and feature.field_aware for feature in encoder.schema.features):
        dtypes["fields"] = tf.int32
    return {key: tf.TensorSpec([None, encoder.layout.num_slots], dtype) for key, dtype in dtypes.items()}


def completed(batch: Mapping[str, Any], encoder: FeatureEncoder) -> dict[str, tf.Tensor]:
    """A batch with every key of `batch_spec`, those that it left out at their defaults."""
    defaults = {"values": np.float32(1), "fields": encoder.layout.slot_fields}
    return {
        key: tf.convert_to_tensor(batch[key])
        if key in batch
        else tf.broadcast_to(defaults[key], tf.shape(batch["ids"]))
        for key in batch_spec(encoder)
    }


def predictions(model: keras.Model, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """One float32 a row, `[batch]`."""
    output = model(_as_declared(model, batch), training=False)
    if not tf.is_tensor(output) or output.shape[1:].as_list() not in ([], [1]):
        shapes = keras.tree.map_structure(lambda x: str(x.shape), output)
        raise InputError(f"A model must give one number a row, as [batch, 1]. This one gives {shapes}.")
    return tf.reshape(tf.cast(output, tf.float32), [-1])


def probe(model: keras.Model, encoder: FeatureEncoder) -> np.ndarray:
    """The predictions for a few fixed rows, by which a rebuilt model is known to be the exported one."""
    ids = (np.arange(4, dtype=np.int32)[:, None] + 1) % encoder.layout.sizes[encoder.layout.slot_fields]
    with tf.device("CPU"):  # A GPU multiplies with fewer digits.
        return predictions(model, completed({"ids": ids}, encoder)).numpy()


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """The model and its layers at any depth. `model.layers` stops at the first."""
    return list(model._flatten_layers())


@contextlib.contextmanager
def overridden(layer: keras.Layer, method: str, function: Callable[..., tf.Tensor]) -> Iterator[None]:
    """For a while, `function` stands in for a method of this one layer."""
    layer.__dict__[method] = function
    try:
        yield
    finally:
        del layer.__dict__[method]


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
