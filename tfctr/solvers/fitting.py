"""`fit`: the fused solver behind the arguments of Keras's `fit`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.batch_checks import check_ids, check_keys, checked_rows
from tfctr.chunks import BATCH_KEYS, Chunk
from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.models.base import DEFAULT_L2
from tfctr.models.kind import Log, kind_of_model
from tfctr.solvers.fused import FusedSolver, check_applies
from tfctr.solvers.shuffling import in_chunks, joined, shuffled
from tfctr.tasks.binary import Binary
from tfctr.tasks.regression import Regression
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
    learning_rate: float | None = None,
    shuffle: bool = True,
    threads: int | None = None,
    seed: int = 0,
) -> keras.callbacks.History:
    """Train a Linear, FM or FFM in place with the fused CPU solver, and return a Keras `History`.

    The loss is log loss if the model ends in a sigmoid or was compiled with cross-entropy, and otherwise
    squared error. Each L2 penalty that the model was not given is chosen from the data's shape, as in
    `tfctr.train`.

    Args:
        model: A model for which `applies_to` is true.
        x: An array of ids, or a batch as a dict. Or a `tf.data.Dataset` or other iterable of `(x, y)` or `(x,
            y, sample_weight)`, which is read once in each epoch.
        y: The labels, if `x` is an array or a dict.
        sample_weight: Each row's weight, if `x` is an array or a dict.
        epochs: The maximum number of passes over the rows.
        validation_data: A tuple `(x, y)` or `(x, y, sample_weight)`, or an iterable of them. It turns on
            early stopping, and the model keeps its best epoch's weights.
        patience: Stop after this many epochs without a better validation loss.
        learning_rate: AdaGrad's learning rate. By default it is chosen from the data's shape.
        shuffle: Shuffle all rows in each epoch. A long stream is shuffled through a temporary file.
        threads: The number of threads. By default, one for each available CPU.
        seed: Seeds the shuffling. With `threads=1`, the same seed gives the same weights.

    Examples:
        >>> from tfctr import FM
        >>> ids = np.random.default_rng(0).integers(0, 2, (5000, 2))
        >>> model = FM([2, 2], embedding_dim=4)
        >>> history = fit(model, ids, ids[:, 0] ^ ids[:, 1], epochs=5)
        >>> history.history["loss"][-1] < 0.1
        True
    """
    logistic = _is_logistic(model)
    check_applies(model)
    random = np.random.default_rng(seed) if shuffle else None
    training = _Source(_training_data(x, y, sample_weight), model.layout, logistic, True, random)
    validation = None if validation_data is None else _Source(validation_data, model.layout, logistic, False)
    solver = _solver(model, logistic, learning_rate, threads, training)
    schedule = Schedule(epochs, 1, max(patience, 1))
    history = keras.callbacks.History()
    history.set_model(model)
    history.on_train_begin()
    # With no validation, nothing reads the weights between the epochs.
    with contextlib.nullcontext() if validation else solver.holding_weights():
        points = Loop(solver, schedule, lambda _: training(), validation).run().points
    for epoch, point in enumerate(points):
        history.on_epoch_end(epoch, logs_of(point))
    return history


def _solver(
    model: Any, logistic: bool, rate: float | None, threads: int | None, rows: _Source
) -> FusedSolver:
    kind, by_frequency = kind_of_model(model), model.l2 is DEFAULT_L2

    def log() -> Log:  # A stream's length shows only as it is read.
        return Log(model.layout, max(rows.count, 1), small=False, fused=True)

    def penalties() -> tuple[float, float]:
        l2, linear_l2 = kind.first_penalties(log(), by_frequency)
        return (
            l2 if by_frequency else model.l2,
            linear_l2 if model.linear_l2 is DEFAULT_L2 else model.linear_l2,
        )

    if rate is None:
        rate = kind.learning_rate(log(), (Binary if logistic else Regression).largest_fused_rate)
    solver = FusedSolver(model, logistic, rate, threads, by_frequency)
    solver.penalties = penalties
    return solver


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


class _Source:
    """Called, it gives one epoch's chunks. `count` is the most rows that an epoch has read so far."""

    def __init__(
        self,
        data: Any,
        layout: FeatureLayout,
        logistic: bool,
        fitting: bool,
        random: np.random.Generator | None = None,
    ) -> None:
        if _is_batch(data):
            raise InputError("The labels are missing: pass y.")
        if isinstance(data, list) and data and not isinstance(data[0], tuple | list):
            data = tuple(data)  # [x, y], and not a list of batches
        self._data, self._layout, self._logistic, self._fitting, self._random = (
            data,
            layout,
            logistic,
            fitting,
            random,
        )
        self._whole = _chunk(data, logistic) if isinstance(data, tuple) else None
        self.count = 0 if self._whole is None else len(self._whole["ids"])

    def __call__(self) -> Iterator[Chunk]:
        if self._whole is not None:
            chunks = in_chunks(self._whole, self._random)
        else:
            chunks = (
                joined(self._batches()) if self._random is None else shuffled(self._batches(), self._random)
            )
        for chunk in chunks:
            ids, fields = chunk["ids"], chunk.get("fields")
            shape = (len(ids), self._layout.num_slots) if fields is None else fields.shape
            if ids.shape == shape and ids.dtype.kind in "iu":  # Otherwise the solver raises the error.
                rows = checked_rows(len(ids))
                check_ids(
                    self._layout,
                    ids[rows],
                    None if fields is None else fields[rows].astype(int),
                    self._fitting,
                )
            yield chunk

    def _batches(self) -> Iterator[Chunk]:
        read = 0
        for batch in self._data:
            chunk = _chunk(batch, self._logistic)
            self.count = max(self.count, read := read + len(chunk["ids"]))
            yield chunk


def _chunk(data: Any, logistic: bool) -> Chunk:
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    if y is None:
        raise InputError("The labels are missing: each batch must be (x, y) or (x, y, sample_weight).")
    batch = x if isinstance(x, Mapping) else {"ids": x}
    check_keys(batch)
    chunk = {key: np.ascontiguousarray(batch[key]) for key in BATCH_KEYS if batch.get(key) is not None}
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
