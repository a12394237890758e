"""Graph training on one thread, from a process whose TensorFlow already runs on several.

TensorFlow's thread count is fixed by its first op, and the way that a matrix product is split among
threads changes its rounding. So the steps are taken in a child process, which is kept for later fits.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.chunks import Chunk
from tfctr.errors import TrainingError
from tfctr.machine import has_one_tensorflow_thread
from tfctr.models import CTRModel
from tfctr.registry import MODELS, TASKS
from tfctr.settings import Settings
from tfctr.tasks.base import Task
from tfctr.training.arrays import assign, state_of
from tfctr.training.engines.graph import GraphEngine

_CHILD = f"import tfctr.machine as m; m.start_tensorflow(1); import {__name__} as child; child.serve()"


def graph_engine(model: CTRModel, task: Task, optimizer: Any, settings: Settings) -> GraphEngine:
    """With `threads=1`, an engine that gives the same weights in any process.

    Only for what is built in: a child could not import code that the user has defined in this process.
    """
    on_one_cpu = not (tf.distribute.has_strategy() or tf.config.list_logical_devices("GPU"))
    built_in = settings.model in MODELS.built_in and all(
        own.task.name in TASKS.built_in for own in task.labels
    )
    in_child = settings.threads == 1 and on_one_cpu and not has_one_tensorflow_thread() and built_in
    kind = _ChildEngine if in_child and not (settings.optimizer or settings.callbacks) else GraphEngine
    return kind(model, task, optimizer, settings.batch_size or 1)


class _ChildEngine(GraphEngine):
    """Holds the weights and the optimizer's state, and hands them to the child for each pass over rows."""

    def __init__(self, model: CTRModel, task: Task, optimizer: Any, batch_size: int) -> None:
        super().__init__(model, task, optimizer, batch_size)
        self._recipe = pickle.dumps(
            (keras.saving.serialize_keras_object([model, optimizer]), task.for_steps(), batch_size)
        )

    def learn(self, chunks: Iterable[Chunk]) -> float:
        return self._in_child(True, chunks)

    def loss(self, chunks: Iterable[Chunk]) -> float:
        return self._in_child(False, chunks)

    def _in_child(self, learning: bool, chunks: Iterable[Chunk]) -> float:
        with _child_pipes() as (requests, replies):
            _send(requests, [(self._recipe, learning)])
            _send_state(requests, self)
            _send(requests, chunks)
            (loss,) = _receive(replies)
            if learning:
                _receive_state(replies, self)
            return loss


def serve() -> None:
    """The child's work, until the parent closes its end."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that is printed may get among the replies.
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            ((recipe, learning),) = _receive(requests)
            engine = _engine_of(recipe)
            _receive_state(requests, engine)
            _send(replies, [(engine.learn if learning else engine.loss)(_receive(requests))])
            if learning:
                _send_state(replies, engine)


@functools.lru_cache(maxsize=1)  # A fit's passes share one traced step.
def _engine_of(recipe: bytes) -> GraphEngine:
    config, task, batch_size = pickle.loads(recipe)
    model, optimizer = keras.saving.deserialize_keras_object(config)
    return GraphEngine(model, task, optimizer, batch_size)


@functools.cache
def _child() -> subprocess.Popen[bytes]:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # In a session of its own, so that Ctrl-C reaches the parent alone.
    child = subprocess.Popen([sys.executable, "-c", _CHILD], env=environment, start_new_session=True, **pipes)
    atexit.register(_stop, child)
    return child


def _stop(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()


@contextlib.contextmanager
def _child_pipes() -> Iterator[tuple[Any, Any]]:
    child = _child()
    try:
        yield child.stdin, child.stdout
    except BaseException as error:  # The pipes may hold half a message, so the next fit gets a new child.
        _child.cache_clear()
        _stop(child)
        if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
            raise TrainingError("The process that trains on one thread died. Run again to resume.") from None
        raise


def _send_state(pipe: IO[bytes], engine: GraphEngine) -> None:
    _send(pipe, map(np.asarray, state_of(engine).values()))


def _receive_state(pipe: IO[bytes], engine: GraphEngine) -> None:
    for target, values in zip(state_of(engine).values(), _receive(pipe), strict=True):
        assign(target, values)


def _send(pipe: IO[bytes], items: Iterable[Any]) -> None:
    """One at a time, since each may be as large as a table. None marks their end."""
    for item in items:
        pickle.dump(item, pipe)
    pickle.dump(None, pipe)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Iterator[Any]:
    while (item := pickle.load(pipe)) is not None:
        yield item
