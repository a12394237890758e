"""Clicks: a label of 0 or 1, whose chance is predicted."""

import numpy as np

from tfctr import metrics
from tfctr.chunks import Chunk
from tfctr.lazy import keras
from tfctr.metrics.exact import are_probabilities
from tfctr.tasks.base import Task, Tensor
from tfctr.values.labels import BinaryLabels


class Binary(Task):
    name, activation = "binary", "sigmoid"
    loss_name = training_loss_name = "log loss"
    charts = ("roc", "precision", "rate calibration", "lift", "rates")
    shares = ("auc", "group_auc")
    has_classes = takes_positive = True
    fused_loss, largest_fused_rate = "logistic", 0.15  # Its gradient is smaller than a squared error's.

    def label_reader(self) -> BinaryLabels:
        return BinaryLabels()

    def row_losses(self, labels: Tensor, scores: Tensor) -> Tensor:
        return keras.ops.binary_crossentropy(labels, scores, from_logits=True)

    def link(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-np.maximum(scores, -80)))

    def residual_variance(self, labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        """Rows with no click would otherwise seem to be certain of their rate."""
        expected = weights @ (predictions * (1 - predictions)) * weights.min()
        return max(super().residual_variance(labels, predictions, weights), float(expected))

    def loss(self, scored: Chunk) -> float:
        return metrics.log_loss(scored["labels"], scored["predictions"], scored.get("weights"))

    def measures(self, scored: Chunk) -> dict[str, float]:
        pairs = scored["labels"], scored["predictions"]
        found = {"auc": metrics.auc(*pairs, scored.get("weights")), "log_loss": np.nan, "calibration": np.nan}
        if are_probabilities(scored["predictions"]):  # A model exported by hand may give logits.
            found |= super().measures(scored)
        return found | (
            {"group_auc": metrics.group_auc(*pairs, scored["groups"])} if "groups" in scored else {}
        )

    def informative_rows(self, scored: Chunk) -> int:
        rows, clicks = len(scored["labels"]), int(np.count_nonzero(scored["labels"]))
        return min(rows, 4 * clicks, 4 * (rows - clicks))

    def as_scores(self, predictions: np.ndarray) -> np.ndarray:
        chances = predictions.astype(np.float64)
        return np.log(np.maximum(chances, 1e-30) / np.maximum(1 - chances, 1e-7))

    def as_predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.link(outputs) if ((outputs < 0) | (outputs > 1)).any() else outputs

    def at_true_rate(self, scored: Chunk) -> Chunk:
        """With the mean prediction at these rows' own rate, which moves daily and is judged apart."""
        weights = scored.get("weights")
        if not 0 < (rate := np.average(scored["labels"], weights=weights)) < 1:
            return scored
        scores = self.as_scores(scored["predictions"])
        return {**scored, "predictions": self.link(scores + self.shift_for_mean(scores, weights, rate))}
