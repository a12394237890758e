"""Two ways to train a model, behind one interface: the fused solver, and TensorFlow's graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import keras
import tensorflow as tf

from tfctr.chunks import Chunk
from tfctr.errors import TrainingError
from tfctr.losses import PairwiseLogistic
from tfctr.models import CTRModel
from tfctr.optimizers import SparseAdam
from tfctr.preprocessing.datasets import keras_arguments

_SCORED_ROWS = 2048


class Engine(Protocol):
    model: Any

    @property
    def optimizer_state(self) -> dict[str, Any]:
        """Arrays or variables by name. Those that end in "by_row" have a row for each id."""

    def learn(self, chunks: Iterable[Chunk]) -> float:
        """Train on the rows, in order, and return their mean loss."""

    def loss(self, chunks: Iterable[Chunk]) -> float: ...


def id_tables(model: CTRModel) -> list[keras.Variable]:
    """The weights that have a row for each id."""
    return [layer.table for layer in (model.linear_embedding, model.embedding) if layer is not None]


class GraphEngine:
    """SparseAdam, on every replica of the strategy in whose scope it is made."""

    def __init__(self, model: CTRModel, task: str, learning_rate: float, batch_size: int) -> None:
        self.model, self._task, self._batch_size = model, task, batch_size
        self._strategy = tf.distribute.get_strategy()
        self._optimizer = SparseAdam(learning_rate)
        self._optimizer.build(model.trainable_variables)
        self._step, self._measure = self._on_replicas(self._learn_batch), self._on_replicas(self._summed_loss)

    @property
    def optimizer_state(self) -> dict[str, Any]:
        state = {"steps": self._optimizer._iterations}
        for index, variable in enumerate(self.model.trainable_variables):
            suffix = "_by_row" * any(variable is table for table in id_tables(self.model))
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
            specs = tf.nest.map_structure(lambda a: tf.TensorSpec([None, *a.shape[1:]], a.dtype), arguments)
            run = function.get_concrete_function(specs)
            batches = tf.data.Dataset.from_tensors(arguments).rebatch(batch_size)
            try:
                loss += sum(float(run(batch)) for batch in batches)
            except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
                cause = error.message.partition("\n")[0]
                raise TrainingError(
                    f"Another worker was lost ({cause}). Start all of them again to resume."
                ) from None
            rows += len(chunk["ids"])
        return loss / rows

    def _on_replicas(self, function: Callable[..., tf.Tensor]) -> Any:
        """A traced function of a whole batch. Each replica works on its share, which may be empty."""

        def own_share(arguments: Any) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            if (count := context.num_replicas_in_sync) > 1:
                rows, replica = tf.shape(arguments[1])[0], context.replica_id_in_sync_group
                share = slice(rows * replica // count, rows * (replica + 1) // count)
                arguments = tf.nest.map_structure(lambda tensor: tensor[share], arguments)
            return function(*arguments)

        def on_all(arguments: Any) -> tf.Tensor:
            return self._strategy.reduce("SUM", self._strategy.run(own_share, (arguments,)), axis=None)

        return tf.function(on_all, autograph=False)

    def _summed_loss(
        self, batch: Any, targets: Any, weights: Any = None, *, training: bool = False
    ) -> tf.Tensor:
        predictions = self.model(batch, training=training)
        if self._task == "ranking":
            rows = tf.cast(tf.shape(targets)[0], tf.float32)
            return rows * PairwiseLogistic(reduction="sum")(targets, predictions, weights)
        kind = keras.losses.BinaryCrossentropy if self._task == "binary" else keras.losses.MeanSquaredError
        return kind(reduction="sum")(targets, predictions, weights)

    def _learn_batch(self, *arguments: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = self._summed_loss(*arguments, training=True)
            mean = loss / self._batch_size  # So a row in a short last batch counts like any other.
        variables = self.model.trainable_variables
        self._optimizer.apply(tape.gradient(mean, variables), variables)
        return loss
