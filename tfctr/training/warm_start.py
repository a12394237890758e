"""Carrying a published model's weights and optimizer state into a new one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfctr.backend.internals import all_layers
from tfctr.errors import InputError
from tfctr.layers import FeatureEmbedding
from tfctr.layout import FeatureLayout
from tfctr.model_names import is_function, options_of_model, require_named_again
from tfctr.models import CTRModel
from tfctr.registry import MODELS
from tfctr.saved_model.published import Published
from tfctr.saved_model.weights import stored_weights
from tfctr.serving.lineage import options_of
from tfctr.settings import Settings, flag
from tfctr.terminal import logger
from tfctr.training.arrays import assign, read_arrays, weights_of
from tfctr.training.loop import Engine

WEIGHTS_FILE, STATE_FILE = "weights", "optimizer"
_SHAPE = (
    "embedding_dim",
    "order",
    "hidden_units",
    "head",
    "normalize",
    "cross_layers",
    "cross_rank",
    "stacked",
    "experts",
)
_CHECKED_ROWS, _SAME_ORDER = 256, 0.99
_KEEPS_SHAPE = "A warm start keeps the model's shape."


def with_shape_of(settings: Settings, start: Published) -> Settings:
    """The settings, with the old model's shape."""
    chosen = (
        start.metadata["settings"] if start.training else {"model": start.metadata["model_class"].lower()}
    )
    model, stored = chosen["model"], {**chosen, **(start.metadata["model"] or {}).get("config", {})}
    if is_function(model):  # It may have been moved or renamed.
        require_named_again(
            model := settings.model if is_function(settings.model) else model, str(start.version)
        )
    elif model not in MODELS:
        raise InputError(
            f"{start.version} is not one of train's own models, so a warm start cannot continue it."
        )
    shape = {
        name: _plain(stored[name]) for name in _SHAPE if name in stored and name in options_of_model(model)
    }
    for name, value in {"model": model, **shape}.items():
        if getattr(settings, name) not in (None, value):
            raise InputError(
                f"{flag(name)} is {getattr(settings, name)}, and {start.version} has {value}. {_KEEPS_SHAPE}"
            )
    trees = start.has_trees if settings.trees is None else settings.trees
    if "gibbs" in (settings.solver, chosen.get("solver")):
        logger.info("A warm start uses the fused solver, since Gibbs sampling would forget the earlier rows.")
    (settings := dataclasses.replace(settings, model=model, trees=trees, **shape)).check_all_are_used()
    return settings


def _plain(value: Any) -> Any:
    """Keras wraps a tuple when it saves one."""
    value = value["config"]["value"] if isinstance(value, dict) else value
    return tuple(value) if isinstance(value, list) else value


class WarmStart:
    def __init__(self, start: Published, trained: Path | None, old_rows: np.ndarray) -> None:
        """`trained` is the previous run's folder in the work folder, if that is still there."""
        self._start, self._trained, self._old_rows = start, trained, old_rows
        if trained is None:
            logger.info(
                f"The optimizer state of {start.version} is not in the work folder, so it starts anew."
            )
        # A quantized export has rounded weights, and the work folder the true ones.
        exact = (
            trained
            and start.metadata["quantize"]
            and (values for _, values in read_arrays(trained / WEIGHTS_FILE))
        )
        self._old = list(map(np.asarray, exact or stored_weights(start.version)))
        self.trees = start.predictor.model.trees if start.has_trees else None
        self._old = self._old[
            : len(self._old) - len(self.trees.weights if self.trees else ())
        ]  # Theirs come last.
        self._old_layout, self._is_checked = start.predictor.encoder.layout, False

    def with_earlier_choices(
        self, given: Settings, resolved: Settings, for_rows: Callable[[int], Settings]
    ) -> Settings:
        """Keep what the previous run's search found, as multiples of the defaults, which follow the rows."""
        chosen = self._start.metadata["settings"] if self._start.training else {}
        if chosen.get("solver") == "gibbs" and resolved.solver == "fused" and not given.learning_rate:
            # Sampling leaves AdaGrad no sums, so the usual first steps would undo what it found.
            return dataclasses.replace(resolved, learning_rate=(resolved.learning_rate or 0) / 8)
        if (chosen.get("solver"), chosen.get("l2_scaling")) != (resolved.solver, resolved.l2_scaling):
            return resolved
        fixed = {*given.given, *options_of(self._start.metadata)}
        fixed |= {"learning_rate"} if given.optimizer or self._start.training.get("optimizer") else set()
        names = {"learning_rate", *(() if "l2" in fixed else ("l2", "linear_l2"))} - fixed
        then = for_rows(self._start.rows_trained)
        kept = {name: getattr(resolved, name) * chosen[name] / getattr(then, name) for name in names}
        return dataclasses.replace(resolved, **kept)

    def apply(self, engine: Engine, calibration: list[Any]) -> None:
        """`calibration` is what will turn the new model's score into the true one."""
        model, weights = engine.model, weights_of(engine.model)
        if not all(layer.survives_new_ids for layer in all_layers(model, CTRModel)):
            raise InputError(
                f"{self._start.version} hashes pairs of ids, which new ids would upset. Train afresh."
            )
        names = self._start.training.get("weights", list(weights))[: len(self._old)]
        if len(weights) != len(self._old) or names != list(weights):
            raise self._another_shape("The model has other layers")
        tables = {id(table): rows for table, rows in self._tables(model)}
        by_heights: dict[Any, np.ndarray] = {}  # Nothing else says which optimizer state is a table's.
        for (path, weight), old in zip(weights.items(), self._old, strict=True):
            if id(weight) in tables:
                by_heights[len(old), weight.shape[0]] = tables[id(weight)]
            if weight is model.calibration:
                scale, shift = old
            elif not self._carry(model, weight, old, tables.get(id(weight))):
                raise self._another_shape(
                    f'The weight "{path}" has the shape {tuple(weight.shape)}, and not {old.shape}'
                )
        # Start at the mean that was served, although the rows may now be sampled at another rate.
        if not np.allclose(scale, calibration[0]):  # Platt's shift goes with its scale.
            _, shift = self._start.training.get("calibration", (scale, shift))
        model.bias.assign_add(np.atleast_1d(np.subtract(shift, calibration[1]) / calibration[0]))
        is_own = self._start.training and self._start.metadata["settings"]["model"] not in MODELS.built_in
        if is_own and not self.trees:  # With them, the old predictions are no longer the network's alone.
            self._require_same_predictions(model)
        state = engine.optimizer_state
        for name, values in read_arrays(self._trained / STATE_FILE) if self._trained else ():
            if name in state:  # Another optimizer's state is of no use.
                like = next((w for w in model.weights if tuple(w.shape) == tuple(state[name].shape)), None)
                rows = by_heights.get((*values.shape[:1], *state[name].shape[:1]))
                self._carry(model, state[name], values, rows, like)

    def _require_same_predictions(self, model: CTRModel) -> None:
        """Only a model's author knows where its weights for an id or a field lie, so the result is tested."""
        layout, old_slots = model.layout, self._old_layout.num_slots
        if self._is_checked or (
            layout == self._old_layout and (self._old_rows == np.arange(layout.num_rows)).all()
        ):
            return
        fields = layout.slot_fields[:old_slots]
        ids = np.random.default_rng(0).integers(
            layout.sizes[fields], size=(_CHECKED_ROWS, old_slots), dtype=np.int32
        )
        old_rows = self._old_rows[ids + layout.offsets[fields]]
        ids, old_ids = (
            np.where(old_rows < 0, 0, x) for x in (ids, old_rows - self._old_layout.offsets[fields])
        )
        values, added = np.ones(ids.shape, np.float32), [(0, 0), (0, layout.num_slots - old_slots)]
        before = self._start.predictor.score({"ids": old_ids, "values": values})
        scores = model({"ids": np.pad(ids, added), "values": np.pad(values, added)})
        now = self._start.schema.objective.served(np.reshape(scores, before.shape), None).reshape(
            len(ids), -1
        )[:, 0]
        before = before.reshape(len(ids), -1)[:, 0]
        inside = (before > before.min()) & (before < before.max())  # Bounds make ties.
        ranks = [x[inside].argsort().argsort() for x in (before, now)]
        if inside.sum() > _CHECKED_ROWS / 4 and np.corrcoef(ranks)[0, 1] < _SAME_ORDER:
            raise InputError(
                f"With the new ids or columns, the weights of {self._start.version} give other predictions. "
                "Leave --warm-start out to train afresh.\nA warm start can grow a "
                "FeatureEmbedding, and a layer whose last inputs are the added fields'."
            )
        self._is_checked = True

    def _another_shape(self, cause: str) -> InputError:
        return InputError(
            f"{cause}, unlike {self._start.version}. {_KEEPS_SHAPE} Leave --warm-start out to train afresh."
        )

    def _tables(self, model: CTRModel) -> list[tuple[Any, np.ndarray]]:
        """Each table of some or all of the encoder's fields, and for each of its rows the old one, or -1."""
        layout, found = model.layout, []
        for layer in all_layers(model, FeatureEmbedding | keras.layers.Embedding):
            table, names = layer.weights[0], getattr(layer, "layout", layout).names
            if table.shape[0] == layout.num_rows and (
                names == layout.names or not set(names) <= set(layout.names)
            ):
                found.append((table, self._old_rows))
                continue
            if names == layout.names or not set(names) <= set(
                layout.names
            ):  # Only its size says whose it is.
                names = tuple(f.name for f in layout.fields if f.size == table.shape[0] and not f.shares)
                if len({self._old_ids(layout, name).tobytes() for name in names}) != 1:
                    continue
                names = names[:1]
            found.append(
                (
                    table,
                    self._rows_of(
                        layout, [n for n in names if layout.fields[layout.index(n)].shares not in names]
                    ),
                )
            )
        return found

    def _old_ids(self, layout: FeatureLayout, name: str) -> np.ndarray:
        rows = self._old_rows[layout.rows(name)]
        return np.where(
            rows < 0, -1, rows - (name in self._old_layout.names and self._old_layout.rows(name).start)
        )

    def _rows_of(self, layout: FeatureLayout, names: list[str]) -> np.ndarray:
        sizes = dict(zip(self._old_layout.names, self._old_layout.sizes.tolist(), strict=True))
        starts = np.cumsum([0, *(sizes.get(name, 0) for name in names)])
        ids = [self._old_ids(layout, name) for name in names]
        return np.concatenate(
            [np.where(own < 0, -1, own + start) for own, start in zip(ids, starts, strict=False)]
        )

    def _carry(
        self, model: CTRModel, target: Any, old: np.ndarray, rows: np.ndarray | None, like: Any = None
    ) -> bool:
        """Old numbers keep their meaning, and those of new ids and added fields keep their first values.

        False if the old ones do not fit. `like` is the weight that an optimizer's `target` belongs to.
        """
        if rows is None and tuple(target.shape) == old.shape:
            assign(target, old)
            return True
        first, fields_added = int(rows is not None), model.layout.num_fields > self._old_layout.num_fields
        growth = (
            np.subtract(target.shape[first:], old.shape[first:])
            if len(target.shape) == old.ndim
            else np.array([-1])
        )
        if (growth < 0).any() or (growth.any() and not fields_added) or (first and rows.max() >= len(old)):  # type: ignore[union-attr]
            return False
        if rows is None:
            places = model.old_rows(target if like is None else like, len(old), self._old_layout)
        else:
            old = old[rows[places := np.flatnonzero(rows >= 0)]]
        values: Any = np.array(target)
        values[(places, *map(slice, old.shape[1:]))] = old
        assign(target, values)
        return True
