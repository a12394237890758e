"""Permutation importance: how much worse a model does once a column is shuffled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from tfctr.layout import PADDING
from tfctr.models.scorer import Encoded, Scorer
from tfctr.preprocessing.encoder import FeatureEncoder


def permutation_importance(
    model: Any,
    encoder: FeatureEncoder,
    batch: Encoded,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
    label: str | None = None,
) -> dict[str, float]:
    """The rise in the task's loss when each column is shuffled, largest first.

    Each field of a libffm row counts as a column.

    Args:
        model: A Keras model on the batch, or a function from a batch to predictions, as `Predictor.score` is.
        encoder: The `FeatureEncoder` that the model was trained with.
        batch: Encoded rows, as NumPy arrays from `encoder.encode`.
        labels: Each row's label.
        weights: Each row's weight. By default all are 1.
        groups: For ranking, each row's group.
        seed: Seeds the shuffling.
        label: Of several labels, the one whose loss counts. By default, all do.

    Examples:
        >>> import numpy as np, tfctr
        >>> features = [tfctr.Categorical("ad"), tfctr.Categorical("site")]
        >>> schema = tfctr.Schema(label="click", features=features)
        >>> log = {"ad": ["a", "b"] * 10, "site": ["x"] * 20, "click": [1, 0] * 10}
        >>> [rows] = tfctr.data.read(log, schema)
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt([rows])
        >>> def model(batch):  # It reads only the ad.
        ...     return np.where(batch["ids"][:, 0] == encoder.ids_of("ad", ["a"]), 0.9, 0.1)
        >>> rises = permutation_importance(model, encoder, encoder.encode(rows), np.array(log["click"]))
        >>> rises["ad"] > 0, rises["site"]
        (True, 0.0)
    """
    task, rows, random = encoder.schema.objective, len(batch["ids"]), np.random.default_rng(seed)
    predict = Scorer(model, encoder) if isinstance(model, keras.Model) else model
    by_row = random.permutation(rows)
    _, firsts, numbers = np.unique(
        np.zeros(rows) if groups is None else groups, return_index=True, return_inverse=True
    )
    first_of_group, by_group = firsts[numbers], random.permutation(firsts)[numbers]
    judged = task.label_named(label)
    known = {"labels": np.asarray(labels) if task.columns else np.ravel(labels), "groups": numbers} | (
        {} if weights is None else {"weights": np.ravel(weights)}
    )

    def loss(rows: Encoded) -> float:
        predictions = predict({**rows, "ids": np.asarray(encoder.rematched(rows["ids"]))})
        return judged.task.importance_loss(judged.of({**known, "predictions": predictions}))

    base, rises = loss(batch), {}
    for name, shuffle in _shuffles(encoder, batch):
        # A column of the query must stay the same within a group, where its own weight cancels.
        of_query = task.by_group and _same(shuffle(first_of_group), batch)
        rises[name] = loss(shuffle(by_group if of_query else by_row)) - base
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def _same(one: Encoded, other: Encoded) -> bool:
    return all(np.array_equal(one[key], other[key]) for key in one)


def _shuffles(
    encoder: FeatureEncoder, batch: Encoded
) -> Iterator[tuple[str, Callable[[np.ndarray], Encoded]]]:
    """Each column's name, and a function that gives row r that column's value from row `donors[r]`."""
    for index, feature in enumerate(encoder.schema.features):
        slots = np.flatnonzero(encoder.slot_columns == index)
        if feature.has_own_fields and "fields" in batch:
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
    """A libffm field has no slots of its own, so repack the row from its kept and swapped-in entries."""
    joined = {key: np.hstack([own[key], given[key]]) for key in own}
    joined["ids"][np.hstack([own["fields"] == field, given["fields"] != field])] = PADDING
    order = np.argsort(joined["ids"] == PADDING, axis=1, kind="stable")[:, : own["ids"].shape[1]]
    return {key: np.take_along_axis(array, order, axis=1) for key, array in joined.items()}
