"""Bulk prediction from an export, in this process."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr import data
from tfctr.layers import FeatureEmbedding
from tfctr.serving.columns import as_rows
from tfctr.serving.folders import PathLike, resolve
from tfctr.serving.metadata import read_metadata
from tfctr.serving.restorer import NotRebuildable, reading, restore_encoder, restore_model
from tfctr.serving.scoring import all_layers, predictions
from tfctr.serving.signatures import batch_spec

_SLICE_NUMBERS = 2**19  # A slice's looked-up vectors should stay in a core's cache.


class Predictor:
    """One version of an exported model. It gives the numbers that a server gives."""

    def __init__(self, path: PathLike) -> None:
        self.version = resolve(path)
        self.metadata = read_metadata(self.version)
        self.encoder = restore_encoder(self.version)
        self.schema = self.encoder.schema
        self._score, self._slice_rows = self._scorer()

    @cached_property
    def model(self) -> keras.Model:
        """The Keras model. Unlike predicting, this needs the code of any class of your own."""
        return restore_model(self.version, self.metadata, self.encoder.layout)

    def predict(self, source: Any) -> np.ndarray:
        """One prediction for each row of anything that `tfctr.data.read` takes, in order."""
        batches = data.read(as_rows(source, self.schema), self.schema, labels=False, serving=True)
        return np.concatenate([np.empty(0, np.float32), *map(self.predict_batch, batches)])

    def predict_batch(self, batch: pa.RecordBatch) -> np.ndarray:
        """The predictions for one batch of `tfctr.data.read(..., serving=True)`."""
        served = [name for name in batch.schema.names if name not in self.schema.training_only]
        return self.score(self.encoder.encode(batch.select(served)))

    def score(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        """The predictions for rows that are already encoded."""

        def score_slice(start: int) -> np.ndarray:
            return self._score({key: x[start : start + self._slice_rows] for key, x in batch.items()}).numpy()

        starts = range(0, len(batch["ids"]), self._slice_rows)
        return np.concatenate([np.empty(0, np.float32), *map(score_slice, starts)])

    def _scorer(self) -> tuple[Callable[..., tf.Tensor], int]:
        try:
            model = self.model
        except NotRebuildable:
            return self._saved_scorer(), 1024
        width = max(
            (layer.dim for layer in all_layers(model) if isinstance(layer, FeatureEmbedding)), default=16
        )
        rows = int(np.clip(_SLICE_NUMBERS // (self.encoder.layout.num_slots * width), 16, 8192))
        return tf.function(
            lambda batch: predictions(model, batch), reduce_retracing=True, autograph=False
        ), rows

    def _saved_scorer(self) -> Callable[..., tf.Tensor]:
        with reading(self.version):
            saved = tf.saved_model.load(str(self.version))
        defaults = {"values": np.float32(1), "fields": self.encoder.layout.slot_fields}

        def score(batch: Mapping[str, np.ndarray]) -> tf.Tensor:
            full = {**defaults, **batch}
            return saved.score(
                {key: np.broadcast_to(full[key], batch["ids"].shape) for key in batch_spec(self.encoder)}
            )

        return score


def load(path: PathLike) -> Predictor:
    """Open a version, or a model folder's newest."""
    return Predictor(path)
