"""What is done to a model after its last step: fallback rows and calibration."""

from __future__ import annotations

import numpy as np

from tfctr import backend
from tfctr.chunks import Chunk
from tfctr.models import CTRModel
from tfctr.pipeline.training.engines import id_tables
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.schema import SparseRow, Tokens

_LAST_STEPS_NOISE = 0.05  # the usual deviation of the mean logit


def fill_untrained_rows(model: CTRModel, encoder: FeatureEncoder, sample: Chunk) -> None:
    """Give "missing" and "unseen", where training never met them, their field's mean vector."""
    layout = encoder.layout
    tables = id_tables(model)
    for feature in encoder.schema.features:
        # In libffm rows an unseen id is one of many, and adds nothing.
        for field in () if isinstance(feature, SparseRow) else encoder.fields_of[feature.name]:
            first, slots = layout.rows(field.name).start, layout.slot_fields == layout.index(field.name)
            reserved = np.arange(first, first + field.reserved)
            untrained = reserved[np.asarray(backend.read_rows(tables[0], reserved))[:, 0] == 0]
            if field.shares or not len(untrained):
                continue
            ids = sample["ids"][:, slots]
            values = sample["values"][:, slots][ids >= 0] if "values" in sample else np.ones(ids.size)
            distinct, positions = np.unique(ids[ids >= 0], return_inverse=True)
            count = np.abs(values).sum() if isinstance(feature, Tokens) else len(ids)
            shares = (np.bincount(positions, values) / (count or 1)).astype(np.float32)
            for table in tables:
                mean = shares @ np.asarray(backend.read_rows(table, first + distinct))
                backend.write_rows(table, untrained, np.tile(mean, (len(untrained), 1)))


def platt_scaling(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The scale and shift of the logit that minimise log loss, by Newton's method.

    A weak pull towards (1, 0) keeps them finite where the rows can be told apart perfectly.
    """
    inputs, identity = np.column_stack([scores, np.ones(len(scores))]), np.array([1.0, 0.0])

    def objective(fitted: np.ndarray) -> float:
        logits = inputs @ fitted
        return (
            np.sum(weights * (np.logaddexp(0, logits) - labels * logits))
            + np.sum((fitted - identity) ** 2) / 2
        )

    fitted = identity
    for _ in range(30):
        chances = sigmoid(inputs @ fitted)
        gradient = inputs.T @ (weights * (chances - labels)) + fitted - identity
        step = np.linalg.solve(inputs.T * (weights * chances * (1 - chances)) @ inputs + np.eye(2), gradient)
        fitted = min((fitted - step * size for size in (1, 0.3, 0.03)), key=objective)
    return fitted


def shift_for_rate(scores: np.ndarray, weights: np.ndarray, rate: float) -> float:
    """The shift of the logit that makes the mean prediction `rate`.

    log(share of negatives kept) would do for a perfect model. A regularised one would then predict too few.
    """
    low, high = -40.0, 40.0
    for _ in range(40):
        middle = (low + high) / 2
        too_many = np.average(sigmoid(scores + middle), weights=weights) > rate
        low, high = (low, middle) if too_many else (middle, high)
    return middle


def steadying_shift(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    """The shift of the logit that undoes what the noise of the last steps did to the mean prediction.

    It is one Newton step with a prior on that noise, so a few clicks, which say little, move it little.
    """
    chances = sigmoid(scores)
    weights = weights * np.mean(weights) / (np.mean(np.square(weights)) or 1)  # Uneven ones say less.
    surprise, information = np.sum(weights * (labels - chances)), np.sum(weights * chances * (1 - chances))
    return float(surprise / (information + _LAST_STEPS_NOISE**-2))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def logit(chances: np.ndarray) -> np.ndarray:
    chances = chances.astype(np.float64)
    return np.log(np.maximum(chances, 1e-30) / np.maximum(1 - chances, 1e-7))
