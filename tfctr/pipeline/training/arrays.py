"""Named arrays in one file, which appears whole or not at all."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfctr.whole_files import flush

Arrays = Mapping[str, Any]  # NumPy arrays or Keras variables


def weights_of(model: keras.Model) -> dict[str, keras.Variable]:
    return {f"weight_{index}": weight for index, weight in enumerate(model.weights)}


def seeds_of(model: keras.Model) -> dict[str, keras.Variable]:
    """Where dropout is in its random numbers. Keras does not count that among the weights."""
    weights = {id(weight) for weight in model.weights}
    seeds = [variable for variable in model.variables if id(variable) not in weights]
    return {f"seed_{index}": seed for index, seed in enumerate(seeds)}


def save_arrays(
    path: Path, arrays: Arrays, note: Any = None, flush_with: Sequence[Path] | None = None
) -> None:
    """With `flush_with`, the file appears only once it and those files would outlast a power cut."""
    partial = path.with_suffix(".partial")  # One name, or each kill would leave a table behind.
    with partial.open("wb") as file:
        file.write(json.dumps({"names": list(arrays), "note": note}).encode() + b"\n")
        for array in arrays.values():
            np.save(file, array if isinstance(array, np.ndarray) else np.asarray(array.value.read_value()))
    if flush_with is not None:
        flush(partial, *flush_with)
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


def load_arrays(path: Path, targets: Arrays) -> None:
    for name, values in read_arrays(path):
        assign(targets[name], values)
