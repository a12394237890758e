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
from tfctr.pipeline.training.arrays import assign, seeds_of, weights_of
from tfctr.pipeline.training.engines import GraphEngine

_CHILD = f"import tfctr.machine as m; m.start_tensorflow(1); import {__name__} as child; child.serve()"


def graph_engine(
    model: CTRModel, task: str, learning_rate: float, batch_size: int, threads: int | None
) -> GraphEngine:
    """With `threads=1`, an engine that gives the same weights in any process."""
    on_one_cpu = not (tf.distribute.has_strategy() or tf.config.list_logical_devices("GPU"))
    in_child = threads == 1 and on_one_cpu and not has_one_tensorflow_thread()
    return (_ChildEngine if in_child else GraphEngine)(model, task, learning_rate, batch_size)


class _ChildEngine(GraphEngine):
    """Holds the weights and the optimizer's state, and hands them to the child for each pass over rows."""

    def __init__(self, model: CTRModel, *options: Any) -> None:
        super().__init__(model, *options)
        self._recipe = pickle.dumps((keras.saving.serialize_keras_object(model), options))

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
    config, options = pickle.loads(recipe)
    return GraphEngine(keras.saving.deserialize_keras_object(config), *options)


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


def _state(engine: GraphEngine) -> list[Any]:
    return [*(weights_of(engine.model) | seeds_of(engine.model) | engine.optimizer_state).values()]


def _send_state(pipe: IO[bytes], engine: GraphEngine) -> None:
    _send(pipe, map(np.asarray, _state(engine)))


def _receive_state(pipe: IO[bytes], engine: GraphEngine) -> None:
    for target, values in zip(_state(engine), _receive(pipe), strict=True):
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
