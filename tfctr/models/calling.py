"""Calling any Keras model on the encoder's batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfctr.backend.internals import all_layers
from tfctr.errors import InputError
from tfctr.layers import Slots
from tfctr.layers.slots import Tensor
from tfctr.lazy import tf
from tfctr.names import listed

SQUASHING = frozenset({"Sigmoid", "Softmax"})
_BOUNDING = SQUASHING | {"ClipByValue", "Minimum", "Relu6"}
ACTIVATIONS = SQUASHING | {"Tanh", "Relu", "Softplus", "Exp"}
_UNBOUNDED = {"MatMul", "BatchMatMulV2", "Einsum", "GatherV2", "ResourceGather", "Placeholder"}


def outputs_of(
    model: keras.Model,
    batch: Mapping[str, Tensor],
    columns: Sequence[str] = (),
    training: bool | None = False,
) -> list[Tensor]:
    """What the model gives, once that is known to be a number a row for each of `columns`, or just one.

    It may be one tensor, or one under each label's name.
    """
    output = model(_as_declared(model, batch), training=training)
    named = isinstance(output, Mapping) and (len(output) == 1 or set(output) == set(columns))
    parts = [output[name] for name in (columns if len(output) > 1 else output)] if named else [output]
    if all(keras.ops.is_tensor(part) and len(part.shape) in (1, 2) for part in parts):
        widths = [part.shape[1] if len(part.shape) == 2 else 1 for part in parts]
        if widths in ([len(columns) or 1], [1] * len(columns)):
            return parts
    shapes = keras.tree.map_structure(lambda x: str(x.shape), output)
    wanted = "one number a row, as [batch, 1]"
    if columns:
        wanted = (
            f"a number a row for each of {listed(columns, 10)}: a dict of [batch, 1] by name, or "
            f"[batch, {len(columns)}], which tfctr's models give with num_outputs={len(columns)}"
        )
    raise InputError(f"A model must give {wanted}. This one gives {shapes}.")


def predictions(model: keras.Model, batch: Mapping[str, Tensor], columns: Sequence[str] = ()) -> Tensor:
    """float32 `[batch]`, or `[batch, columns]`."""
    parts = [tf.cast(part, tf.float32) for part in outputs_of(model, batch, columns)]
    return by_row(
        tf.stack([tf.reshape(x, [-1]) for x in parts], axis=1) if parts[1:] else parts[0], len(columns)
    )


def by_row(outputs: Tensor, count: int) -> Tensor:
    return tf.reshape(outputs, [-1, count] if count > 1 else [-1])


def plain_predictions(model: Any, ids: Tensor) -> Tensor:
    """The same in fewer ops, for a model that `reads_slots` and ids that are as `Slots.plain` takes them."""
    slots = Slots.plain(model.layout, ids)
    return by_row(model.activate(model.score(slots), slots), model.num_outputs)


def probe(model: keras.Model, encoder: Any) -> np.ndarray:
    """The predictions for a few fixed rows, by which a rebuilt model is known to be the exported one."""
    ids = (np.arange(4, dtype=np.int32)[:, None] + 1) % encoder.layout.sizes[encoder.layout.slot_fields]
    with tf.device("CPU"):  # A GPU multiplies with fewer digits.
        return predictions(model, encoder.completed({"ids": ids}), encoder.schema.objective.columns).numpy()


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


def gives_probabilities(
    graph: Any, predictions: np.ndarray, bounding: frozenset[str] = _BOUNDING, output: int = 0
) -> bool:
    """A few `predictions` cannot tell alone, since small logits lie between 0 and 1 too. They rule out a
    probability that is then rescaled.
    """
    return ends_in(graph, bounding, output) and bool(((predictions >= 0) & (predictions <= 1)).all())


def ends_in(graph: Any, bounding: frozenset[str], output: int = 0) -> bool:
    """Whether every way back from the graph's output meets one of these ops before it meets a weight."""
    pending, seen = [graph.outputs[output].op], set()
    while pending:
        op = pending.pop()
        if op.type in _UNBOUNDED:
            return False
        if op.type not in bounding and op not in seen:
            seen.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.dtype.is_floating]
    return any(op.type in bounding for op in graph.get_operations())
