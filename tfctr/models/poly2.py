"""The model with a weight for each pair."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.errors import InputError
from tfctr.layers import Slots
from tfctr.layers.slots import Batch, Tensor
from tfctr.layout import PADDING
from tfctr.models.base import CTRModel
from tfctr.models.kind import ShallowKind
from tfctr.models.terms import Terms, first_order, slot_fields


@keras.saving.register_keras_serializable("tfctr")
class Poly2(CTRModel):
    """Degree-2 polynomial model: Linear + Σ_{i<j} w_{h(i,j)} x_i x_j, with a hashed weight for each pair.

    Unlike an FM, it cannot generalise to a pair that it was not trained on.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        num_buckets: The number of weights, in `pair_embedding`, that the pairs are hashed to.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import numpy as np, tfctr
        >>> tfctr.Poly2([10, 20], num_buckets=256)(np.array([[3, 19]])).numpy().tolist()
        [[0.5]]
    """

    options = ("num_buckets",)
    survives_new_ids = False  # Pairs are hashed by their table rows, which move.

    def __init__(self, layout: Any, num_buckets: int = 2**20, **kwargs: Any) -> None:
        super().__init__(layout, **kwargs)
        self.num_buckets = num_buckets
        self.pair_embedding = self._table("pair_embedding", [num_buckets], self.num_outputs, self.l2)

    def pair_terms(self, slots: Slots) -> Tensor:
        """w_{h(i,j)} x_i x_j, `[batch, pairs, outputs]`, in the order of `np.triu_indices(slots, 1)`."""
        width = len(slots.fields) if isinstance(slots.fields, tuple) else slots.rows.shape[1]
        if width is None:
            raise InputError("Poly2 needs batches of a fixed number of slots. Pad them with id -1.")
        left, right = (slots.take(side.tolist()) for side in np.triu_indices(width, 1))
        low, high = ops.minimum(left.rows, right.rows), ops.maximum(left.rows, right.rows)
        buckets = ops.where(low >= 0, ops.mod(_mix(_mix(low) + high), self.num_buckets), PADDING)
        return self.pair_embedding.gather(buckets, left.values * right.values)

    def score(self, batch: Batch) -> Tensor:
        slots = self.slots(batch)
        weights, _ = self.lookup(slots)
        return self.linear(weights) + ops.sum(self.pair_terms(slots), axis=1)

    @property
    def numbers_a_slot(self) -> int:
        return (3 + self.num_outputs) * self.layout.num_slots

    def terms(self, slots: Slots, output: int = 0) -> Terms:
        return {
            **first_order(self, self.lookup(slots)[0], slots, output),
            "pairs": self._pairs(slots, output),
        }

    def _pairs(self, slots: Slots, output: int) -> np.ndarray:
        (rows, width), count = slots.rows.shape, self.layout.num_fields
        left, right = (slot_fields(slots)[:, side] for side in np.triu_indices(width, 1))
        cells = (np.arange(rows)[:, None] * count + np.minimum(left, right)) * count + np.maximum(left, right)
        sums = np.bincount(
            cells.ravel(), ops.convert_to_numpy(self.pair_terms(slots))[..., output].ravel(), rows * count**2
        )
        return sums.reshape(rows, count, count).astype(np.float32)


class Poly2Kind(ShallowKind):
    name, network, penalty_strength = "poly2", Poly2, 16.0

    def count_terms(self, slots: int) -> float:
        return slots**2 / 2


def _mix(x: Tensor) -> Tensor:
    """Scramble int32 bits. Saved models depend on these numbers."""
    for multiplier in (0x2C1B3C6D, 0x297A2D39):
        x = x * multiplier
        x = ops.bitwise_xor(x, ops.right_shift(x, 15))
    return x
