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
from tfctr.preprocessing.catalogue import Catalogue, has_items
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.bulk_scorer import BulkScorer
from tfctr.saved_model.recommender import Recommender
from tfctr.saved_model.restorer import NotRebuildable, reading, restore_encoder, restore_model
from tfctr.schema import Schema
from tfctr.serving.columns import (
    Columns,
    alone_or_by_name,
    as_rows,
    check_top,
    exclusions,
    read_columns,
    user_schema,
)
from tfctr.serving.folders import PathLike, resolve
from tfctr.serving.metadata import assets_path, read_metadata
from tfctr.storage.reading import local_copy


class Predictor:
    """A model and its encoder, which predict from raw rows."""

    def __init__(
        self, model: keras.Model, encoder: FeatureEncoder, catalogue: Catalogue | None = None
    ) -> None:
        self.model, self.encoder, self.schema, self.catalogue = model, encoder, encoder.schema, catalogue
        self._scorer = BulkScorer(model, encoder)

    def predict(self, source: Any) -> Any:
        """One prediction for each row of anything that `tfctr.data.read` takes, in order.

        For several labels or classes, it is a dict of such arrays, under the names of the served outputs.
        """
        batches = data.read(as_rows(source, self.schema), self.schema, labels=False, serving=True)
        predictions = np.concatenate([self.score({"ids": []}), *map(self.predict_batch, batches)])
        self.encoder.report_cuts()
        return alone_or_by_name(self.schema.objective.named(predictions))

    def explain(self, source: Any, label: str | None = None) -> Contributions:
        """Each row's score, split into the model's terms. `label` chooses among several labels or classes."""
        batches = data.read(as_rows(source, self.schema), self.schema, labels=False, serving=True)
        return explain_rows(self.model, self.encoder, batches, self.schema.objective.output_named(label))

    def recommend(self, users: Any, top: int = 10, exclude: Any = None) -> dict[str, np.ndarray]:
        """The catalogue's best "items" for each row of a user's columns, and their "scores", `[users, top]`.

        `exclude` has a list of items for each user. Where too few are left, the rest are "" and -inf.
        """
        columns = read_columns(users, self.user_schema)
        return self.recommend_columns(columns, top, exclusions(exclude, len(next(iter(columns.values())))))

    def recommend_columns(self, columns: Columns, top: int, exclude: np.ndarray) -> dict[str, np.ndarray]:
        check_top(top)
        if not len(exclude):
            return {"items": np.empty((0, top), object), "scores": np.empty((0, top), np.float32)}
        tensors = {name: tf.constant(values) for name, values in columns.items()}
        found = self._recommend(tensors, tf.constant(exclude), tf.constant(top, tf.int32))
        items = pa.array(found["items"].numpy().ravel(), pa.string()).to_numpy(zero_copy_only=False)
        return {"items": items.reshape(found["items"].shape), "scores": found["scores"].numpy()}

    @cached_property
    def user_schema(self) -> Schema:
        """The columns that `recommend` reads."""
        return user_schema(self.schema, self.catalogue.columns if self.catalogue else None)

    @cached_property
    def _recommend(self) -> Any:
        assert self.catalogue
        model = self._scorer.model if isinstance(self._scorer.model, keras.Model) else None
        specs = {
            feature.name: self.encoder.input_specs[feature.name] for feature in self.user_schema.features
        }
        self._recommender = Recommender(
            self.catalogue, model, self._scorer.general
        )  # It holds the variables.
        return tf.function(self._recommender.__call__, autograph=False).get_concrete_function(
            specs, tf.TensorSpec([None, None], tf.string), tf.TensorSpec([], tf.int32)
        )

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
            self._scorer = BulkScorer(self.model, self.encoder)
        except NotRebuildable:
            with reading(self.version):
                self._saved = tf.saved_model.load(str(local_copy(self.version)))
            self._scorer = BulkScorer(self._saved.score, self.encoder)

    @cached_property
    def catalogue(self) -> Catalogue | None:  # type: ignore[override]
        assets = assets_path(self.version)
        return Catalogue.load(assets, self.encoder) if has_items(assets) else None

    @cached_property
    def model(self) -> keras.Model:
        """The Keras model. Unlike predicting, this needs the code of any class of your own."""
        return restore_model(self.version, self.metadata, self.encoder)


def load(path: PathLike) -> ExportPredictor:
    """Open an export for prediction in this process, with the same results as a server.

    The returned predictor has the methods `predict`, `explain` and `recommend`.

    Args:
        path: A version folder, or a model folder, whose newest version is then used.

    Examples:
        >>> import tfctr
        >>> encoder = tfctr.FeatureEncoder(tfctr.Schema(features=[tfctr.Categorical("site")]))
        >>> encoder.adapt(tfctr.data.read({"site": ["news", "shop"]}, encoder.schema))
        >>> version = tfctr.export(tfctr.Linear(encoder.layout), encoder, "clicks", validate=False)
        >>> tfctr.load(version).predict({"site": ["news", "blog"]}).tolist()
        [0.5, 0.5]
    """
    return ExportPredictor(path)
