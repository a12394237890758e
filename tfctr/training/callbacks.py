"""The user's Keras callbacks, told of the training loop's epochs and batches as `fit` would tell them."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras

from tfctr.chunks import Chunk
from tfctr.training.loop import History, Loop, logs_of


class Callbacks:
    def __init__(self, callbacks: Sequence[Any], loop: Loop) -> None:
        self._loop, self._model, self._checks_an_epoch = (
            loop,
            loop.engine.model,
            loop.schedule.checks_an_epoch,
        )
        epochs = loop.schedule.checks // self._checks_an_epoch
        self._list = keras.callbacks.CallbackList(
            list(callbacks), model=self._model, epochs=epochs, steps=None, verbose=0
        )
        self._epoch, self._batches, self._loss, self._rows = -1, 0, 0.0, 0  # The last three are this epoch's.

    def run(self) -> History:
        engine: Any = self._loop.engine
        engine.callbacks, self._model.stop_training = self, False
        self._list.on_train_begin()
        history = dataclasses.replace(self._loop, stretch=self._stretch, on_check=self._on_check).run()
        self._end_epoch(history)  # Early stopping may come in the middle of one.
        self._list.on_train_end(logs_of(history.points[-1]))
        engine.callbacks = None
        return history

    def around(self, step: Callable[[Any], Any]) -> Callable[[Any], float]:
        def run(batch: Any) -> float:
            if self._model.stop_training:
                return 0.0
            self._list.on_train_batch_begin(self._batches)
            loss = float(step(batch))
            self._batches, self._loss, self._rows = (
                self._batches + 1,
                self._loss + loss,
                self._rows + len(batch[1]),
            )
            self._list.on_train_batch_end(self._batches - 1, {"loss": self._loss / self._rows})
            return loss

        return run

    def _stretch(self, check: int) -> Iterable[Chunk]:
        if (epoch := (check - 1) // self._checks_an_epoch) != self._epoch:
            self._epoch, self._loss, self._rows = epoch, 0.0, 0
            self._list.on_epoch_begin(epoch)
        return self._loop.stretch(check)

    def _on_check(self, history: History) -> bool:
        self._loop.on_check(history)
        if not len(history.points) % self._checks_an_epoch:
            self._end_epoch(history)
        return self._model.stop_training

    def _end_epoch(self, history: History) -> None:
        if self._batches:
            self._batches = 0
            self._list.on_epoch_end(
                self._epoch, {**logs_of(history.points[-1]), "loss": self._loss / self._rows}
            )
