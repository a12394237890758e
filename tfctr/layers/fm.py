"""The factorization machine's interaction."""

import itertools
from typing import Any

import keras
from keras import ops

from tfctr import backend
from tfctr.errors import InputError
from tfctr.layers.interaction import Interaction
from tfctr.layers.slots import Tensor

_MOST_UNROLLED = 64  # vectors


@keras.saving.register_keras_serializable("tfctr")
class FMInteraction(Interaction):
    """Σ_{i<j} ⟨v_i, v_j⟩, or the like sum over all sets of `order` vectors, in time linear in their number.

    Takes `[batch, n, k]`, or a list of `[batch, k]` and `[batch, n, k]` tensors, each with its Keras mask.
    Rendle 2010, "Factorization Machines"; Blondel et al. 2016, "Higher-Order Factorization Machines".

    Args:
        order: The number of vectors in each product. Lower orders are not included.
        reduce: Gives `[batch, 1]` if true, and the k unsummed terms, `[batch, k]`, if false.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Examples:
        >>> float(FMInteraction()(ops.array([[[1.0], [2.0], [3.0]]]))[0, 0])
        11.0
    """

    def __init__(self, order: int = 2, reduce: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if order < 2:
            raise InputError(f"An interaction needs an order of 2 or more, not {order}.")
        self.order, self.reduce = order, reduce

    def call(self, inputs: Any, mask: Any = None) -> Tensor:
        tensors = _checked(inputs)
        masks = keras.tree.flatten(mask) if mask is not None else [None] * len(tensors)
        parts = [self.masked(x, m) for x, m in zip(tensors, masks, strict=True)]
        parts = [x if len(x.shape) == 3 else x[:, None] for x in parts]
        x = ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        if self.order > 2:
            return self._terms(x)
        return backend.with_gradient(
            self._terms, _pairs_gradient, x, ("fm_pairs", *x.shape[1:]) * self.reduce
        )

    def _terms(self, x: Tensor) -> Tensor:
        terms = _pairs(x) if self.order == 2 else _anova(x, self.order)
        return ops.sum(terms, axis=1, keepdims=True) if self.reduce else terms

    def compute_output_spec(self, inputs: Any, mask: Any = None) -> keras.KerasTensor:
        shape = _checked(inputs)[0].shape
        return keras.KerasTensor((shape[0], 1 if self.reduce else shape[-1]), self.output_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "order": self.order, "reduce": self.reduce}


def _checked(inputs: Any) -> list[Tensor]:
    tensors = keras.tree.flatten(inputs)
    shapes = [tuple(x.shape) for x in tensors]
    ranks = (2, 3) if keras.tree.is_nested(inputs) else (3,)
    if any(len(shape) not in ranks for shape in shapes) or len({shape[-1] for shape in shapes}) != 1:
        raise InputError(
            "FMInteraction takes [batch, n, k], or a list of [batch, k] and [batch, n, k] with one k, "
            f"not {', '.join(map(str, shapes))}."
        )
    return tensors


def _pairs(x: Tensor) -> Tensor:
    return 0.5 * (ops.square(ops.sum(x, axis=1)) - ops.sum(ops.square(x), axis=1))


def _pairs_gradient(x: Tensor, upstream: Tensor) -> Tensor:
    return (ops.sum(x, axis=1)[:, None] - x) * upstream[:, None]


def _anova(x: Tensor, order: int) -> Tensor:
    """The ANOVA kernel. Unlike a formula in power sums, this recursion subtracts nothing."""
    if x.shape[1] and x.shape[1] <= _MOST_UNROLLED:  # Several times as fast as `cumsum` on a CPU.
        sums: list[Any] = [1.0] + [0.0] * order  # of the products of 0, 1, ... of the vectors so far
        for vector in ops.unstack(x, axis=1):
            sums[1:] = [longer + shorter * vector for shorter, longer in itertools.pairwise(sums)]
        return sums[order]
    ending_here = x  # The sum of the products of m vectors whose last is vector i, for m = 1, 2, ...
    for _ in range(order - 1):
        before = ops.pad(ops.cumsum(ending_here, axis=1), [[0, 0], [1, 0], [0, 0]])[:, :-1]
        ending_here = x * before
    return ops.sum(ending_here, axis=1)
