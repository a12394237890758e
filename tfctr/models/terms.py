"""What the models share in splitting a score into terms, each a NumPy array by row and field."""

from typing import Any

import numpy as np
from keras import ops

from tfctr.layers import Slots, pool_fields
from tfctr.layers.slots import Tensor

Terms = dict[str, np.ndarray]  # some of the arrays of `tfctr.explain.Contributions`, before calibration


def first_order(model: Any, weights: Tensor | None, slots: Slots, output: int = 0) -> Terms:
    if weights is None:
        return {}
    return {
        "bias": model.bias.numpy()[output],
        "fields": np.atleast_3d(pooled(model, weights, slots))[..., output],
    }


def on_factors(mix: Tensor | None, output: int) -> Any:
    return 1.0 if mix is None else np.asarray(mix)[:, output]


def mixed(terms: Tensor, mix: Tensor | None) -> Tensor:
    """Pair terms as each output counts them. With no `mix` they are summed already."""
    return terms if mix is None else ops.matmul(terms, mix)


def pooled(model: Any, x: Tensor, slots: Slots) -> np.ndarray:
    return ops.convert_to_numpy(pool_fields(x, slots.fields, model.layout.num_fields))


def slot_fields(slots: Slots) -> np.ndarray:
    return np.broadcast_to(np.asarray(slots.fields), tuple(slots.rows.shape))


def once_each(between: np.ndarray, within: np.ndarray) -> np.ndarray:
    pairs, diagonal = np.triu(between), np.arange(within.shape[1])
    pairs[:, diagonal, diagonal] = within
    return pairs


def factor_pairs(model: Any, factors: Tensor, slots: Slots, weights: Any = 1.0) -> np.ndarray:
    sums, squares = pooled(model, factors, slots), pooled(model, ops.square(factors), slots)
    within = 0.5 * np.sum((np.square(sums) - squares) * weights, axis=2)
    return once_each((sums * weights) @ sums.transpose(0, 2, 1), within)
