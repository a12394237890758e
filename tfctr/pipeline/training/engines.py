"""Two ways to train a model, behind one interface: the fused solver, and TensorFlow's graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

import keras
import tensorflow as tf

from tfctr.losses import PairwiseLogistic
from tfctr.models import CTRModel
from tfctr.optimizers import SparseAdam
from tfctr.preprocessing.datasets import keras_arguments
from tfctr.preprocessing.encoded_rows import Chunk
from tfctr.settings import Settings
from tfctr.solvers import FusedSolver

_SCORED_ROWS = 2048


class Engine(Protocol):
    model: Any

    @property
    def optimizer_state(self) -> dict[str, Any]:
        """Arrays or variables by name. Those that end in "by_row" have a row for each id."""

    def learn(self, chunks: Iterable[Chunk]) -> float:
        """Train on the rows, in order, and return their mean loss."""

    def loss(self, chunks: Iterable[Chunk]) -> float: ...


def make_engine(model: CTRModel, settings: Settings, task: str) -> Engine:
    if settings.solver == "fused":
        return FusedSolver(model, task == "binary", settings.learning_rate or 0, settings.threads)
    return GraphEngine(model, settings, task)


class GraphEngine:
    def __init__(self, model: CTRModel, settings: Settings, task: str) -> None:
        self.model, self._task, self._batch_size = model, task, settings.batch_size or 1
        self._optimizer = SparseAdam(settings.learning_rate)
        self._optimizer.build(model.trainable_variables)
        self._step = tf.function(self._learn_batch, autograph=False)
        self._measure = tf.function(lambda arguments: self._summed_loss(*arguments), autograph=False)

    @property
    def optimizer_state(self) -> dict[str, Any]:
        tables = [layer.table for layer in (self.model.linear_embedding, self.model.embedding) if layer]
        state = {"steps": self._optimizer._iterations}
        for index, variable in enumerate(self.model.trainable_variables):
            suffix = "_by_row" * any(variable is table for table in tables)
            state |= {f"{name}_{index}{suffix}": v for name, v in self._optimizer.state_of(variable).items()}
        return state

    def learn(self, chunks: Iterable[Chunk]) -> float:
        return self._mean_loss(self._step, chunks, self._batch_size)

    def loss(self, chunks: Iterable[Chunk]) -> float:
        return self._mean_loss(self._measure, chunks, _SCORED_ROWS)

    def _mean_loss(self, function: Any, chunks: Iterable[Chunk], batch_size: int) -> float:
        loss, rows = 0.0, 0
        for chunk in chunks:
            arguments = keras_arguments(chunk, self._task == "ranking")
            batches = tf.data.Dataset.from_tensors(arguments).rebatch(batch_size)
            specs = tf.nest.map_structure(lambda a: tf.TensorSpec([None, *a.shape[1:]], a.dtype), arguments)
            run = function.get_concrete_function(specs)
            loss += sum(float(run(batch)) for batch in batches)
            rows += len(chunk["ids"])
        return loss / rows

    def _summed_loss(
        self, batch: Any, targets: Any, weights: Any = None, training: bool = False
    ) -> tf.Tensor:
        predictions = self.model(batch, training=training)
        if self._task == "ranking":
            return PairwiseLogistic()(targets, predictions, weights) * tf.cast(
                tf.shape(targets)[0], tf.float32
            )
        kind = keras.losses.BinaryCrossentropy if self._task == "binary" else keras.losses.MeanSquaredError
        return kind(reduction="sum")(targets, predictions, weights)

    def _learn_batch(self, arguments: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = self._summed_loss(*arguments, training=True)  # type: ignore[misc]
            mean = loss / self._batch_size  # So a row in a short last batch counts like any other.
        variables = self.model.trainable_variables
        self._optimizer.apply(tape.gradient(mean, variables), variables)
        return loss
