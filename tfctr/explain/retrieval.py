"""An FM as query and item vectors, so that one matrix product scores a whole catalogue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tfctr import data, metrics
from tfctr.errors import InputError
from tfctr.features.base import Feature
from tfctr.layout import PADDING
from tfctr.models import FM
from tfctr.models.base import shortcut
from tfctr.models.scorer import slices
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.schema import Schema

_SCORES_AT_ONCE = 2**22


class Retriever:
    """Query and item vectors, `[rows, k + 2]`, whose dot product is the score before any sigmoid.

    The pairs across the two sides are ⟨Σ query factors, Σ item factors⟩. All other terms lie within
    one side, and go into one more number each.

    Args:
        model: An FM of order 2, with one label, no boosted trees, and no `Sequence` with `matches`.
        encoder: The `FeatureEncoder` that the model was trained with.
        item_columns: The columns that describe an item. The others describe the query.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Categorical("user"), tfctr.Categorical("item")])
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(tfctr.data.read({"user": ["ann", "bo"], "item": ["tea", "jam"]}, schema))
        >>> retriever = Retriever(tfctr.FM(encoder.layout, embedding_dim=4), encoder, ["item"])
        >>> queries = retriever.query_vectors({"user": ["ann"]})
        >>> items = retriever.item_vectors({"item": ["tea", "jam"]})
        >>> (queries @ items.T).shape
        (1, 2)
    """

    def __init__(self, model: FM, encoder: FeatureEncoder, item_columns: Sequence[str]) -> None:
        if not is_one_product(model, encoder):
            raise InputError(
                "Query and item vectors need an FM of order 2, with one label, no trees, and no history with "
                "matches. Train with --model fm --item COLUMN."
            )
        self.model, self.encoder = model, encoder
        names = [item_columns] if isinstance(item_columns, str) else item_columns
        of_item, served = [encoder.schema[name] for name in names], encoder.schema.served_features
        self._item = [feature for feature in served if feature in of_item]
        self._query = [feature for feature in served if feature not in of_item]
        if not (self._item and self._query):
            raise InputError("The item needs at least one of the model's columns, and the query another.")
        indices = [encoder.schema.features.index(feature) for feature in of_item]
        self._item_slots = np.isin(encoder.slot_columns, indices)

    def query_vectors(self, source: Any) -> np.ndarray:
        """One for each row of anything that `tfctr.data.read` takes. It needs no item column."""
        factors, score = self._side(source, self._query, ~self._item_slots)
        scale, shift = self.model.calibration.numpy()
        return np.hstack([scale * factors, scale * score + shift, np.full_like(score, scale)])

    def item_vectors(self, source: Any) -> np.ndarray:
        """One for each row of a catalogue, which needs only the item's columns."""
        factors, score = self._side(source, self._item, self._item_slots)
        return np.hstack([factors, np.ones_like(score), score - self.model.bias.numpy()])

    def _side(self, source: Any, features: Sequence[Feature], own: np.ndarray) -> list[np.ndarray]:
        """The sum of the factors, `[rows, k]`, and the raw score, `[rows, 1]`, of one side's slots alone."""
        model, parts = self.model, []
        alone = [feature.alone() for feature in features]
        others = [f for f in self.encoder.schema.served_features if f not in features]
        for rows in data.read(source, Schema(features=alone)):
            for feature in others:
                rows = rows.append_column(feature.name, feature.to_arrow(feature.missing(len(rows))))
            batch = self.encoder.encode(rows)
            for part in slices(model, {**batch, "ids": np.where(own, batch["ids"], PADDING)}):
                parts.append(np.hstack(side_of(model, part)))
        joined = np.concatenate([np.empty((0, model.embedding_dim + 1), np.float32), *parts])
        return np.hsplit(joined, [model.embedding_dim])


def is_one_product(model: Any, encoder: FeatureEncoder) -> bool:
    is_fm = shortcut(model, "fused_fields") == 1 and model.embedding is not None
    return is_fm and model.trees is None and not encoder.compares


def side_of(model: FM, batch: Any) -> tuple[Any, Any]:
    """The sum of the batch's factors, `[rows, k]`, and its raw score, `[rows, 1]`."""
    weights, factors = model.lookup(batch)
    return ops.sum(factors, axis=1), model.linear(weights) + model.interaction(factors)


def top_k(
    queries: np.ndarray, items: np.ndarray, k: int = 10, seen: Sequence[ArrayLike] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's best items, as positions in `items`, and their scores: both `[queries, k]`, best first.

    Args:
        queries: Query vectors, `[queries, width]`.
        items: Item vectors, `[items, width]`.
        k: How many items to return. If fewer remain, the rest of the row is position -1 with score -inf.
        seen: For each query, the positions of the items to leave out.

    Examples:
        >>> top_k(np.array([[1.0]]), np.array([[3.0], [5.0], [4.0]]), k=3, seen=[[1]])[0].tolist()
        [[2, 0, -1]]
    """
    if k < 1:
        raise InputError(f"k must be 1 or more, not {k}.")
    if seen is not None and len(seen) != len(queries):
        raise InputError(f"seen needs a list for each of the {len(queries):,} queries, not {len(seen):,}.")
    positions, best = np.full((len(queries), k), -1), np.full((len(queries), k), -np.inf, np.float32)
    k, step = min(k, len(items)), max(_SCORES_AT_ONCE // max(len(items), 1), 1)
    for start in range(0, len(queries) if k else 0, step):
        block = slice(start, start + step)
        scores = queries[block] @ items.T
        for row, left_out in enumerate([] if seen is None else seen[block]):
            scores[row, _positions(left_out, len(items))] = -np.inf
        chosen = np.sort(np.argpartition(-scores, k - 1, axis=1)[:, :k], axis=1)
        scores = np.take_along_axis(scores, chosen, axis=1)
        order = np.argsort(-scores, axis=1, kind="stable")
        positions[block, :k], best[block, :k] = (np.take_along_axis(x, order, 1) for x in (chosen, scores))
    return np.where(best > -np.inf, positions, -1), best


def top_k_metrics(positions: np.ndarray, relevant: Sequence[ArrayLike]) -> dict[str, float]:
    """Recall and NDCG of `top_k`'s positions, averaged over the queries that have a relevant item.

    Args:
        positions: The recommended items, `[queries, k]`, best first.
        relevant: For each query, the positions of its relevant items.

    Examples:
        >>> top_k_metrics(np.array([[7, 3]]), [[7, 8, 9, 10]])["recall@2"]
        0.25
    """
    k, labels = positions.shape[1], []
    for listed, wanted in zip(positions, relevant, strict=True):
        missed = np.setdiff1d(wanted, listed)  # They rank after the list.
        labels.append(np.concatenate([np.isin(listed, wanted), np.ones(len(missed))]))
    groups = np.repeat(np.arange(len(labels)), [len(ranked) for ranked in labels])
    ranking = np.concatenate(labels), -np.arange(len(groups)), groups, k
    return {f"recall@{k}": metrics.recall(*ranking), f"ndcg@{k}": metrics.ndcg(*ranking)}


def _positions(given: ArrayLike, count: int) -> np.ndarray:
    positions = np.asarray(given)
    if positions.size and (
        positions.dtype.kind not in "iu" or not 0 <= positions.min() <= positions.max() < count
    ):
        raise InputError(f"seen must hold positions in the catalogue, from 0 to {count - 1:,}, not raw ids.")
    return positions.astype(np.intp)
