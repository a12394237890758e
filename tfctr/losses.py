"""The loss for ranking."""

from typing import Any

import keras
from keras import ops

from tfctr import backend
from tfctr.errors import InputError

Tensor = Any


@keras.saving.register_keras_serializable("tfctr")
class PairwiseLogistic(keras.losses.Loss):
    """A pairwise ranking loss: the mean of softplus(s_j - s_i) over a group's pairs with label_i > label_j.

    `y_true` is `[batch, 2]`: the label, and the number of the row's group within the batch. `y_pred` holds
    raw scores. With sample weights the mean is weighted, and a pair has the weight √(w_i w_j). So a weight
    that all rows of a group share is the group's weight, and a row of weight 0 is in no pair.

    Args:
        name: The loss's name in Keras logs.
        reduction: As for `keras.losses.Loss`. The loss is already one number for the whole batch.
        dtype: The type of the computation. By default Keras's float type.

    Examples:
        >>> round(float(PairwiseLogistic()([[1, 0], [0, 0], [0, 1]], [[2.0], [2.0], [9.0]])), 4)
        0.6931
    """

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        y_true = ops.cast(ops.convert_to_tensor(y_true), self.dtype)
        if tuple(y_true.shape[1:]) != (2,):
            raise InputError(
                f"PairwiseLogistic needs labels [batch, 2] = (label, group), not {y_true.shape}."
            )
        weights = ops.ones_like(y_true[:, :1])
        if sample_weight is not None:  # Keras would weigh rows' losses, and here the losses are pairs'.
            weights *= ops.reshape(ops.cast(ops.convert_to_tensor(sample_weight), self.dtype), (-1, 1))
        return super().__call__(ops.concatenate([y_true, ops.sqrt(weights)], axis=1), y_pred)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        order = ops.argsort(y_true[:, 1])
        labels, groups, weights = ops.unstack(ops.take(y_true, order, axis=0), axis=1)
        scores = ops.take(ops.reshape(y_pred, (-1,)), order)
        others, later = _later_rows(groups)

        def other(x: Tensor) -> Tensor:
            return ops.take(x, others)

        sign = ops.sign(labels[:, None] - other(labels))
        paired = ops.logical_and(later, ops.equal(groups[:, None], other(groups)))
        pair_weights = ops.where(paired, ops.abs(sign) * weights[:, None] * other(weights), 0.0)
        losses = ops.softplus(sign * (other(scores) - scores[:, None]))
        return ops.divide_no_nan(ops.sum(pair_weights * losses), ops.sum(pair_weights))[None]


def _later_rows(groups: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of sorted groups, the rows that it may pair with, and which of those come after it."""
    size = ops.shape(groups)[0]
    rows = ops.arange(size, dtype="int32")
    if backend.needs_static_shapes():  # XLA cannot size a tensor by the data, so it compares all rows.
        others = rows[None]
    else:
        longest = ops.max(rows - ops.cast(ops.searchsorted(groups, groups), "int32"))
        others = rows[:, None] + 1 + ops.arange(longest, dtype="int32")
    return ops.minimum(others, size - 1), ops.logical_and(others > rows[:, None], others < size)
