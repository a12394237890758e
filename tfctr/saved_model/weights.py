"""A model's weights inside a SavedModel: each one once, under its place in `model.weights`."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfctr.backend.internals import all_layers
from tfctr.errors import InputError
from tfctr.layers.embedding import STAND_INS, FeatureEmbedding
from tfctr.models.calling import use_float32
from tfctr.saved_model.quantization import quantize_table, widen
from tfctr.storage.reading import local_copy


@contextlib.contextmanager
def as_served(model: keras.Model, quantize: str | None) -> Iterator[list[Any]]:
    """Make `model` compute as its export will, for a while, and give the weights to store.

    The model is borrowed and not cloned, because a clone would be a second copy of its tables.
    """
    if quantize and not all_layers(model, FeatureEmbedding):
        raise InputError("The model has no FeatureEmbedding, so there is no table to quantize.")
    with contextlib.ExitStack() as stack:
        for layer, policy in use_float32(model).items():
            stack.callback(setattr, layer, "dtype_policy", policy)
        replaced: dict[int, Any] = {}
        for layer in all_layers(model, FeatureEmbedding):
            if quantize and (table := quantize_table(layer.table.value, quantize)):
                replaced[id(layer.table)] = table
        stack.callback(STAND_INS.reset, STAND_INS.set(replaced))
        yield [replaced.get(id(weight), weight.value) for weight in model.weights]


def stored_weights(version: Path) -> Iterator[tf.Tensor]:
    """A version's weights, one at a time."""
    prefix = str(local_copy(version) / "variables" / "variables")
    dtypes = tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()

    def read(name: str) -> tf.Tensor | None:
        key = f"weights/{name}/.ATTRIBUTES/VARIABLE_VALUE"
        if key not in dtypes:
            return None
        return tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=[key], shape_and_slices=[""], dtypes=[dtypes[key]]
        )[0]

    for index in itertools.count():
        if (numbers := read(f"{index}/numbers")) is not None:
            yield widen(numbers, read(f"{index}/scales"))
        elif (value := read(str(index))) is not None:
            yield value
        else:
            return
