"""Predictions for many encoded rows, in slices that stay in the cache."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.explain.slicing import slices
from tfctr.machine import available_cpus
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.serving.scoring import batch_spec, completed, predictions
from tfctr.serving.shortcuts import has_shortcut, plain_predictions

_MAX_THREADS = 4


class Scorer:
    """`model` is a Keras model, or a SavedModel's function of the batch."""

    def __init__(self, model: keras.Model | Callable[..., tf.Tensor], encoder: FeatureEncoder) -> None:
        self._model, self._encoder, self._plain = model, encoder, None
        self._slot_sizes = encoder.layout.sizes[encoder.layout.slot_fields]
        if isinstance(model, keras.Model) and has_shortcut(model, encoder):
            self._plain = _traced(lambda ids: plain_predictions(model, ids), batch_spec(encoder)["ids"])

    @functools.cached_property
    def _general(self) -> Callable[..., tf.Tensor]:
        if not isinstance(self._model, keras.Model):
            return self._model
        return _traced(lambda batch: predictions(self._model, batch), batch_spec(self._encoder))

    def __call__(self, batch: Mapping[str, Any]) -> np.ndarray:
        dtypes = {"ids": np.int32, "values": np.float32, "fields": np.int32}
        arrays = {key: np.asarray(batch[key], dtype) for key, dtype in dtypes.items() if key in batch}
        if not len(arrays["ids"]):
            return np.empty(0, np.float32)
        first, *others = slices(self._model, arrays)
        scores = [self._score_slice(first)]  # Alone, since it may have to be traced.
        # A graph's many small ops leave cores idle, which a second slice can use.
        threads = tf.config.threading.get_inter_op_parallelism_threads() or available_cpus()
        with ThreadPoolExecutor(min(threads, _MAX_THREADS)) as pool:
            return np.concatenate([*scores, *pool.map(self._score_slice, others)])

    def _score_slice(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        ids = batch["ids"]
        if self._plain and len(batch) == 1 and ids.min() >= 0 and (ids < self._slot_sizes).all():
            return self._plain(tf.constant(ids)).numpy()
        return self._general(completed(batch, self._encoder)).numpy()


def _traced(function: Callable[..., tf.Tensor], spec: Any) -> Callable[..., tf.Tensor]:
    return tf.function(function, autograph=False).get_concrete_function(spec)
