"""`feature_importances_`: how far a fitted model's predictions move without each column."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfctr import data
from tfctr.chunks import concatenate, thinned
from tfctr.data.formats.memory import to_arrow
from tfctr.explain import permutation_importance
from tfctr.features.base import FIRST_VALUE
from tfctr.layout import PADDING
from tfctr.saved_model.predictor import Predictor
from tfctr.sklearn.tables import SPARSE

_ROWS = 500


def importances(predictor: Predictor, columns: dict[str, Any], names: list[str], sparse: bool) -> np.ndarray:
    """They sum to 1. The model's own predictions stand in for the labels, which it has trained on."""
    encoder, served = predictor.encoder, [feature.name for feature in predictor.schema.served_features]
    places = thinned(len(columns[served[0]]), _ROWS)
    sample = {name: to_arrow(columns[name]).take(places) for name in served}
    rows = data.read(sample, predictor.schema, labels=False, serving=True)
    batch = concatenate(encoder.encode(part, count_cuts=False) for part in rows)
    predictions = predictor.score(batch)
    if sparse:
        found = _by_removal(predictor, batch, predictions, len(names))
    else:
        labels = predictions.argmax(axis=1) if predictions.ndim > 1 else predictions
        rises = permutation_importance(predictor.score, encoder, batch, labels)
        found = np.array([max(rises.get(name, 0.0), 0.0) for name in names])
    return found / (found.sum() or 1)


def _by_removal(
    predictor: Predictor, batch: dict[str, np.ndarray], predictions: np.ndarray, count: int
) -> np.ndarray:
    """A sparse matrix has too many columns to shuffle each, so each row's entries are removed in turn."""
    columns = predictor.encoder.vocabulary(SPARSE.name).cast("int64").to_numpy()
    found = np.zeros(count)
    for slot, ids in enumerate(batch["ids"].T):
        if (known := ids >= FIRST_VALUE).any():
            without = {key: array[known] for key, array in batch.items()}
            without["ids"][:, slot] = PADDING
            moves = (
                np.square(predictor.score(without) - predictions[known]).reshape(known.sum(), -1).sum(axis=1)
            )
            np.add.at(found, columns[ids[known] - FIRST_VALUE], moves)
    return found
