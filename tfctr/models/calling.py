"""Calling any Keras model on the encoder's batch."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tfctr.backend.internals import all_layers
from tfctr.errors import InputError
from tfctr.layers import Slots
from tfctr.layers.slots import Tensor
from tfctr.lazy import tf

SQUASHING = frozenset({"Sigmoid", "Softmax"})
_BOUNDING = SQUASHING | {"ClipByValue", "Minimum", "Relu6"}
ACTIVATIONS = SQUASHING | {"Tanh", "Relu", "Softplus", "Exp"}
_UNBOUNDED = {"MatMul", "BatchMatMulV2", "Einsum", "GatherV2", "ResourceGather", "Placeholder"}


def output_of(model: keras.Model, batch: Mapping[str, Tensor], training: bool | None = False) -> Tensor:
    """What the model gives, once that is known to be one number a row. It may be under the label's name."""
    output = model(_as_declared(model, batch), training=training)
    if isinstance(output, Mapping) and len(output) == 1:
        (output,) = output.values()
    if not keras.ops.is_tensor(output) or tuple(output.shape[1:]) not in ((), (1,)) or not len(output.shape):
        shapes = keras.tree.map_structure(lambda x: str(x.shape), output)
        raise InputError(f"A model must give one number a row, as [batch, 1]. This one gives {shapes}.")
    return output


def predictions(model: keras.Model, batch: Mapping[str, Tensor]) -> Tensor:
    """One float32 a row, `[batch]`."""
    return tf.reshape(tf.cast(output_of(model, batch), tf.float32), [-1])


def plain_predictions(model: Any, ids: Tensor) -> Tensor:
    """The same in fewer ops, for a model that `reads_slots` and ids that are as `Slots.plain` takes them."""
    return tf.reshape(model.activate(model.score(Slots.plain(model.layout, ids))), [-1])


def probe(model: keras.Model, encoder: Any) -> np.ndarray:
    """The predictions for a few fixed rows, by which a rebuilt model is known to be the exported one."""
    ids = (np.arange(4, dtype=np.int32)[:, None] + 1) % encoder.layout.sizes[encoder.layout.slot_fields]
    with tf.device("CPU"):  # A GPU multiplies with fewer digits.
        return predictions(model, encoder.completed({"ids": ids})).numpy()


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


def _as_declared(model: keras.Model, batch: Mapping[str, Tensor]) -> Any:
    """A Functional or Sequential model takes just the inputs that it declared."""
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return batch
    declared = inputs[0] if isinstance(model, keras.Sequential) and len(inputs) == 1 else model.input
    if isinstance(declared, Mapping):
        return {key: batch.get(key) for key in declared}
    return batch["ids"] if len(inputs) == 1 else [batch.get(tensor.name) for tensor in inputs]


def gives_probabilities(graph: Any, predictions: np.ndarray, bounding: frozenset[str] = _BOUNDING) -> bool:
    """A few `predictions` cannot tell alone, since small logits lie between 0 and 1 too. They rule out a
    probability that is then rescaled.
    """
    return ends_in(graph, bounding) and bool(((predictions >= 0) & (predictions <= 1)).all())


def ends_in(graph: Any, bounding: frozenset[str]) -> bool:
    """Whether every way back from the graph's output meets one of these ops before it meets a weight."""
    pending, seen = [graph.outputs[0].op], set()
    while pending:
        op = pending.pop()
        if op.type in _UNBOUNDED:
            return False
        if op.type not in bounding and op not in seen:
            seen.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.dtype.is_floating]
    return any(op.type in bounding for op in graph.get_operations())
