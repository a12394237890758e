"""Named arrays in one file, which appears whole or not at all."""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.backend.internals import all_layers
from tfctr.native.memory import writable
from tfctr.whole_files import flush

Arrays = Mapping[str, Any]  # NumPy arrays or Keras variables


def weights_of(model: keras.Model) -> dict[str, keras.Variable]:
    """By path, in Keras's order. Keras numbers unnamed layers across a process, so they are renumbered."""
    owners = {id(weight): layer.name for layer in all_layers(model) for weight in layer.weights}
    found, counts = {}, Counter[str]()
    for weight in model.weights:
        path = re.sub(r"_\d+(?=/|$)", "", f"{owners[id(weight)]}/{weight.name}")
        counts[path] += 1
        found[f"{path}/{counts[path]}"] = weight
    return found


def state_of(engine: Any) -> dict[str, Any]:
    """All that resuming needs. Keras does not count the state of dropout's generator as a weight."""
    weights = weights_of(engine.model)
    seeds = [v for v in engine.model.variables if all(v is not weight for weight in weights.values())]
    return {
        **weights,
        **{f"seed/{index}": seed for index, seed in enumerate(seeds)},
        **engine.optimizer_state,
    }


def save_arrays(path: Path, arrays: Arrays, note: Any = None, durable: bool = False) -> None:
    """A `durable` file appears only once it would outlast a power cut."""
    partial = path.with_suffix(".partial")  # One name, or each kill would leave a table behind.
    with partial.open("wb") as file:
        file.write(json.dumps({"names": list(arrays), "note": note}).encode() + b"\n")
        for array in arrays.values():
            np.save(file, array if isinstance(array, np.ndarray) else np.asarray(array.value.read_value()))
    if durable:
        flush(partial)
    partial.replace(path)


def read_note(path: Path) -> Any:
    with path.open("rb") as file:
        return json.loads(file.readline())["note"]


def read_arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """One at a time, since each may be as large as a table."""
    with path.open("rb") as file:
        for name in json.loads(file.readline())["names"]:
            yield name, np.load(file)


def assign(target: Any, values: np.ndarray) -> None:
    if isinstance(target, np.ndarray):
        target[...] = values
    else:
        target.assign(values)


@contextlib.contextmanager
def in_place(weight: keras.Variable) -> Iterator[np.ndarray]:
    """The weight's numbers, flat, to read or change. A table on one device is not copied."""
    if (
        weight.ndim == 2
        and weight.dtype == "float32"
        and not isinstance(weight.value, tf.distribute.DistributedValues)
    ):
        with writable(weight) as values:
            yield values
    else:
        yield (values := np.array(weight.numpy()).reshape(-1))
        weight.assign(values.reshape(weight.shape))


def load_arrays(path: Path, targets: Arrays) -> None:
    for name, values in read_arrays(path):
        assign(targets[name], values)
