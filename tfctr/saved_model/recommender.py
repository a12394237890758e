"""The best items of a catalogue for each user, in graph code that the export and `Predictor` share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfctr.explain.retrieval import is_one_product, side_of
from tfctr.features.base import FIRST_VALUE
from tfctr.features.graph_checks import require, shapes_of
from tfctr.features.strings import pack
from tfctr.models.candidates import rank_candidates
from tfctr.preprocessing.catalogue import Catalogue
from tfctr.serving.columns import MOST_RECOMMENDED

Tensors = dict[str, tf.Tensor]

_SCORES_AT_ONCE, _ITEMS_AT_ONCE = 2**24, 2048


class Recommender:
    """`score` takes a whole batch. `model` lends its shortcuts, and is None if it cannot be rebuilt."""

    def __init__(self, catalogue: Catalogue, model: Any, score: Callable[[Tensors], tf.Tensor]) -> None:
        self._encoder, self._model, self._score = catalogue.encoder, model, score
        self._slots, self._item = catalogue.slots, catalogue.items.column_names[0]
        schema, layout = self._encoder.schema, self._encoder.layout
        self._of_item = [schema[name] for name in catalogue.columns]
        self.features = [feature for feature in schema.served_features if feature not in self._of_item]
        self._is_own = np.isin(np.arange(layout.num_slots), self._slots)
        # Rare and missing items share an id, which is no item's own.
        named = np.flatnonzero(catalogue.encoded["ids"][:, 0] >= FIRST_VALUE)
        items = {key: array[named] for key, array in catalogue.encoded.items()}
        places = np.full(layout.sizes[layout.index(self._item)], -1, np.int32)
        places[items["ids"][:, 0]], self._count = np.arange(len(named)), len(named)
        self._is_product = is_one_product(model, self._encoder)
        arrays = {"vectors": self._item_vectors(items)} if self._is_product else items
        arrays |= {
            "names": pack(catalogue.items.column(0).take(named).combine_chunks()).unpack(),
            "places": places,
        }
        with tf.device("CPU"):
            self.variables = {name: tf.Variable(array, trainable=False) for name, array in arrays.items()}

    def _item_vectors(self, items: Mapping[str, np.ndarray]) -> np.ndarray:
        """`[items, k + 1]`: the sum of the factors, and the terms that involve no user."""
        parts = [np.empty((0, self._model.embedding_dim + 1), np.float32)]
        for start in range(0, self._count, 16 * _ITEMS_AT_ONCE):
            own = {key: array[start : start + 16 * _ITEMS_AT_ONCE] for key, array in items.items()}
            fields = np.broadcast_to(self._encoder.layout.slot_fields[self._slots], own["ids"].shape)
            factors, score = side_of(self._model, {**own, "fields": fields})
            parts.append(np.hstack([factors, score - self._model.bias]))
        return np.concatenate(parts)

    def __call__(self, columns: Mapping[str, tf.Tensor], exclude: tf.Tensor, top: tf.Tensor) -> Tensors:
        """The "items" and their "scores", `[users, top]`. Where too few are left, the rest are "" and -inf.

        `exclude` is `[users, any number]`, padded with "".
        """
        users, top = tf.shape(next(iter(columns.values())))[0], tf.reduce_max(top)
        shape = tf.concat([shapes_of([exclude])[0], [-1] * 3], 0)  # A server checks no shapes.
        checks = [
            require((top >= 1) & (top <= MOST_RECOMMENDED), f"top must be from 1 to {MOST_RECOMMENDED:,}."),
            require(
                (shape[0] == users) & (shape[1] >= 0) & (shape[2] < 0),
                'exclude must have a list for each user, all as long. Pad them with "".',
            ),
        ]
        with tf.control_dependencies(checks):
            exclude, top = tf.identity(exclude), tf.minimum(top, self._count)
        blanks = {f.name: tf.repeat(tf.constant(f.missing(1), f.dtype), users, axis=0) for f in self._of_item}
        batch = self._encoder({**columns, **blanks})
        ids = self._encoder.look_up(self._item, tf.reshape(exclude, [-1]))
        excluded = tf.reshape(tf.gather(self.variables["places"], ids), tf.shape(exclude))
        scores, places = (self._by_product if self._is_product else self._by_scoring)(batch, excluded, top)
        return {
            "items": tf.where(scores > -np.inf, tf.gather(self.variables["names"], places), ""),
            "scores": scores,
        }

    def _by_product(self, batch: Tensors, excluded: tf.Tensor, top: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        factors, own_score = side_of(self._model, {**batch, "ids": tf.where(self._is_own, -1, batch["ids"])})
        queries = tf.pad(factors, [[0, 0], [0, 1]], constant_values=1)

        def best(users: slice) -> tuple[tf.Tensor, tf.Tensor]:
            scores = tf.matmul(queries[users], self.variables["vectors"], transpose_b=True)
            return _best(scores, excluded[users], top)

        scores, places = _in_pieces(
            best, tf.shape(queries)[0], max(_SCORES_AT_ONCE // max(self._count, 1), 1)
        )
        return tf.where(scores > -np.inf, self._model.activate(scores + own_score), scores), places

    def _by_scoring(self, batch: Tensors, excluded: tf.Tensor, top: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        layout, shared = self._encoder.layout, ~self._is_own
        for field in self._encoder.compares:
            shared[layout.slots(field)] = False
        own_place = np.zeros(layout.num_slots, np.int32)
        own_place[self._slots] = np.arange(len(self._slots))

        def best(user: slice) -> tuple[tf.Tensor, tf.Tensor]:
            def score(items: slice) -> tuple[tf.Tensor]:
                own = {key: self.variables[key][items] for key in batch if key in self.variables}
                rows = {
                    key: tf.where(self._is_own, tf.gather(x, own_place, axis=1), batch[key][user])
                    for key, x in own.items()
                }
                rows = self._encoder.completed({**rows, "ids": self._encoder.rematched(rows["ids"])})
                return (rank_candidates(self._model, rows, tf.constant(shared), self._score),)

            (scores,) = _in_pieces(score, self._count, _ITEMS_AT_ONCE, [tf.float32])
            return _best(scores[None], excluded[user], top)

        return _in_pieces(best, tf.shape(excluded)[0], 1)


def _best(scores: tf.Tensor, excluded: tf.Tensor, top: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    cells = tf.where(excluded >= 0)
    cells = tf.stack([cells[:, 0], tf.cast(tf.gather_nd(excluded, cells), tf.int64)], axis=1)
    return tuple(
        tf.math.top_k(tf.tensor_scatter_nd_update(scores, cells, tf.fill(tf.shape(cells)[:1], -np.inf)), top)
    )


def _in_pieces(
    work: Callable[[slice], Any], count: Any, size: int, dtypes: Any = (tf.float32, tf.int32)
) -> Any:
    """What `work` gives for each piece, joined. One at a time, so that memory stays bounded."""

    def step(index: tf.Tensor, arrays: list[Any]) -> Any:
        parts = work(slice(index * size, (index + 1) * size))
        return index + 1, [array.write(index, part) for array, part in zip(arrays, parts, strict=True)]

    pieces = tf.maximum((count + size - 1) // size, 1)
    arrays = [tf.TensorArray(dtype, pieces, infer_shape=False) for dtype in dtypes]
    _, arrays = tf.while_loop(lambda index, _: index < pieces, step, (0, arrays), parallel_iterations=1)
    return [array.concat() for array in arrays]
