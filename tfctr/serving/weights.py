"""A model's weights inside a SavedModel: each one once, under its place in `model.weights`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfctr.errors import InputError
from tfctr.explain.slicing import embedding_layers
from tfctr.serving.quantization import quantize_table, widen
from tfctr.serving.scoring import overridden, use_float32


@contextlib.contextmanager
def as_served(model: keras.Model, quantize: str | None) -> Iterator[list[Any]]:
    """Make `model` compute as its export will, for a while, and give the weights to store.

    The model is borrowed and not cloned, because a clone would be a second copy of its tables.
    """
    if quantize and not embedding_layers(model):
        raise InputError("The model has no FeatureEmbedding, so there is no table to quantize.")
    with contextlib.ExitStack() as stack:
        for layer, policy in use_float32(model).items():
            stack.callback(setattr, layer, "dtype_policy", policy)
        replaced = {}
        for layer in embedding_layers(model):
            if quantize and (table := quantize_table(layer.table.value, quantize)):
                replaced[id(layer.table)] = table
                stack.enter_context(overridden(layer, "gather", table.gather))
        yield [replaced.get(id(weight), weight.value) for weight in model.weights]


def read_weights(model: keras.Model, version: Path) -> None:
    """Assign a version's weights, one at a time. Raises ValueError if they are another model's."""
    prefix = str(version / "variables" / "variables")
    dtypes = tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()

    def read(name: str) -> tf.Tensor | None:
        key = f"weights/{name}/.ATTRIBUTES/VARIABLE_VALUE"
        if key not in dtypes:
            return None
        return tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=[key], shape_and_slices=[""], dtypes=[dtypes[key]]
        )[0]

    for index, weight in enumerate(model.weights):
        if (numbers := read(f"{index}/numbers")) is not None:
            weight.assign(widen(numbers, read(f"{index}/scales")))
        elif (value := read(str(index))) is not None:
            weight.assign(value)
        else:
            raise ValueError(f"the export has no weight for {weight.path}")
