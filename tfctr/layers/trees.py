"""Boosted trees on what is known about each id, blended into a model's score."""

from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from tfctr.layers.pooling import pool_fields
from tfctr.layers.slots import Slots, Tensor
from tfctr.layout import FeatureLayout
from tfctr.lazy import tf

POSITION, RATE, COUNT = range(3)  # the columns of `by_id`. `by_pair` has the last two.


class BoostedTrees(keras.layers.Layer):
    """Turns a model's raw score into `mix[0] * score + mix[1] * trees + mix[2]`. `tfctr.train` fits it.

    The trees' inputs are a rate and a count for each of `pairs`, then a position, a rate and a count for each
    field. A rate is a smoothed mean label, less the log's. A position puts a field's numbers in order.

    Args:
        layout: The model's.
        pairs: Pairs of slots, each of a field with one slot.
        num_keys: How many pairs of ids are known.
        num_trees: How many trees there are.
        num_leaves: The most leaves of a tree, up to 32.
    """

    def __init__(
        self,
        layout: Any,
        pairs: ArrayLike,
        num_keys: int,
        num_trees: int,
        num_leaves: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            **{**kwargs, "name": "trees", "trainable": False, "dtype": "float32", "autocast": False}
        )
        self.layout, self.pairs = FeatureLayout.of(layout), np.array(pairs, np.int32).reshape(-1, 2)
        self.num_keys, self.num_trees, self.num_leaves = num_keys, num_trees, num_leaves
        self.mix = self._add("mix", (3,))
        self.by_id = self._add("by_id", (self.layout.num_rows, 3))
        # Sorted. The last key is above all others, and its zeros stand for a pair that is not known.
        self.keys, self.by_pair = (
            self._add("keys", (num_keys + 1,), "int64"),
            self._add("by_pair", (num_keys + 1, 2)),
        )
        by_node, by_leaf = (num_leaves - 1, num_trees), (num_leaves, num_trees)
        # A row turns right at a node if the input that the node tests is above its threshold.
        self.tested, self.thresholds = self._add("tested", by_node, "int32"), self._add("thresholds", by_node)
        # A bit for each node: whether it is on the way to the leaf, and whether the way turns right there.
        self.paths, self.turns = self._add("paths", by_leaf, "int32"), self._add("turns", by_leaf, "int32")
        self.leaf_values, self.node_values = (
            self._add("leaf_values", by_leaf),
            self._add("node_values", by_node),
        )
        self.built = True

    def _add(self, name: str, shape: tuple[int, ...], dtype: str = "float32") -> keras.Variable:
        return self.add_weight(shape, "zeros", dtype, trainable=False, autocast=False, name=name)

    @property
    def numbers_a_slot(self) -> int:
        return 4 * self.num_leaves * self.num_trees // self.layout.num_slots

    def blend(self, score: Tensor, slots: Slots) -> Tensor:
        share, scale, shift = tf.unstack(self.mix.value)
        return share * score + scale * self.total(self.inputs(slots)) + shift

    def inputs(self, slots: Slots) -> Tensor:
        """`[batch, 2 * pairs + 3 * fields]`."""
        known = tf.gather(self.by_id.value, tf.maximum(slots.rows, 0) if slots.padded else slots.rows)
        known, count = known * slots.values[..., None] if slots.padded else known, self.layout.num_fields
        by_field = tf.reshape(pool_fields(known, slots.fields, count), (-1, 3 * count))
        if not len(self.pairs):
            return by_field
        keys, all_keys = (
            tf.reshape(pair_keys(slots.rows, self.pairs, self.layout.num_rows), [-1]),
            self.keys.value.value(),
        )
        places = tf.searchsorted(all_keys, keys)
        places = tf.where(tf.gather(all_keys, places) == keys, places, self.num_keys)
        by_pair = tf.reshape(tf.gather(self.by_pair.value, places), (-1, 2 * len(self.pairs)))
        return tf.concat([by_pair, by_field], axis=1)

    def total(self, inputs: Tensor) -> Tensor:
        """The sum over the trees, `[batch, 1]`."""
        reached = tf.reshape(self._reached(inputs), (self.num_leaves * self.num_trees, -1))
        return tf.reshape(tf.reshape(self.leaf_values.value, (1, -1)) @ reached, (-1, 1))

    def _reached(self, inputs: Tensor) -> Tensor:
        """1 at each row's leaf, `[leaves, trees, batch]`. Testing all nodes takes the fewest ops."""
        thresholds, paths, turns = (
            tf.expand_dims(x.value, 2) for x in (self.thresholds, self.paths, self.turns)
        )
        bits = (1 << np.arange(self.num_leaves - 1, dtype=np.int32))[:, None, None]
        above = tf.gather(tf.transpose(inputs), self.tested.value) > thresholds
        taken = tf.reduce_sum(tf.cast(above, tf.int32) * bits, axis=0)
        return tf.cast(tf.bitwise.bitwise_and(taken, paths) == turns, tf.float32)

    def terms(self, slots: Slots) -> tuple[float, np.ndarray]:
        """The trees' mean total, and each field's part of the rest, `[batch, fields]`.

        A node's input gets the change in the expected value from that node to the next on the row's way.
        """
        nodes, tested, paths = (x.numpy() for x in (self.node_values, self.tested, self.paths))
        one = np.eye(self.layout.num_fields, dtype=np.float32)
        of_pairs = one[self.layout.slot_fields[self.pairs]].mean(axis=1)
        fields_of_input = np.vstack([of_pairs.repeat(2, axis=0), one.repeat(3, axis=0)])
        leaves, trees = (
            np.asarray(self._reached(self.inputs(slots))).argmax(axis=0),
            np.arange(self.num_trees)[:, None],
        )
        below, path = self.leaf_values.numpy()[leaves, trees], paths[leaves, trees]  # [trees, batch]
        parts = np.zeros((leaves.shape[1], self.layout.num_fields), np.float32)
        for node in reversed(range(self.num_leaves - 1)):  # A node's number is above its parent's.
            here = np.where(path >> node & 1, nodes[node][:, None], below)
            parts += (below - here).T @ fields_of_input[tested[node]]
            below = here
        return float(below[:, 0].sum()), parts

    def get_config(self) -> dict[str, Any]:
        sizes = {name: getattr(self, name) for name in ("num_keys", "num_trees", "num_leaves")}
        return {"layout": self.layout.get_config(), "pairs": self.pairs.tolist(), **sizes}


def pair_keys(rows: Tensor, pairs: np.ndarray, num_rows: int) -> Tensor:
    """int64 `[batch, pairs]`: one number for a pair's place in `pairs` and its two table rows."""
    left, right = (tf.gather(tf.cast(rows, tf.int64), pairs[:, side], axis=1) for side in (0, 1))
    return left * num_rows + right + np.arange(len(pairs), dtype=np.int64) * num_rows**2
