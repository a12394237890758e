"""What tfctr's tasks and the peers' share. It runs in both environments, so it does not import tfctr."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

BATCH_SIZE = 4096
HIDDEN_UNITS = (400, 400, 400)


def run_task(*tasks: Callable[..., dict[str, Any] | None]) -> None:
    """Run the task that the command line names, with the JSON arguments after it."""
    task = next(task for task in tasks if task.__name__ == sys.argv[1])
    print("\nmeasured:", json.dumps(task(**json.loads(sys.argv[2])) or {}))


def load_rows(path: str) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Field sizes, ids and labels."""
    with np.load(path) as arrays:
        return arrays["sizes"].tolist(), arrays["ids"], arrays["labels"]


def log_loss(labels: np.ndarray, predictions: np.ndarray) -> float:
    chances = np.clip(np.ravel(predictions).astype(float), 1e-7, 1 - 1e-7)
    return float(-np.log(np.where(labels > 0, chances, 1 - chances)).mean())


def time_keras_fit(
    model: Any, inputs: Callable[[np.ndarray], Any], train: str, validation: str, test: str, epochs: int
) -> dict[str, float]:
    """The seconds of `fit`'s epochs, and the test loss after the epoch that validates best."""
    import keras

    def loss_on(path: str) -> float:
        _, ids, labels = load_rows(path)
        return log_loss(labels, model.predict(inputs(ids), BATCH_SIZE, verbose=0))

    def end_epoch(epoch: int, logs: Any) -> None:
        ends.append(time.perf_counter())
        losses.append((loss_on(validation), loss_on(test)))

    _, ids, labels = load_rows(train)
    warm_up = BATCH_SIZE + len(ids) % BATCH_SIZE  # This traces both a whole batch and the last one.
    model.fit(inputs(ids[:warm_up]), labels[:warm_up], BATCH_SIZE, verbose=0)
    starts: list[float] = []
    ends: list[float] = []
    losses: list[tuple[float, float]] = []
    clock = keras.callbacks.LambdaCallback(lambda epoch, logs: starts.append(time.perf_counter()), end_epoch)
    model.fit(inputs(ids), labels, BATCH_SIZE, epochs, verbose=0, callbacks=[clock])
    return {"seconds": sum(ends) - sum(starts), "log_loss": min(losses)[1]}


def network_rows(path: str, length: int) -> tuple[list[int], np.ndarray, np.ndarray]:
    """As `load_rows`. With a `length`, the first two fields' ids in earlier rows follow, as histories."""
    sizes, ids, labels = load_rows(path)
    histories = [np.roll(ids[:, field], lag + 1) for field in (0, 1) for lag in range(length)]
    return sizes, np.column_stack([ids, *histories]), labels


def time_epochs(model: Any, inputs: Any, labels: Any, batch_size: int) -> dict[str, float]:
    """The median seconds of an epoch of `fit`, after the one that traces the step."""
    from tensorflow import keras  # It is Keras 2 for DeepCTR's DIN.

    starts: list[float] = []
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        lambda *_: starts.append(time.perf_counter()), lambda *_: ends.append(time.perf_counter())
    )
    model.fit(inputs, labels, batch_size, epochs=4, verbose=0, callbacks=[clock])
    return {"seconds": float(np.median(np.subtract(ends, starts)[1:]))}
