"""Carrying a published model's weights and optimizer state into a new one."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.pipeline.artifacts import Artifact
from tfctr.pipeline.published import Published
from tfctr.pipeline.training.arrays import assign, load_arrays, read_arrays, weights_of
from tfctr.pipeline.training.engines import Engine, id_tables
from tfctr.serving.lineage import options_of
from tfctr.serving.restorer import restore
from tfctr.settings import MODELS, Settings
from tfctr.terminal import logger

WEIGHTS_FILE, STATE_FILE = "weights", "optimizer"
_SHAPE = ("embedding_dim", "order", "hidden_units", "head")


def with_shape_of(settings: Settings, start: Published) -> Settings:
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
    (settings := dataclasses.replace(settings, **shape)).check_all_are_used()
    return settings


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

    @functools.cached_property
    def _old(self) -> Any:
        """The previous model. A quantized export has rounded weights, and the work folder the true ones."""
        if not (self._start.metadata["quantize"] and self._trained):
            return self._start.predictor.model
        model, _ = restore(self._start.version)
        load_arrays(self._trained.path / WEIGHTS_FILE, weights_of(model))
        return model

    def with_earlier_choices(
        self, given: Settings, resolved: Settings, for_rows: Callable[[int], Settings]
    ) -> Settings:
        """Keep what the previous run's search found, as multiples of the defaults, which follow the rows."""
        chosen = self._start.metadata["settings"] if self._start.training else {}
        if (chosen.get("solver"), chosen.get("l2_scaling")) != (resolved.solver, resolved.l2_scaling):
            return resolved
        fixed = {*given.given, *options_of(self._start.metadata)}
        names = {"learning_rate", *(() if "l2" in fixed else ("l2", "linear_l2"))} - fixed
        then = for_rows(self._start.rows_trained)
        kept = {name: getattr(resolved, name) * chosen[name] / getattr(then, name) for name in names}
        return dataclasses.replace(resolved, **kept)

    def apply(self, engine: Engine, calibration: list[float]) -> None:
        """`calibration` is what will turn the new model's score into the true one."""
        model, old = engine.model, self._old
        tables = id_tables(model)
        for new_weight, old_weight in zip(model.trainable_weights, old.trainable_weights, strict=True):
            self._carry(model, new_weight, old_weight.numpy(), any(new_weight is table for table in tables))
        # Start at the mean that was served, although the rows may now be sampled at another rate.
        scale, shift = old.calibration.numpy()
        if not np.isclose(scale, calibration[0]):  # Platt's shift goes with its scale.
            _, shift = self._start.training.get("calibration", (scale, shift))
        model.bias.assign_add([(shift - calibration[1]) / calibration[0]])
        if self._trained:
            state = engine.optimizer_state
            for name, values in read_arrays(self._trained.path / STATE_FILE):
                if name in state:  # The other solver's state is of no use.
                    self._carry(model, state[name], values, name.endswith("by_row"))

    def _carry(self, model: Any, target: Any, old: np.ndarray, by_row: bool) -> None:
        """Old numbers keep their meaning. Those of new ids and of added fields keep their first values."""
        if not by_row and tuple(target.shape) == old.shape:
            return assign(target, old)
        values, places = np.array(target), np.arange(len(old))
        if by_row:
            places = np.flatnonzero(self._old_rows >= 0)
            old = old[self._old_rows[places]]
        elif getattr(model, "head", None) == "concat" and values.shape == tuple(
            model.output_layer.kernel.shape
        ):
            fields = self._old.layout.num_fields  # Its first inputs are one a field.
            places[fields:] += model.layout.num_fields - fields
        values.reshape(len(values), -1)[places, : old[0].size] = old.reshape(len(old), -1)
        return assign(target, values)
