"""A model of any kind from settings, with its penalties, once it is known to fit in memory."""

import contextlib
import dataclasses
import hashlib
import random
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfctr.backend.internals import all_layers
from tfctr.errors import InputError
from tfctr.layers import FeatureEmbedding
from tfctr.layout import FeatureLayout
from tfctr.machine import free_memory
from tfctr.model_names import options_of_model
from tfctr.models import CTRModel, CustomModel
from tfctr.models.base import DEFAULT_L2, reads_slots
from tfctr.models.calling import ACTIVATIONS, SQUASHING, ends_in, gives_probabilities, outputs_of, probe
from tfctr.models.kind import kind_of
from tfctr.optimizers import SparseAdam
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.registry import MODELS
from tfctr.settings import NETWORK_OPTIONS, Settings
from tfctr.terminal import logger


class Outline(NamedTuple):
    """What a model is like, without holding one."""

    row_width: int  # the numbers that it keeps for each id
    dense: int  # and those outside its tables
    penalties: dict[str, float]  # by "l2" and "linear_l2", the largest that it gives its own tables, or 0
    digest: str  # of all that a model which is not built in computes


class Builder:
    """Makes models that give raw scores. The task's activation is added after training."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._encoder, self.layout, self._outlines = encoder, encoder.layout, dict[tuple[Any, ...], Outline]()
        self._used: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def build(self, settings: Settings) -> CTRModel:
        model = self._new(settings, self.layout)
        for name, tables in _tables_by_penalty(model).items() if settings.solver != "gibbs" else ():
            own = max(map(_own_penalty, tables), default=0)
            for table in tables:  # The model's own penalties keep their ratios.
                table.l2 = getattr(settings, name) * (_own_penalty(table) / own if _own_penalty(table) else 1)
        return model

    def outline(self, settings: Settings) -> Outline:
        key = (settings.model, *_arguments(settings).items())
        if key not in self._outlines:
            layout, built_in = self.layout, settings.model in MODELS.built_in
            if kind_of(settings.model).network:  # A function may need the real sizes, but a class does not.
                layout = FeatureLayout(dataclasses.replace(field, size=3) for field in layout.fields)
            model = self._new(settings, layout)
            tables = all_layers(model, FeatureEmbedding)
            self._outlines[key] = Outline(
                sum(table.dim for table in tables if table.layout.num_rows == layout.num_rows),
                sum(int(np.prod(w.shape)) for w in model.weights)
                - sum(table.count_params() for table in tables),
                {name: max(map(_own_penalty, own)) for name, own in _tables_by_penalty(model).items() if own},
                "" if built_in else self._digest(model, getattr(settings.model, "source", "")),
            )
        return self._outlines[key]

    def memory_needed(self, settings: Settings, small: bool = False) -> int:
        """Bytes at the peak: the tables, the optimizer's state, the best weights and a copy to save.

        The graph's steps are averaged, which takes one more. So are all on a `small` log, whose search also
        holds two earlier trials.
        """
        width = self.outline(settings).row_width
        trial = 3 * width + 2 if settings.solver == "graph" else width + 4
        copies = 3 if small or settings.solver == "graph" else 2
        return 4 * self.layout.num_rows * ((3 if small else 1) * trial + copies * width)

    def check_memory(self, settings: Settings, small: bool = False, announce: bool = True) -> None:
        needed, free, layout = self.memory_needed(settings, small), free_memory(), self.layout
        summary = f"{settings.model} on {layout.num_rows:,} ids in {layout.num_fields} fields"
        summary += f" needs about {_size(needed)}"
        if needed > free:
            by_field = self.outline(settings).row_width > layout.num_fields * (
                settings.embedding_dim or np.inf
            )
            raise InputError(
                f"{summary} of memory, and {_size(free)} are free.\nTo need less, raise --min-count, set "
                "--max-vocabulary or --hash-buckets, or lower --embedding-dim"
                + ("; or use --model fm, which keeps one vector an id." if by_field else ".")
            )
        if announce:
            logger.info(f"Memory: {summary}.")

    def _new(self, settings: Settings, layout: FeatureLayout) -> CTRModel:
        with _seeded(settings.seed):
            task, kind = self._encoder.schema.objective, kind_of(settings.model)
            takes_outputs = task.columns and (
                kind.network or "num_outputs" in options_of_model(settings.model)
            )
            outputs = {"num_outputs": task.num_outputs} if takes_outputs else {}
            model = kind.build(layout, **_arguments(settings), **outputs)
            if not isinstance(model, keras.Model):
                raise InputError(f"{settings.model} must return a keras.Model, and returns {model!r}.")
            if not (reads_slots(model) and model.has_linear and model.num_outputs == task.num_outputs):
                model = CustomModel(layout, model, self._ends_in_sigmoid(model), task.columns)
        weights = {id(weight): weight for weight in model.trainable_weights}
        if any(key in self._used for key in weights):
            raise InputError(
                f"{settings.model} uses weights that it made before. It is called for each trial, "
                "so it must make its trainable layers anew each time."
            )
        self._used.update(weights)
        model.activation, model.bounds = keras.activations.get(None), None
        return model

    def _ends_in_sigmoid(self, network: keras.Model) -> list[bool]:
        """For each tensor that it gives."""
        task, outputs = (
            self._encoder.schema.objective,
            probe(network, self._encoder),
        )  # A subclass is built now.
        graph = self._graph(lambda batch: outputs_of(network, batch, task.columns))
        parts = np.array_split(outputs.reshape(len(outputs), -1), len(graph.structured_outputs), axis=1)
        found = [gives_probabilities(graph, part, SQUASHING, index) for index, part in enumerate(parts)]
        for index, (is_chance, label) in enumerate(zip(found, task.labels, strict=False)):
            own = label.task
            if not (is_chance or own.has_classes or own.by_group) and ends_in(graph, ACTIVATIONS, index):
                raise InputError(
                    label.says(
                        f"The model ends in an activation, and --task {own.name} needs a raw score. Remove "
                        "it: tfctr turns the score into the label's units and range."
                    )
                )
        return found

    def _digest(self, model: CTRModel, source: str) -> str:
        """The source alone would miss a change to a helper, or to a variable that the function reads."""
        graph = self._graph(lambda batch: (model(batch, training=True), model.losses))
        digest = hashlib.sha256(source.encode())
        for op in graph.get_operations():
            attributes = sorted(op.node_def.attr.items())
            digest.update(
                op.type.encode()
                + b"".join(value.SerializeToString(deterministic=True) for _, value in attributes)
            )
        firsts = [
            (
                w.shape,
                w.trainable,
                getattr(w, "l2", 0),
                _config_of(w.constraint),
                f"{float(tf.norm(tf.cast(w, tf.float32), 1)):.4g}",
            )
            for w in model.weights
        ]
        digest.update(repr(firsts).encode())
        return digest.hexdigest()

    def _graph(self, function: Any) -> tf.Graph:
        return tf.function(function, autograph=False).get_concrete_function(self._encoder.batch_spec).graph


def new_optimizer(settings: Settings) -> Any:
    if settings.optimizer is None:
        return SparseAdam(settings.learning_rate)
    config = settings.optimizer.get_config()
    if isinstance(config.get("learning_rate"), float):  # and no schedule
        config["learning_rate"] = settings.learning_rate
    return type(settings.optimizer).from_config(config)


def _arguments(settings: Settings) -> dict[str, Any]:
    taken = {*options_of_model(settings.model), *["seed"] * bool(kind_of(settings.model).network)}
    values = {name: getattr(settings, name) for name in (*NETWORK_OPTIONS, "seed") if name in taken}
    return {name: value for name, value in values.items() if value is not None}


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras draws the seeds of initializers and of dropout from Python's generator, which is the caller's."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _tables_by_penalty(model: CTRModel) -> dict[str, list[FeatureEmbedding]]:
    """A table of one number an output holds first-order weights, unless a model has another use for it."""
    others = [t for own in all_layers(model, CTRModel) for t in own.layers if t is not own.linear_embedding]
    found: dict[str, list[FeatureEmbedding]] = {"l2": [], "linear_l2": []}
    for table in all_layers(model, FeatureEmbedding):
        found["linear_l2" if table.dim == model.num_outputs and table not in others else "l2"].append(table)
    return found


def _config_of(constraint: Any) -> Any:
    return constraint and (type(constraint).__name__, getattr(constraint, "get_config", dict)())


def _own_penalty(table: FeatureEmbedding) -> float:
    return 0.0 if table.l2 is DEFAULT_L2 else table.l2


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):,.0f} MB"
