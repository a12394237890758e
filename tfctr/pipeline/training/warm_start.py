"""Carrying a published model's weights and optimizer state into a new one."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.pipeline.artifacts import Artifact
from tfctr.pipeline.published import Published
from tfctr.pipeline.training.arrays import assign, read_arrays
from tfctr.pipeline.training.engines import Engine, id_tables
from tfctr.serving.restorer import restore
from tfctr.settings import MODELS, Settings
from tfctr.terminal import logger

STATE_FILE = "optimizer"
_SHAPE = ("embedding_dim", "order", "hidden_units", "head")


def inherit(settings: Settings, start: Published) -> Settings:
    """The settings, with the old model's shape."""
    kind, config = start.metadata["model_class"].lower(), (start.metadata["model"] or {}).get("config", {})
    if kind not in MODELS or kind == "poly2" or config.get("normalize") or config.get("linear") is False:
        raise InputError(f"{start.version} is not one of train's own linear, fm, ffm or deepfm models.")
    shape = {"model": kind, **{name: _plain(config[name]) for name in _SHAPE if name in config}}
    for name, value in shape.items():
        if getattr(settings, name) not in (None, value):
            raise InputError(
                f"--{name.replace('_', '-')} is {getattr(settings, name)}, and {start.version} has {value}. "
                "A warm start keeps the model's shape."
            )
    return dataclasses.replace(settings, **shape)


def _plain(value: Any) -> Any:
    """Keras wraps a tuple when it saves one."""
    value = value["config"]["value"] if isinstance(value, dict) else value
    return tuple(value) if isinstance(value, list) else value


class WarmStart:
    def __init__(self, start: Published, trained: Artifact | None, old_rows: np.ndarray) -> None:
        self._start, self._trained, self._old_rows = start, trained, old_rows
        if trained is None:
            logger.info(
                f"The optimizer state of {start.version} is not in the work folder, so it starts anew."
            )

    def apply(self, engine: Engine, calibration: list[float]) -> None:
        """`calibration` is what will turn the new model's score into the true one."""
        model, (old, _) = engine.model, restore(self._start.version)
        tables = id_tables(model)
        for new_weight, old_weight in zip(model.trainable_weights, old.trainable_weights, strict=True):
            self._carry(new_weight, old_weight.numpy(), any(new_weight is table for table in tables))
        # The old score may be that of rows sampled at another rate.
        _, old_shift = self._start.training.get("calibration", old.calibration.numpy())
        model.bias.assign_add([(old_shift - calibration[1]) / calibration[0]])
        if self._trained:
            state = engine.optimizer_state
            for name, values in read_arrays(self._trained.path / STATE_FILE):
                if name in state:  # The other solver's state is of no use.
                    self._carry(state[name], values, name.endswith("by_row"))

    def _carry(self, target: Any, values: np.ndarray, by_row: bool) -> None:
        if by_row:
            kept = self._old_rows >= 0
            values, old_values = np.array(target), values
            values[kept] = old_values[self._old_rows[kept]]
        assign(target, values)
