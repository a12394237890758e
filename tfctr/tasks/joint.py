"""Several labels in one model, each with a task of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfctr.chunks import Chunk
from tfctr.lazy import keras
from tfctr.tasks.base import PREDICTION, Task, Tensor
from tfctr.tasks.label import Label


class Joint(Task):
    """Labels are `[rows, labels]`, with NaN where one is empty.

    A label that is `nested` in another has an output for its mean given that one, and is served as the
    product (Ma et al. 2018, ESMM). The likelihood of both over all rows is then the parent's loss on all
    rows, plus the child's on those where the parent is 1.
    """

    loss_name = importance_name = "summed loss"
    training_loss_name = "summed training loss"
    standardises_labels = True  # those whose own task does

    def __init__(self, tasks: Mapping[str, Task], nested: Mapping[str, str]) -> None:
        self.columns = tuple(tasks)
        self.name = ",".join(task.name for task in tasks.values())  # type: ignore[misc]
        parents = [self.columns.index(nested[name]) if name in nested else None for name in tasks]
        self._labels = [Label(task, name, i, parents[i]) for i, (name, task) in enumerate(tasks.items())]

    @property
    def labels(self) -> list[Label]:
        return self._labels

    def label_key(self, labels: np.ndarray) -> np.ndarray:
        return np.nan_to_num(labels, nan=-np.e) @ np.pi ** -np.arange(labels.shape[1])

    def targets(self, chunk: Chunk) -> Tensor:
        return chunk["labels"]

    def row_losses(self, labels: Tensor, scores: Tensor) -> Tensor:
        ops, losses = keras.ops, []
        known = ops.logical_not(ops.isnan(labels))
        labels, scores, counts = (
            ops.split(x, self.num_outputs, axis=1)
            for x in (ops.where(known, labels, 0), scores, ops.cast(known, "float32"))
        )
        for i, label in enumerate(self.labels):
            weight = counts[i] if label.parent is None else counts[i] * labels[label.parent]
            # Half the squared error of a standardised label is its log-likelihood, as a log loss is.
            weight *= 0.5 if label.task.standardises_labels else 1.0
            losses.append(weight * label.task.row_losses(labels[i], scores[i]))
        return sum(losses[1:], losses[0])

    def first_bias(self, sample: Chunk) -> np.ndarray:
        return np.hstack([own.task.first_bias(own.of(sample, given_parent=True)) for own in self.labels])

    def served(self, scores: np.ndarray, bounds: Any) -> np.ndarray:
        return np.asarray(self._activation(bounds)(scores.astype(np.float32)))

    def finish(self, model: Any, bounds: Any) -> None:
        model.activation = self._activation(bounds)

    def _activation(self, bounds: Any) -> Any:
        from tfctr.models.activations import ByLabel  # It imports Keras.

        return ByLabel(
            [own.task.activation for own in self.labels], [own.parent for own in self.labels], bounds
        )

    @property
    def output_names(self) -> list[str]:
        return [f"{PREDICTION}_{name}" for name in self.columns]

    def loss(self, scored: Chunk) -> float:
        return float(np.nansum([own.task.loss(own.of(scored)) for own in self.labels]))

    def measures(self, scored: Chunk) -> dict[str, float]:
        found = ((own.name, own.task.measures(own.of(scored))) for own in self.labels)
        return {f"{name}/{key}": value for name, measures in found for key, value in measures.items()}
