"""Bulk prediction from an export, in this process."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr import data
from tfctr.explain import Contributions, explain_rows
from tfctr.models.scorer import Scorer
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.restorer import NotRebuildable, reading, restore_encoder, restore_model
from tfctr.serving.columns import as_rows
from tfctr.serving.folders import PathLike, resolve
from tfctr.serving.metadata import read_metadata


class Predictor:
    """A model and its encoder, which predict from raw rows."""

    def __init__(self, model: keras.Model, encoder: FeatureEncoder) -> None:
        self.model, self.encoder, self.schema = model, encoder, encoder.schema
        self._scorer = Scorer(model, encoder)

    def predict(self, source: Any) -> np.ndarray:
        """One prediction for each row of anything that `tfctr.data.read` takes, in order."""
        batches = data.read(as_rows(source, self.schema), self.schema, labels=False, serving=True)
        predictions = np.concatenate([np.empty(0, np.float32), *map(self.predict_batch, batches)])
        self.encoder.report_cuts()
        return predictions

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
        return self._scorer(batch)


class ExportPredictor(Predictor):
    """One version of an exported model. It gives the numbers that a server gives."""

    def __init__(self, path: PathLike) -> None:
        self.version = resolve(path)
        self.metadata = read_metadata(self.version)
        self.encoder = restore_encoder(self.version)
        self.schema = self.encoder.schema
        try:
            self._scorer = Scorer(self.model, self.encoder)
        except NotRebuildable:
            with reading(self.version):
                self._saved = tf.saved_model.load(str(self.version))
            self._scorer = Scorer(self._saved.score, self.encoder)

    @cached_property
    def model(self) -> keras.Model:
        """The Keras model. Unlike predicting, this needs the code of any class of your own."""
        return restore_model(self.version, self.metadata, self.encoder)


def load(path: PathLike) -> ExportPredictor:
    """Open a version, or a model folder's newest."""
    return ExportPredictor(path)
