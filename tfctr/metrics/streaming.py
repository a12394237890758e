"""Keras metrics, which add up batch by batch."""

import math
from typing import Any

import keras
from keras import ops

from tfctr.backend.internals import known_value, logits_of
from tfctr.errors import InputError
from tfctr.metrics.exact import LOWEST_RATE, ROUNDING, SMALLEST_PROBABILITY

Tensor = Any
_BINS = 2**15
_WIDEST_LOGIT = 17.0  # Beyond it, a float32 sigmoid is 1.


class _Totals(keras.metrics.Metric):
    """A metric that is a function of totals over the rows.

    A compiled step cannot raise an error. So logits in place of probabilities turn the totals into -inf,
    and the result raises it when it is next read outside a step: in `fit`, at the end of the epoch.
    """

    shape: tuple[int, ...] = (2,)
    default_name: str
    direction: str | None = None

    def __init__(self, name: str | None = None, dtype: Any = None, from_logits: bool = False) -> None:
        super().__init__(name=name or self.default_name, dtype=dtype or "float32")
        self.from_logits = from_logits
        self._direction = self.direction  # Callbacks read it for mode="auto".
        self.totals = self.add_variable(self.shape, "zeros", name="totals")

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        """A batch's totals, from three `[batch]` tensors."""
        raise NotImplementedError

    def value(self) -> Tensor:
        return ops.divide_no_nan(self.totals[0], self.totals[1])

    def are_logits(self, labels: Tensor, predictions: Tensor) -> Tensor:
        return ops.any(ops.abs(predictions - 0.5) > 0.5 + ROUNDING)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        if self.from_logits and logits_of(y_pred) is not None:
            raise InputError(f"The model ends in a sigmoid, so drop from_logits from {type(self).__name__}.")
        labels, predictions, weights = (
            ops.reshape(ops.cast(ops.convert_to_tensor(x), self.dtype), (-1,))
            for x in (y_true, y_pred, 1.0 if sample_weight is None else sample_weight)
        )
        totals = self.count(labels, predictions, weights * ops.ones_like(labels))
        if not self.from_logits:
            totals += ops.cast(ops.where(self.are_logits(labels, predictions), -math.inf, 0.0), self.dtype)
        self.totals.assign_add(totals)

    def result(self) -> Tensor:
        totals = known_value(ops.convert_to_tensor(self.totals))
        if totals is not None and (totals == -math.inf).all():
            kind = type(self).__name__
            raise InputError(
                f"{kind} takes probabilities, and got predictions outside 0 to 1. For a model that gives "
                f"logits, use {kind}(from_logits=True)."
            )
        return self.value()

    def probabilities(self, predictions: Tensor) -> Tensor:
        return ops.sigmoid(predictions) if self.from_logits else predictions

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits}


@keras.saving.register_keras_serializable("tfctr")
class AUC(_Totals):
    """A Keras metric for the area under the ROC curve.

    Its 32,768 bins are evenly spaced in the logit, so it stays accurate when clicks are rare.

    Args:
        name: The name in Keras logs. By default "auc".
        dtype: The type of the running totals. By default float32.
        from_logits: Whether the predictions are logits, as from a model with `activation=None`.

    Examples:
        >>> float(AUC()([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]))
        0.875
    """

    shape, default_name, direction = (2, _BINS), "auc", "up"

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        logits = predictions
        if not self.from_logits:
            p = ops.clip(predictions, 0.0, 1.0)
            logits = ops.log(p) - ops.log1p(-p)
        position = (ops.clip(logits / _WIDEST_LOGIT, -1.0, 1.0) + 1) * (_BINS / 2)
        bins = ops.clip(ops.cast(position, "int32"), 0, _BINS - 1) + _BINS * ops.cast(labels > 0, "int32")
        return ops.reshape(ops.segment_sum(weights, bins, 2 * _BINS), self.shape)

    def value(self) -> Tensor:
        negative, positive = ops.unstack(self.totals.value)
        below = ops.cumsum(negative)
        return ops.divide_no_nan(ops.sum(positive * (below - negative / 2)), ops.sum(positive) * below[-1])


@keras.saving.register_keras_serializable("tfctr")
class LogLoss(_Totals):
    """A Keras metric for the mean negative log-likelihood.

    Unlike the loss that Keras reports, it is divided by the sum of the sample weights.

    Args:
        name: The name in Keras logs. By default "log_loss".
        dtype: The type of the running totals. By default float32.
        from_logits: Whether the predictions are logits, as from a model with `activation=None`.

    Examples:
        >>> round(float(LogLoss()([0, 1], [0.5, 0.5])), 4)
        0.6931
    """

    default_name, direction = "log_loss", "down"

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        p = self.probabilities(predictions)
        click, no_click = (ops.log(ops.maximum(x, SMALLEST_PROBABILITY)) for x in (p, 1 - p))
        return ops.stack([-ops.sum(weights * (labels * click + (1 - labels) * no_click)), ops.sum(weights)])


@keras.saving.register_keras_serializable("tfctr")
class Calibration(_Totals):
    """A Keras metric for the mean prediction divided by the mean label. It is 1 for a calibrated model.

    Args:
        name: The name in Keras logs. By default "calibration".
        dtype: The type of the running totals. By default float32.
        from_logits: Whether the predictions are logits, as from a model with `activation=None`.

    Examples:
        >>> float(Calibration()([0, 0, 0, 1], [0.5, 0.5, 0.5, 0.5]))
        2.0
    """

    default_name = "calibration"

    def are_logits(self, labels: Tensor, predictions: Tensor) -> Tensor:
        """It also serves regression, whose predictions have no bounds."""
        return ops.logical_and(ops.any(predictions < LOWEST_RATE), ops.all(labels * (1 - labels) == 0))

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        return ops.stack([ops.sum(weights * self.probabilities(predictions)), ops.sum(weights * labels)])
