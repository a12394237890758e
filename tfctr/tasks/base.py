"""What the pipeline asks of a task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tfctr import metrics
from tfctr.chunks import Chunk
from tfctr.errors import InputError
from tfctr.lazy import keras
from tfctr.names import listed, match_names
from tfctr.registry import TASKS
from tfctr.tasks.label import Label
from tfctr.values.labels import FiniteLabels

Tensor = Any
PREDICTION = "prediction"


class Task:
    """The base class for a prediction task: its training loss, activation and evaluation metrics.

    A subclass defines `row_losses` and `loss`, and optionally an `activation`. The defaults of the other
    members suit any model that predicts a label's mean. Setting the class attribute `name` registers it for
    `train(task=name)`. Scored rows are a dict of "labels" and "predictions", and optionally "weights" and
    "groups".

    Examples:
        >>> import keras, numpy as np, tfctr
        >>> class Median(tfctr.Task):
        ...     loss_name, predicts_mean = "mae", False
        ...     def row_losses(self, labels, scores):
        ...         return keras.ops.abs(scores - labels)
        ...     def loss(self, scored):
        ...         return tfctr.metrics.mae(scored["labels"], scored["predictions"], scored.get("weights"))
        >>> Median().measures({"labels": np.array([1.0, 4.0]), "predictions": np.array([2.0, 2.0])})
        {'mae': 1.5}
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

    has_named_classes = False  # The schema lists them, and the model has an output for each.
    columns: tuple[str, ...] = ()  # the labels or classes, where predictions are [rows, columns]
    fused_loss: str | None = None  # "logistic" or "squared", if that is the training loss
    largest_fused_rate = 0.05
    penalty_strength: float | None = None  # in place of the model's own

    catalogue: Any = None  # the items that negatives are drawn from, if the log has only positives
    positives_only = False
    copies = scored_copies = 1  # rows made from each log row, in training and in evaluation

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS.add(cls.name, cls)

    @classmethod
    def for_classes(cls, classes: Sequence[str]) -> Task:
        return cls()

    @property
    def num_outputs(self) -> int:
        return len(self.columns) or 1

    @property
    def labels(self) -> list[Label]:
        """The task's labels. Each is calibrated, evaluated and gated separately."""
        return [Label(self)]

    def label_named(self, name: str | None) -> Label:
        """One of several labels, or else all of them as one."""
        return next((label for label in self.labels if label.name == name), Label(self))

    def output_named(self, name: str | None) -> int:
        """The index of a label's or a class's output, by default the first."""
        if name is not None:
            name = match_names([name], self.columns).get(name, name)
        if name is not None and name not in self.columns:
            known = (
                f"the model's are {listed(self.columns)}" if self.columns else "the model has only one output"
            )
            raise InputError(f'There is no label or class "{name}" to choose: {known}.')
        return 0 if name is None else self.columns.index(name)

    def label_key(self, labels: np.ndarray) -> np.ndarray:
        """One number a row, which is the same for rows with the same labels."""
        return labels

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

    def served(self, scores: np.ndarray, bounds: Any) -> np.ndarray:
        """Calibrated scores as the trained model's predictions."""
        return self.link(scores).clip(*bounds) if bounds else self.link(scores)

    def finish(self, model: Any, bounds: Any) -> None:
        """Set the activation and bounds of a model that was trained on raw scores."""
        model.activation, model.bounds = keras.activations.get(self.activation), bounds

    @property
    def output_names(self) -> list[str]:
        """The name of each of the model's outputs in a response."""
        return [PREDICTION]

    def named(self, predictions: Tensor, ops: Any = np) -> dict[str, Tensor]:
        """The predictions by output name. `ops` is NumPy or `keras.ops`."""
        return {
            name: predictions[:, i] if self.columns else predictions
            for i, name in enumerate(self.output_names)
        }

    def first_bias(self, sample: Chunk) -> np.ndarray:
        """The initial bias: the scores that predict these rows' mean label."""
        if not (self.activation and len(sample["labels"])):
            return np.zeros(1)
        mean = np.average(sample["labels"], weights=sample.get("weights"))
        return np.array([self.shift_for_mean(np.zeros(1), None, float(mean))])

    def as_means(self, labels: np.ndarray) -> np.ndarray:
        """Labels as perfect predictions would give them."""
        return labels

    def as_one_number(self, scored: Chunk) -> Chunk:
        """With one label and one prediction a row, for charts."""
        return scored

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
        """The variance of the weighted sum of the labels, estimated from the residuals."""
        return float(np.sum((weights * (labels - predictions)) ** 2))

    def loss(self, scored: Chunk) -> float:
        """What the gate compares: a mean over the rows, and 0 for perfect predictions."""
        raise NotImplementedError

    def measures(self, scored: Chunk) -> dict[str, float]:
        """The metrics that a run reports, by name."""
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
        """The effective sample size of these rows."""
        return len(scored["labels"])

    def as_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Predictions on the scale on which they are correlated with labels."""
        return predictions.astype(np.float64)

    def as_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """A model's outputs as predictions. It may have been exported by hand, without its activation."""
        return outputs

    def at_true_rate(self, scored: Chunk) -> Chunk:
        """The scored rows, adjusted for a comparison of two models. By default they are unchanged."""
        return scored

    def for_steps(self) -> Task:
        """The task with only the state that its training loss needs."""
        return self

    def for_training(self, chunk: Chunk, random: np.random.Generator) -> Chunk:
        return chunk

    def for_scoring(self, chunks: Iterable[Chunk]) -> Iterable[Chunk]:
        return chunks
