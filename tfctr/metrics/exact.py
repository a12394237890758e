"""Measures over all rows. Each gives NaN where it is not defined, such as the AUC of one class."""

import numpy as np
from numpy.typing import ArrayLike

from tfctr.errors import InputError

SMALLEST_PROBABILITY = 1e-7  # float32 holds little between 1 - 1e-7 and 1.
ROUNDING = 1e-4  # A probability may pass 0 or 1 by this much.
LOWEST_RATE = -1.0  # A regression on labels of 0 and 1 may predict a little below 0, but not this.


def auc(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The area under the ROC curve: the chance that a positive row scores above a negative one.

    A tie counts half. The result is NaN if there is only one class.

    Args:
        labels: Each row's label. One above 0 is positive.
        predictions: Probabilities or raw scores.
        weights: Each row's weight. By default all are 1.

    Examples:
        >>> auc([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9])
        0.875
    """
    y, p, w = columns(labels, predictions, weights)
    if np.isnan(p).any():
        return float("nan")
    _, level = np.unique(p, return_inverse=True)
    positive, negative = np.bincount(level, w * (y > 0)), np.bincount(level, w * (y <= 0))
    return ratio(np.sum(positive * (np.cumsum(negative) - negative / 2)), positive.sum() * negative.sum())


def log_loss(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The mean negative log-likelihood of 0/1 labels, with predictions kept 1e-7 from 0 and 1.

    Args:
        labels: Each row's label, 0 or 1.
        predictions: Probabilities.
        weights: Each row's weight. By default all are 1.

    Examples:
        >>> round(log_loss([0, 1], [0.5, 0.5]), 4)
        0.6931
    """
    y, p, w = columns(labels, predictions, weights)
    if not are_probabilities(p):
        raise _not_probabilities("log_loss", p)
    p = np.clip(p, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    return ratio(-np.sum(w * (y * np.log(p) + (1 - y) * np.log1p(-p))), w.sum())


def calibration(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The mean prediction divided by the mean label. It is 1 for a calibrated model.

    Args:
        labels: Each row's label.
        predictions: Probabilities, or a regression's predictions.
        weights: Each row's weight. By default all are 1.

    Examples:
        >>> calibration([0, 0, 0, 1], [0.5, 0.5, 0.5, 0.5])
        2.0
    """
    y, p, w = columns(labels, predictions, weights)
    if (p < LOWEST_RATE).any() and np.isin(y, (0, 1)).all():
        raise _not_probabilities("calibration", p)
    return ratio(np.sum(w * p), np.sum(w * y))


def rmse(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The root of the mean squared error.

    Args:
        labels: The true values.
        predictions: The predicted values.
        weights: Each row's weight. By default all are 1.

    Examples:
        >>> rmse([1, 5], [3, 3])
        2.0
    """
    y, p, w = columns(labels, predictions, weights)
    return ratio(np.sum(w * np.square(p - y)), w.sum()) ** 0.5


def mae(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The mean absolute error.

    Args:
        labels: The true values.
        predictions: The predicted values.
        weights: Each row's weight. By default all are 1.

    Examples:
        >>> mae([1, 4], [2, 2])
        1.5
    """
    y, p, w = columns(labels, predictions, weights)
    return ratio(np.sum(w * np.abs(p - y)), w.sum())


def are_probabilities(predictions: np.ndarray) -> bool:
    return not (np.abs(predictions - 0.5) > 0.5 + ROUNDING).any()


def _not_probabilities(measure: str, predictions: np.ndarray) -> InputError:
    return InputError(
        f"{measure} takes probabilities, and these predictions run from {np.nanmin(predictions):.3g} to "
        f"{np.nanmax(predictions):.3g}. If they are logits, apply a sigmoid first."
    )


def columns(labels: ArrayLike, *others: ArrayLike | None) -> list[np.ndarray]:
    """Flat float64 arrays of one length, with ones for None."""
    y = np.asarray(labels, np.float64).ravel()
    arrays = [y, *(np.ones_like(y) if x is None else np.asarray(x, np.float64).ravel() for x in others)]
    for x in arrays:
        if len(x) != len(y):
            raise InputError(f"A metric needs one value for each of the {len(y):,} labels, not {len(x):,}.")
    return arrays


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else float("nan")
