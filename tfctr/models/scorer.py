"""Predictions for many encoded rows, in slices that stay in the cache."""

import functools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.backend.internals import all_layers
from tfctr.machine import available_cpus
from tfctr.models.base import reads_slots
from tfctr.models.calling import plain_predictions, predictions

Encoded = Mapping[str, np.ndarray]  # "ids", and perhaps "values" and "fields"

_MAX_THREADS, _SLICE_NUMBERS = 4, 2**21


def numbers_a_slot(model: Any) -> int:
    """The most that any of the model's layers works on for one slot."""
    return max((getattr(layer, "numbers_a_slot", 0) for layer in all_layers(model)), default=0)


def slices(model: Any, batch: Encoded) -> Iterator[Encoded]:
    """At least one slice, each so short that what the model looks up for it takes a few megabytes."""
    rows, slots = batch["ids"].shape
    width = max(16, numbers_a_slot(model))
    fields = getattr(getattr(model, "layout", None), "num_fields", 0)
    step = max(_SLICE_NUMBERS // max(slots * width, fields * width, fields**2), 1)
    for start in range(0, max(rows, 1), step):
        yield {key: array[start : start + step] for key, array in batch.items()}


class Scorer:
    """`model` is a Keras model, or a SavedModel's function of the batch."""

    def __init__(self, model: keras.Model | Callable[..., tf.Tensor], encoder: Any) -> None:
        self.model, self._encoder = model, encoder
        self._columns = encoder.schema.objective.columns
        self._slot_sizes = encoder.layout.sizes[encoder.layout.slot_fields]
        self._may_be_plain = isinstance(model, keras.Model) and reads_slots(model)

    @functools.cached_property
    def _plain(self) -> Callable[..., tf.Tensor]:
        return traced(lambda ids: plain_predictions(self.model, ids), self._encoder.batch_spec["ids"])

    @functools.cached_property
    def general(self) -> Callable[..., tf.Tensor]:
        if not isinstance(self.model, keras.Model):
            return self.model
        return traced(lambda batch: predictions(self.model, batch, self._columns), self._encoder.batch_spec)

    def __call__(self, batch: Mapping[str, Any]) -> np.ndarray:
        dtypes = {"ids": np.int32, "values": np.float32, "fields": np.int32}
        arrays = {key: np.asarray(batch[key], dtype) for key, dtype in dtypes.items() if key in batch}
        if not len(arrays["ids"]):
            return np.empty((0, len(self._columns)) if self._columns else 0, np.float32)
        return self._in_slices(self._score_slice, arrays)

    def _in_slices(self, score: Callable[[Encoded], np.ndarray], arrays: Encoded) -> np.ndarray:
        first, *others = slices(self.model, arrays)
        scores = [score(first)]  # Alone, since it may have to be traced.
        # A graph's many small ops leave cores idle, which a second slice can use.
        threads = tf.config.threading.get_inter_op_parallelism_threads() or available_cpus()
        with ThreadPoolExecutor(min(threads, _MAX_THREADS)) as pool:
            return np.concatenate([*scores, *pool.map(score, others)])

    def _score_slice(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        ids = batch["ids"]
        if self._may_be_plain and len(batch) == 1 and ids.min() >= 0 and (ids < self._slot_sizes).all():
            return self._plain(tf.constant(ids)).numpy()
        return self.general(self._encoder.completed(batch)).numpy()


def traced(function: Callable[..., tf.Tensor], spec: Any) -> Callable[..., tf.Tensor]:
    return tf.function(function, autograph=False).get_concrete_function(spec)
