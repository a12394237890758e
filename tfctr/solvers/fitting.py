"""`fit`: the fused solver behind the arguments of Keras's `fit`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.batch_checks import check_ids, check_keys
from tfctr.chunks import BATCH_KEYS, Chunk
from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.solvers.fused import LEARNING_RATE, FusedSolver
from tfctr.solvers.shuffling import in_chunks, joined, shuffled
from tfctr.training.loop import Loop, Schedule, logs_of


def fit(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    epochs: int = 1,
    validation_data: Any = None,
    patience: int = 2,
    learning_rate: float = LEARNING_RATE,
    shuffle: bool = True,
    threads: int | None = None,
    seed: int = 0,
) -> keras.callbacks.History:
    """Train a Linear, FM or FFM in place, with the model's own `l2`.

    The loss is log loss if the model ends in a sigmoid or was compiled with cross-entropy, and otherwise
    squared error. With `threads=1`, the same seed gives the same weights.

    Args:
        x: An array of ids or a batch's dict, with `y` and perhaps `sample_weight`. Or a `tf.data.Dataset`
            or other iterable of `(x, y)` or `(x, y, sample_weight)`, which is read once an epoch.
        shuffle: Mixes all of an epoch's rows, those of a long stream through a temporary file.
        validation_data: Such a tuple or iterable. Training then stops after `patience` epochs with no
            gain, and the model keeps its best epoch's weights.

    >>> from tfctr import FM
    >>> ids = np.random.default_rng(0).integers(0, 2, (5000, 2))
    >>> model = FM([2, 2], embedding_dim=4)
    >>> history = fit(model, ids, ids[:, 0] ^ ids[:, 1], epochs=5)
    >>> history.history["loss"][-1] < 0.1
    True
    """
    logistic = _is_logistic(model)
    solver = FusedSolver(model, logistic, learning_rate, threads)
    random = np.random.default_rng(seed) if shuffle else None
    training = _source(_training_data(x, y, sample_weight), model.layout, logistic, True, random)
    validation = None if validation_data is None else _source(validation_data, model.layout, logistic, False)
    schedule = Schedule(epochs, 1, max(patience, 1))
    history = keras.callbacks.History()
    history.set_model(model)
    history.on_train_begin()
    for epoch, point in enumerate(Loop(solver, schedule, lambda _: training(), validation).run().points):
        history.on_epoch_end(epoch, logs_of(point))
    return history


def _is_logistic(model: Any) -> bool:
    loss = getattr(model, "loss", None)
    name = loss if isinstance(loss, str) else getattr(loss, "name", getattr(loss, "__name__", ""))
    activation = getattr(model, "activation", None)
    logistic = activation is keras.activations.sigmoid or name in ("binary_crossentropy", "bce")
    names = ("binary_crossentropy", "bce") if logistic else ("mean_squared_error", "mse")
    if name not in ("", *names) or activation not in (
        None,
        keras.activations.sigmoid,
        keras.activations.linear,
    ):
        raise InputError(
            "The fused solver fits log loss after a sigmoid, or squared error after no activation."
        )
    return logistic


def _training_data(x: Any, y: Any, sample_weight: Any) -> Any:
    if y is None and sample_weight is None:
        return x
    if isinstance(x, tf.data.Dataset | Iterator) or (y is None and not _is_batch(x)):
        raise InputError(
            "y and sample_weight go with arrays. A dataset holds its own: make each of its batches "
            "(x, y, sample_weight)."
        )
    return x, y, sample_weight


def _is_batch(data: Any) -> bool:
    return isinstance(data, np.ndarray | Mapping) or tf.is_tensor(data)


def _source(
    data: Any, layout: FeatureLayout, logistic: bool, fitting: bool, random: np.random.Generator | None = None
) -> Callable[[], Iterator[Chunk]]:
    """A function that gives one epoch's chunks."""
    if _is_batch(data):
        raise InputError("The labels are missing: pass y.")
    if isinstance(data, list) and data and not isinstance(data[0], tuple | list):
        data = tuple(data)  # [x, y], and not a list of batches
    whole = _chunk(data, logistic) if isinstance(data, tuple) else None

    def chunks() -> Iterator[Chunk]:
        if whole is not None:
            return in_chunks(whole, random)
        batches = (_chunk(batch, logistic) for batch in data)
        return joined(batches) if random is None else shuffled(batches, random)

    def epoch() -> Iterator[Chunk]:
        for chunk in chunks():
            ids, fields = chunk["ids"], chunk.get("fields")
            shape = (len(ids), layout.num_slots) if fields is None else fields.shape
            if ids.shape == shape and ids.dtype.kind in "iu":  # The solver explains any other.
                check_ids(layout, ids, None if fields is None else fields.astype(int, copy=False), fitting)
            yield chunk

    return epoch


def _chunk(data: Any, logistic: bool) -> Chunk:
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    if y is None:
        raise InputError("The labels are missing: each batch must be (x, y) or (x, y, sample_weight).")
    batch = x if isinstance(x, Mapping) else {"ids": x}
    check_keys(batch)
    chunk = {key: np.asarray(batch[key]) for key in BATCH_KEYS if batch.get(key) is not None}
    chunk["labels"] = np.asarray(y, np.float32).ravel()
    if weights is not None:
        chunk["weights"] = np.asarray(weights, np.float32).ravel()
        if not (chunk["weights"] >= 0).all():
            raise InputError("A sample weight must be 0 or more.")
    if len({len(array) for array in chunk.values()}) > 1:
        raise InputError(f"The arrays differ in their rows: { {key: len(a) for key, a in chunk.items()} }.")
    if logistic and not ((chunk["labels"] >= 0) & (chunk["labels"] <= 1)).all():
        raise InputError(
            "Log loss needs labels from 0 to 1. For regression, build the model with activation=None."
        )
    return chunk
