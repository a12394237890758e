"""DeepCTR's models, with every setting but their size left at the default.

Their inputs are ready-made ids, named f0, f1 and so on.
"""

import os
import sys
import types
from typing import Any

import numpy as np


def _deepctr() -> Any:
    # DeepCTR asks the package index for its newest version when it is imported.
    sys.modules["deepctr.utils"] = types.SimpleNamespace(check_version=lambda version: None)
    import deepctr.feature_column
    import deepctr.models

    return deepctr


def _columns(sizes: list[int], dim: int) -> list[Any]:
    return [_deepctr().feature_column.SparseFeat(f"f{i}", size, dim) for i, size in enumerate(sizes)]


def deepfm(sizes: list[int], dim: int, hidden_units: tuple[int, ...]) -> Any:
    columns = _columns(sizes, dim)
    return _deepctr().models.DeepFM(columns, columns, dnn_hidden_units=hidden_units)


def dcn(sizes: list[int], dim: int, hidden_units: tuple[int, ...]) -> Any:
    columns = _columns(sizes, dim)
    return _deepctr().models.DCN(columns, columns, 2, "matrix", hidden_units)


def mmoe(sizes: list[int], dim: int, hidden_units: tuple[int, ...]) -> Any:
    return _deepctr().models.MMOE(_columns(sizes, dim), 4, hidden_units[:-1], hidden_units[-1:])


def din(sizes: list[int], dim: int, hidden_units: tuple[int, ...], length: int, **options: Any) -> Any:
    """f0 and f1 have histories, hist_f0 and hist_f1, in which id 0 is padding."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # Its masks fail on Keras 3. TensorFlow reads this when imported.
    made, names = _deepctr().feature_column, ["f0", "f1"]
    lists = [
        made.VarLenSparseFeat(made.SparseFeat(f"hist_{name}", size, dim, embedding_name=name), length)
        for name, size in zip(names, sizes, strict=False)
    ]
    return _deepctr().models.DIN(
        _columns(sizes, dim) + lists, names, dnn_hidden_units=hidden_units, **options
    )


def inputs(ids: np.ndarray, length: int = 0) -> dict[str, np.ndarray]:
    """The last columns are the two histories, if they have a `length`."""
    fields = ids.shape[1] - 2 * length
    found = {f"f{i}": ids[:, i] for i in range(fields)}
    if length:
        found["hist_f0"], found["hist_f1"] = np.split(ids[:, fields:], 2, axis=1)
    return {name: np.ascontiguousarray(column) for name, column in found.items()}
