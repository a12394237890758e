"""Training in TensorFlow's graph, which takes any model, task and optimizer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import keras
import tensorflow as tf

from tfctr.backend.internals import all_layers
from tfctr.chunks import Chunk, batch_of
from tfctr.errors import WorkerLostError
from tfctr.models import CTRModel
from tfctr.preprocessing.datasets import keras_arguments
from tfctr.tasks.base import Task

_SCORED_ROWS = 2048


class GraphEngine:
    """It trains on every replica of the strategy in whose scope it is made. The model gives raw scores."""

    def __init__(self, model: CTRModel, task: Task, optimizer: Any, batch_size: int) -> None:
        self.model, self._task, self._batch_size = model, task, batch_size
        self.callbacks: Any = None  # told of each training batch
        self._strategy, model.optimizer = tf.distribute.get_strategy(), optimizer
        optimizer.build(model.trainable_variables)
        self._step, self._measure = self._on_replicas(self._learn_batch), self._on_replicas(self._summed_loss)
        self.normalizers = all_layers(model, keras.layers.BatchNormalization)
        self._settle = tf.function(
            lambda batch: self._strategy.run(self._adopt_statistics, (batch,)), autograph=False
        )

    @property
    def optimizer_state(self) -> dict[str, Any]:
        optimizer = self.model.optimizer
        return {
            f"{type(optimizer).__name__}/{i}": v
            for i, v in enumerate(optimizer.variables)
            if v.name != "learning_rate"
        }

    def learn(self, chunks: Iterable[Chunk]) -> float:
        return self._mean_loss(self._step, chunks, self._batch_size, self.callbacks)

    def loss(self, chunks: Iterable[Chunk]) -> float:
        return self._mean_loss(self._measure, chunks, _SCORED_ROWS)

    def settle(self, sample: Chunk) -> None:
        """Measure batch normalisation's statistics anew.

        Its moving averages lag hundreds of steps behind, and do not fit an average of the weights at all.
        """
        self._settle({key: array[:_SCORED_ROWS] for key, array in batch_of(sample).items()})

    def _adopt_statistics(self, batch: Chunk) -> None:
        momenta = [layer.momentum for layer in self.normalizers]
        for layer in self.normalizers:
            layer.momentum = 0.0
        self.model(batch, training=True)
        for layer, momentum in zip(self.normalizers, momenta, strict=True):
            layer.momentum = momentum

    def _mean_loss(
        self, function: Any, chunks: Iterable[Chunk], batch_size: int, callbacks: Any = None
    ) -> float:
        loss, rows = 0.0, 0
        for chunk in chunks:
            arguments = keras_arguments(chunk, self._task)
            specs = tf.nest.map_structure(lambda a: tf.TensorSpec([None, *a.shape[1:]], a.dtype), arguments)
            run = function.get_concrete_function(specs)
            run = callbacks.around(run) if callbacks else run
            batches = tf.data.Dataset.from_tensors(arguments).rebatch(batch_size)
            try:
                loss += sum(float(run(batch)) for batch in batches)
            except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
                cause = error.message.partition("\n")[0]
                raise WorkerLostError(
                    f"Another worker was lost ({cause}). Start all of them again to resume."
                ) from None
            rows += len(chunk["ids"])
        return loss / rows

    def _on_replicas(self, function: Callable[..., tf.Tensor]) -> Any:
        """A traced function of a whole batch. Each replica works on its share."""

        def own_share(arguments: Any) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            if (count := context.num_replicas_in_sync) == 1:
                return function(1.0, *arguments)
            rows, replica = tf.shape(arguments[1])[0], context.replica_id_in_sync_group
            start, end = rows * replica // count, rows * (replica + 1) // count
            # A mean over no rows is NaN, so an empty share takes one row, which does not count.
            own = tf.nest.map_structure(lambda tensor: tensor[start : tf.maximum(end, start + 1)], arguments)
            return function(tf.cast(end > start, tf.float32), *own)

        def on_all(arguments: Any) -> tf.Tensor:
            return self._strategy.reduce("SUM", self._strategy.run(own_share, (arguments,)), axis=None)

        return tf.function(on_all, autograph=False)

    def _summed_loss(
        self, counts: Any, batch: Any, targets: Any, weights: Any = None, *, training: bool = False
    ) -> tf.Tensor:
        return counts * self._task.summed_loss(targets, self.model(batch, training=training), weights)

    def _learn_batch(self, counts: Any, *arguments: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = self._summed_loss(counts, *arguments, training=True)
            # As in Keras, `add_loss` terms and regularizers are added to the mean loss.
            added = sum(tf.reduce_sum(tf.cast(term, tf.float32)) for term in self.model.losses)
            rows = counts * tf.cast(tf.shape(arguments[1])[0], tf.float32)
            mean = (
                loss + rows * added
            ) / self._batch_size  # So a short last batch's rows count like any other.
        variables = self.model.trainable_variables
        self.model.optimizer.apply(tape.gradient(mean, variables), variables)
        return loss
