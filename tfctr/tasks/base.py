"""What the pipeline asks of a task."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tfctr import metrics
from tfctr.chunks import Chunk
from tfctr.lazy import keras
from tfctr.registry import TASKS
from tfctr.values.labels import FiniteLabels

Tensor = Any


class Task:
    """What a label means. A subclass with a `name` can be trained with `task=name`.

    It defines `row_losses` and `loss`, and perhaps an `activation`. The rest suits any model of a
    label's mean. Scored rows are a dict of "labels" and "predictions", and perhaps "weights" and "groups".
    """

    name: ClassVar[str]
    activation: ClassVar[str | None] = None  # Keras's name for what turns a raw score into a prediction
    loss_name = "loss"
    training_loss_name = "training loss"
    charts: tuple[str, ...] = ("calibration", "errors")  # of those in tfctr.report.curves
    shares: tuple[str, ...] = ()  # the measures between 0 and 1, where more is better. Otherwise less is.

    has_classes = False  # Labels are 0 or 1, and predictions are the chance of 1.
    takes_positive = False  # --positive can name the label's value for 1.
    by_group = False  # Only the order within a group counts.
    predicts_mean = True  # If not, as for a quantile, predictions are not calibrated to the labels' mean.
    standardises_labels = False  # The model trains on standardised labels, and predicts within their range.

    fused_loss: str | None = None  # "logistic" or "squared", if that is the training loss
    largest_fused_rate = 0.05
    penalty_strength: float | None = None  # in place of the model's own

    catalogue: Any = None  # the items that negatives are drawn from, if the log has only positives
    positives_only = False
    copies = scored_copies = 1  # how many rows each of the log's becomes, in training and in scoring

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS.add(cls.name, cls)

    def label_reader(self) -> Callable[[pa.Array], pa.Array]:
        """A function from one file's raw labels to float32."""
        return FiniteLabels()

    def row_losses(self, labels: Tensor, scores: Tensor) -> Tensor:
        """What training minimises, in Keras ops on raw scores. All three are `[batch, 1]`."""
        raise NotImplementedError

    def summed_loss(self, targets: Tensor, scores: Tensor, weights: Tensor | None) -> Tensor:
        losses = self.row_losses(targets, scores)
        return keras.ops.sum(losses if weights is None else losses * weights[:, None])

    def targets(self, chunk: Chunk) -> Tensor:
        """The `y` of Keras's `fit`."""
        return chunk["labels"][:, None]

    def shown_training_loss(self, loss: float, label_scale: float) -> float:
        return loss

    def link(self, scores: np.ndarray) -> np.ndarray:
        """Raw scores as predictions."""
        return np.asarray(keras.activations.get(self.activation)(scores)) if self.activation else scores

    def slope(self, scores: np.ndarray) -> np.ndarray:
        return (self.link(scores + 1e-4) - self.link(scores - 1e-4)) / 2e-4

    def shift_for_mean(self, scores: np.ndarray, weights: np.ndarray | None, mean: float) -> float:
        """What to add to the scores for their mean prediction to be `mean`, or as near as it can come."""
        if self.activation is None:
            return float(mean - np.average(scores, weights=weights))
        from scipy.optimize import brentq  # It takes a quarter of a second to import.

        def excess(shift: float) -> float:
            return float(np.average(self.link(scores + shift), weights=weights) - mean)

        widest = 20.0 + abs(mean) * (excess(20.0) < 0)  # A link such as softplus grows no faster than a line.
        if excess(-widest) * excess(widest) >= 0:
            return min((-widest, widest), key=lambda shift: abs(excess(shift)))
        return brentq(excess, -widest, widest, xtol=1e-6)

    def residual_variance(self, labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        """Of the weighted sum of the labels."""
        return float(np.sum((weights * (labels - predictions)) ** 2))

    def loss(self, scored: Chunk) -> float:
        """What the gate compares: a mean over the rows, and 0 for perfect predictions."""
        raise NotImplementedError

    def measures(self, scored: Chunk) -> dict[str, float]:
        """What a run reports."""
        arrays = scored["labels"], scored["predictions"], scored.get("weights")
        calibration = {"calibration": metrics.calibration(*arrays)} if self.predicts_mean else {}
        return {self.loss_name.replace(" ", "_"): self.loss(scored), **calibration}

    @property
    def importance_name(self) -> str:
        return self.loss_name

    def importance_loss(self, scored: Chunk) -> float:
        """The loss whose rise is a column's permutation importance."""
        return self.loss(scored)

    def informative_rows(self, scored: Chunk) -> int:
        """About how many rows' worth of evidence these are."""
        return len(scored["labels"])

    def as_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Predictions on the scale on which they are correlated with labels."""
        return predictions.astype(np.float64)

    def as_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """From a model that may have been exported by hand, without its activation."""
        return outputs

    def at_true_rate(self, scored: Chunk) -> Chunk:
        """The rows as two models are compared on them."""
        return scored

    def for_training(self, chunk: Chunk, random: np.random.Generator) -> Chunk:
        return chunk

    def for_scoring(self, chunks: Iterable[Chunk]) -> Iterable[Chunk]:
        return chunks
