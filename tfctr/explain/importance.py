"""Permutation importance: how much worse a model does once a column is shuffled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr import metrics
from tfctr.explain.slicing import Encoded, slices
from tfctr.layout import PADDING
from tfctr.losses import PairwiseLogistic
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.schema import SparseRow

LOSS_NAMES = {"binary": "log loss", "regression": "RMSE", "ranking": "pairwise loss"}
_LARGEST_GROUP = 64  # Larger groups are cut into random pieces, since pairs grow with the square.


def permutation_importance(
    model: Any,
    encoder: FeatureEncoder,
    batch: Encoded,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """The rise in the task's loss (`LOSS_NAMES`) when each column is shuffled, largest first.

    Each field of a libffm row counts as a column.

    Args:
        model: A Keras model on the batch, or a function from a batch to predictions, as `Predictor.score` is.
        groups: For ranking, each row's group.
    """
    task, rows = encoder.schema.task, len(batch["ids"])
    random = np.random.default_rng(seed)
    predict = _traced(model, batch) if isinstance(model, keras.Model) else model
    by_row = random.permutation(rows)
    if task == "ranking":
        _, firsts, numbers = np.unique(
            np.zeros(rows) if groups is None else groups, return_index=True, return_inverse=True
        )
        loss = _pairwise_loss(labels, weights, numbers, random)
        first_of_group, by_group = firsts[numbers], random.permutation(firsts)[numbers]
    else:
        measure = metrics.log_loss if task == "binary" else metrics.rmse

        def loss(predictions: np.ndarray) -> float:
            return measure(labels, predictions, weights)

    base, rises = loss(predict(batch)), {}
    for name, shuffle in _shuffles(encoder, batch):
        # A column of the query must stay the same within a group, where its own weight cancels.
        of_query = task == "ranking" and _same(shuffle(first_of_group), batch)
        rises[name] = loss(predict(shuffle(by_group if of_query else by_row))) - base
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def _traced(model: keras.Model, like: Encoded) -> Callable[[Encoded], np.ndarray]:
    specs = {key: tf.TensorSpec([None, array.shape[1]], array.dtype) for key, array in like.items()}
    call = tf.function(lambda batch: model(batch, training=False), input_signature=[specs], autograph=False)
    return lambda batch: np.concatenate([np.ravel(call(part)) for part in slices(model, batch)])


def _pairwise_loss(
    labels: np.ndarray, weights: np.ndarray | None, groups: np.ndarray, random: np.random.Generator
) -> Callable[[np.ndarray], float]:
    order = np.lexsort((random.random(len(groups)), groups))
    places = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    targets = np.column_stack([np.ravel(labels)[order], np.cumsum(places % _LARGEST_GROUP == 0)])
    loss, ordered_weights = PairwiseLogistic(), None if weights is None else np.ravel(weights)[order]
    return lambda scores: float(loss(targets, scores[order, None], ordered_weights))


def _same(one: Encoded, other: Encoded) -> bool:
    return all(np.array_equal(one[key], other[key]) for key in one)


def _shuffles(
    encoder: FeatureEncoder, batch: Encoded
) -> Iterator[tuple[str, Callable[[np.ndarray], Encoded]]]:
    """Each column's name, and a function that gives row r that column's value from row `donors[r]`."""
    for index, feature in enumerate(encoder.schema.features):
        slots = np.flatnonzero(encoder.slot_columns == index)
        if isinstance(feature, SparseRow) and "fields" in batch:
            for field in encoder.fields_of[feature.name]:
                yield field.name, _shuffle(batch, slots, encoder.layout.index(field.name))
        else:
            yield feature.name, _shuffle(batch, slots)


def _shuffle(batch: Encoded, slots: np.ndarray, field: int | None = None) -> Callable[[np.ndarray], Encoded]:
    own = {key: array[:, slots] for key, array in batch.items()}

    def shuffle(donors: np.ndarray) -> Encoded:
        given = {key: array[donors] for key, array in own.items()}
        shuffled = {key: array.copy() for key, array in batch.items()}
        for key, array in (given if field is None else _replace_field(own, given, field)).items():
            shuffled[key][:, slots] = array
        return shuffled

    return shuffle


def _replace_field(own: Encoded, given: Encoded, field: int) -> Encoded:
    """A libffm field has no slots of its own, so the row is packed anew from what stays and what comes."""
    joined = {key: np.hstack([own[key], given[key]]) for key in own}
    joined["ids"][np.hstack([own["fields"] == field, given["fields"] != field])] = PADDING
    order = np.argsort(joined["ids"] == PADDING, axis=1, kind="stable")[:, : own["ids"].shape[1]]
    return {key: np.take_along_axis(array, order, axis=1) for key, array in joined.items()}
