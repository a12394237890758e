"""Predictions for many encoded rows, in slices that stay in the cache."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.machine import available_cpus
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.serving.scoring import batch_spec, completed, embeddings, predictions
from tfctr.serving.shortcuts import has_shortcut, plain_predictions

_SLICE_NUMBERS = 2**21  # Looked up for one slice: enough to hide a call's cost, few enough to stay in cache.
_MAX_THREADS = 4


class Scorer:
    """`model` is a Keras model, or a SavedModel's function of the batch."""

    def __init__(self, model: keras.Model | Callable[..., tf.Tensor], encoder: FeatureEncoder) -> None:
        self._encoder, self._general, spec, widths = encoder, model, batch_spec(encoder), [16]
        self._plain: Callable[..., tf.Tensor] | None = None
        if isinstance(model, keras.Model):
            self._general = tf.function(lambda batch: predictions(model, batch), [spec], autograph=False)
            widths += [layer.dim for layer in embeddings(model)]
            if has_shortcut(model, encoder):
                plain = tf.function(lambda ids: plain_predictions(model, ids), autograph=False)
                self._plain = plain.get_concrete_function(spec["ids"])
        layout = encoder.layout
        self._slot_sizes = layout.sizes[layout.slot_fields]
        self._slice_rows = max(_SLICE_NUMBERS // (layout.num_slots * max(widths)), 16)

    def __call__(self, batch: Mapping[str, Any]) -> np.ndarray:
        dtypes = {"ids": np.int32, "values": np.float32, "fields": np.int32}
        arrays = {key: np.asarray(batch[key], dtype) for key, dtype in dtypes.items() if key in batch}
        step = self._slice_rows
        slices = [{k: x[i : i + step] for k, x in arrays.items()} for i in range(0, len(arrays["ids"]), step)]
        if len(slices) == 1:
            return self._score_slice(slices[0])
        # A graph's many small ops leave cores idle, which a second slice can use.
        threads = tf.config.threading.get_inter_op_parallelism_threads() or available_cpus()
        with ThreadPoolExecutor(min(threads, _MAX_THREADS)) as pool:
            return np.concatenate([np.empty(0, np.float32), *pool.map(self._score_slice, slices)])

    def _score_slice(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        ids = batch["ids"]
        if self._plain and len(batch) == 1 and ids.min() >= 0 and (ids < self._slot_sizes).all():
            return self._plain(tf.constant(ids)).numpy()
        return self._general(completed(batch, self._encoder)).numpy()
