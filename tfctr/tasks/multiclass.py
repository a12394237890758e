"""One of several classes a row, whose chances are predicted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfctr.chunks import Chunk
from tfctr.lazy import keras, tf
from tfctr.metrics.exact import SMALLEST_PROBABILITY, ratio
from tfctr.tasks.base import PREDICTION, Task, Tensor
from tfctr.values.labels import ClassLabels

_SCALING_STEPS = 20


class Multiclass(Task):
    """A label is its class's place in `columns`, and predictions are `[rows, classes]`."""

    name, activation = "multiclass", "softmax"
    loss_name = training_loss_name = "log loss"
    charts, shares = ("confidence",), ("accuracy",)
    has_named_classes, predicts_mean = True, False

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self.columns = tuple(classes)

    @classmethod
    def for_classes(cls, classes: Sequence[str]) -> Multiclass:
        return cls(classes)

    def label_reader(self) -> ClassLabels:
        return ClassLabels(self.columns)

    def row_losses(self, labels: Tensor, scores: Tensor) -> Tensor:
        classes = keras.ops.cast(labels, "int32")[:, 0]
        return keras.ops.sparse_categorical_crossentropy(classes, scores, from_logits=True)[:, None]

    def link(self, scores: np.ndarray) -> np.ndarray:
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    @property
    def output_names(self) -> list[str]:
        return [f"probability_{name}" for name in self.columns]

    def named(self, predictions: Tensor, ops: Any = np) -> dict[str, Tensor]:
        classes = np.array(self.columns, object) if ops is np else tf.constant(self.columns)
        return {PREDICTION: ops.take(classes, ops.argmax(predictions, axis=1)), **super().named(predictions)}

    def first_bias(self, sample: Chunk) -> np.ndarray:
        counts = self._counts(sample) + 1
        return np.log(counts / counts.sum())

    def shifts_for_shares(self, scored: Chunk, prior_rows: float) -> np.ndarray:
        """What to add to the "scores" for each class to be predicted as often as it occurs.

        A class with few more than `prior_rows` rows moves only a part of the way.
        """
        shifts, actual = np.zeros(self.num_outputs), self._counts(scored)
        for _ in range(_SCALING_STEPS):
            predicted = scored["weights"] @ self.link(scored["scores"] + shifts)
            shifts += np.log((actual + prior_rows) / (predicted + prior_rows * np.exp(shifts)))
        return shifts

    def _counts(self, chunk: Chunk) -> np.ndarray:
        return np.bincount(chunk["labels"].astype(int), chunk.get("weights"), self.num_outputs)

    def as_means(self, labels: np.ndarray) -> np.ndarray:
        return labels if labels.ndim == 2 else np.eye(self.num_outputs, dtype=np.float32)[labels.astype(int)]

    def as_one_number(self, scored: Chunk) -> Chunk:
        """Whether the likeliest class is right, and its chance."""
        right = scored["predictions"].argmax(axis=1) == scored["labels"]
        return {
            **scored,
            "labels": right.astype(np.float32),
            "predictions": scored["predictions"].max(axis=1),
        }

    def loss(self, scored: Chunk) -> float:
        labels, chances = scored["labels"], scored["predictions"]
        if labels.ndim == 2:  # Predictions stand in for the labels.
            return _mean(-(labels * np.log(chances.clip(SMALLEST_PROBABILITY))).sum(axis=1), scored)
        return _mean(
            -np.log(chances[np.arange(len(labels)), labels.astype(int)].clip(SMALLEST_PROBABILITY)), scored
        )

    def measures(self, scored: Chunk) -> dict[str, float]:
        return {
            "accuracy": _mean(self.as_one_number(scored)["labels"], scored),
            "log_loss": self.loss(scored),
        }


def _mean(values: np.ndarray, scored: Chunk) -> float:
    weights = scored.get("weights", np.ones(len(values))).astype(np.float64)
    return ratio(weights @ values, weights.sum())
