"""Graph training on Ray Train's workers. The driver holds the state, and sends each its share of rows."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfctr.chunks import Chunk, take
from tfctr.distributed.workers import Workers
from tfctr.errors import WorkerLostError
from tfctr.models import CTRModel
from tfctr.preprocessing.datasets import keras_arguments
from tfctr.tasks.base import Task
from tfctr.training.arrays import assign, state_of
from tfctr.training.cluster import find_cluster
from tfctr.training.engines.graph import GraphEngine

Recipe = Callable[[], tuple[CTRModel, Any]]  # makes a fit's model and its optimizer


class ClusterEngine(GraphEngine):
    """Each step's batch is the one that a single machine would take. Validation stays on the driver."""

    def __init__(
        self, model: CTRModel, task: Task, optimizer: Any, batch_size: int, recipe: Recipe, workers: Workers
    ) -> None:
        super().__init__(model, task, optimizer, batch_size)
        workers.trainers = workers.trainers or _Trainers(workers)
        self._trainers: _Trainers = workers.trainers
        self._trainers.send_to_all((recipe, task.for_steps(), batch_size))

    def learn(self, chunks: Iterable[Chunk]) -> float:
        trainers, rows = self._trainers, 0
        trainers.send_to_all(list(map(np.asarray, state_of(self).values())))
        for chunk in chunks:
            rows += len(chunk["ids"])
            for worker in range(trainers.count):
                trainers.send(worker, share_of(chunk, self._batch_size, worker, trainers.count))
        trainers.send_to_all(None)
        loss, state = trainers.receive()
        for target, values in zip(state_of(self).values(), state, strict=True):
            assign(target, values)
        return loss / rows


def share_of(chunk: Chunk, batch_size: int, worker: int, count: int) -> tuple[Chunk, np.ndarray]:
    """A worker's rows, and how many of them are in each step. An empty share gets a row of no weight."""
    firsts = np.arange(0, len(chunk["ids"]), batch_size)
    sizes = np.minimum(len(chunk["ids"]) - firsts, batch_size)
    starts, stops = (firsts + sizes * place // count for place in (worker, worker + 1))
    return take(
        chunk, np.concatenate(list(map(np.arange, starts, np.maximum(stops, starts + 1))))
    ), stops - starts


class _Trainers:
    """A queue to each worker, and one back from the first."""

    def __init__(self, workers: Workers) -> None:
        from ray.util.queue import Queue

        self.count, self._ray = workers.count, workers.ray
        if workers.ray.cluster_resources().get("CPU", 0) < min(workers.count, workers.cpus_at_start):
            raise WorkerLostError(f"The cluster no longer has {workers.count} CPUs. Run again to resume.")
        self._queues = [Queue(2, workers.actor_options) for _ in range(self.count + 1)]
        self._run = workers.coordinator.train.remote(
            functools.partial(_serve, self._queues), workers.uses_gpus
        )
        workers.exit_stack.callback(self._stop)

    def send(self, worker: int, message: Any) -> None:
        self._while_running(functools.partial(self._queues[worker].put, [self._ray.put(message)]))

    def send_to_all(self, message: Any) -> None:
        stored = [self._ray.put(message)]
        for queue in self._queues[:-1]:
            self._while_running(functools.partial(queue.put, stored))

    def receive(self) -> Any:
        return self._while_running(self._queues[-1].get)

    def _while_running(self, call: Callable[..., Any]) -> Any:
        from ray.util.queue import Empty, Full

        while not self._ray.wait([self._run], timeout=0)[0]:
            with contextlib.suppress(Empty, Full):
                return call(timeout=1)
        try:
            cause = str(self._ray.get(self._run))
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1][:300]
        raise WorkerLostError(f"A worker on the cluster was lost, or failed ({cause}). Run again to resume.")

    def _stop(self) -> None:
        for queue in self._queues:
            queue.shutdown(force=True)


def _serve(queues: list[Any]) -> None:
    """A worker's life. A tuple starts a new fit, and a list is the state to start a pass over rows from."""
    import ray.train

    worker = ray.train.get_context().get_world_rank()
    strategy = find_cluster(distribute=True).strategy or tf.distribute.get_strategy()

    def receive() -> Any:
        return ray.get(queues[worker].get()[0])

    while True:
        if isinstance(message := receive(), tuple):
            recipe, task, batch_size = message
            with strategy.scope():
                model, optimizer = recipe()
                engine = _ShareEngine(model, task, optimizer, batch_size)
            continue
        for target, values in zip(state_of(engine).values(), message, strict=True):
            assign(target, values)
        loss = sum(itertools.starmap(engine.learn_share, iter(receive, None)))
        if not worker:
            queues[-1].put((loss, list(map(np.asarray, state_of(engine).values()))))


class _ShareEngine(GraphEngine):
    def learn_share(self, chunk: Chunk, sizes: np.ndarray) -> float:
        """The summed loss of all workers' rows."""
        arguments, ends = keras_arguments(chunk, self._task), np.maximum(sizes, 1).cumsum()
        specs = tf.nest.map_structure(lambda a: tf.TensorSpec([None, *a.shape[1:]], a.dtype), arguments)
        step, loss = self._step_on_share.get_concrete_function(tf.TensorSpec([]), specs), 0.0
        for size, end in zip(sizes, ends, strict=True):
            rows = slice(end - max(size, 1), end)
            batch = tf.nest.map_structure(lambda array, rows=rows: tf.constant(array[rows]), arguments)
            loss += float(step(tf.constant(float(size > 0)), batch))
        return loss

    @functools.cached_property
    def _step_on_share(self) -> Any:
        def step(counts: tf.Tensor, arguments: Any) -> tf.Tensor:
            return self._strategy.reduce(
                "SUM", self._strategy.run(self._learn_batch, (counts, *arguments)), axis=None
            )

        return tf.function(step, autograph=False)
