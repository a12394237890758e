"""Bulk prediction from an export, in this process."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr import data
from tfctr.explain import Contributions, explain_rows
from tfctr.serving.columns import as_rows
from tfctr.serving.folders import PathLike, resolve
from tfctr.serving.metadata import read_metadata
from tfctr.serving.restorer import NotRebuildable, reading, restore_encoder, restore_model
from tfctr.serving.scoring import batch_spec, completed, embeddings, predictions
from tfctr.serving.shortcuts import has_shortcut, plain_predictions

_SLICE_NUMBERS = 2**21  # Looked up for one slice: enough to hide a call's cost, few enough to stay in cache.
_MAX_THREADS = 4


class Predictor:
    """One version of an exported model. It gives the numbers that a server gives."""

    def __init__(self, path: PathLike) -> None:
        self.version = resolve(path)
        self.metadata = read_metadata(self.version)
        self.encoder = restore_encoder(self.version)
        self.schema = self.encoder.schema
        spec = batch_spec(self.encoder)
        self._plain: Callable[..., tf.Tensor] | None = None
        try:
            model = self.model
        except NotRebuildable:
            with reading(self.version):
                self._saved = tf.saved_model.load(str(self.version))
            self._general, widths = self._saved.score, []
        else:
            self._general = tf.function(lambda batch: predictions(model, batch), [spec], autograph=False)
            widths = [layer.dim for layer in embeddings(model)]
            if has_shortcut(model, self.encoder):
                plain = tf.function(lambda ids: plain_predictions(model, ids), autograph=False)
                self._plain = plain.get_concrete_function(spec["ids"])
        layout = self.encoder.layout
        self._slot_sizes = layout.sizes[layout.slot_fields]
        self._slice_rows = max(_SLICE_NUMBERS // (layout.num_slots * max([16, *widths])), 16)

    @cached_property
    def model(self) -> keras.Model:
        """The Keras model. Unlike predicting, this needs the code of any class of your own."""
        return restore_model(self.version, self.metadata, self.encoder)

    def predict(self, source: Any) -> np.ndarray:
        """One prediction for each row of anything that `tfctr.data.read` takes, in order."""
        batches = data.read(as_rows(source, self.schema), self.schema, labels=False, serving=True)
        return np.concatenate([np.empty(0, np.float32), *map(self.predict_batch, batches)])

    def explain(self, source: Any) -> Contributions:
        """Each row's score, split into the model's terms. It takes what `predict` takes."""
        batches = data.read(as_rows(source, self.schema), self.schema, labels=False, serving=True)
        return explain_rows(self.model, self.encoder, batches)

    def predict_batch(self, batch: pa.RecordBatch) -> np.ndarray:
        """The predictions for one batch of `tfctr.data.read`. Training-only columns are ignored."""
        served = [name for name in batch.schema.names if name not in self.schema.training_only]
        return self.score(self.encoder.encode(batch.select(served)))

    def score(self, batch: Mapping[str, Any]) -> np.ndarray:
        """The predictions for rows that are already encoded."""
        dtypes = {"ids": np.int32, "values": np.float32, "fields": np.int32}
        arrays = {key: np.asarray(batch[key], dtype) for key, dtype in dtypes.items() if key in batch}
        step = self._slice_rows
        slices = [{k: x[i : i + step] for k, x in arrays.items()} for i in range(0, len(arrays["ids"]), step)]
        if len(slices) == 1:
            return self._score_slice(slices[0])
        # A graph's many small ops leave cores idle, which a second slice can use.
        threads = tf.config.threading.get_inter_op_parallelism_threads() or os.cpu_count() or 1
        with ThreadPoolExecutor(min(threads, _MAX_THREADS)) as pool:
            return np.concatenate([np.empty(0, np.float32), *pool.map(self._score_slice, slices)])

    def _score_slice(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        ids = batch["ids"]
        if self._plain and len(batch) == 1 and ids.min() >= 0 and (ids < self._slot_sizes).all():
            return self._plain(tf.constant(ids)).numpy()
        return self._general(completed(batch, self.encoder)).numpy()


def load(path: PathLike) -> Predictor:
    """Open a version, or a model folder's newest."""
    return Predictor(path)
