"""The field-aware factorization machine's interaction."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr import backend
from tfctr.errors import InputError
from tfctr.layers.interaction import Interaction
from tfctr.layers.pooling import pool_fields
from tfctr.layers.slots import Tensor


@keras.saving.register_keras_serializable("tfctr")
class FieldAwareInteraction(Interaction):
    """Σ_{i<j} ⟨v_{i,f_j}, v_{j,f_i}⟩: `[batch, n, F, k]` to `[batch, 1]`, in time linear in n.

    Call it with `fields`, a list of n numbers or a `[batch, n]` tensor, unless slot i is field i. A slot
    whose field is outside 0..F-1 adds nothing.
    Juan et al. 2016, "Field-aware Factorization Machines for CTR Prediction".

    Args:
        reduce: Gives `[batch, 1]` if true, and the k unsummed terms, `[batch, k]`, if false.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Examples:
        >>> float(FieldAwareInteraction()(ops.array([[[[9.0], [2.0]], [[3.0], [9.0]]]]))[0, 0])
        6.0
    """

    def __init__(self, reduce: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduce = reduce

    def call(self, x: Tensor, fields: Any = None, mask: Any = None, x_mask: Any = None) -> Tensor:
        _check(x, fields)
        x = self.masked(x, x_mask if mask is None else mask)  # Keras picks the name by the tensors passed.
        _, _, num_fields, k = x.shape
        if fields is None or (not ops.is_tensor(fields) and list(fields) == list(range(num_fields))):
            return _crossed(x, diagonal=False, reduce=self.reduce)
        if ops.is_tensor(fields) or not set(fields) <= set(range(num_fields)):
            given = ops.broadcast_to(ops.cast(ops.convert_to_tensor(fields), "int32"), ops.shape(x)[:2])
            fields = ops.clip(given, 0, num_fields - 1)
            x = self.masked(x, ops.equal(given, fields))
        # Pooling counts each slot's pair with itself, which is then taken out.
        size, slots = ops.shape(x)[:2]
        starts = ops.reshape(ops.arange(size * slots, dtype="int32") * num_fields, (size, slots))
        own = ops.take(ops.reshape(x, (-1, k)), starts + ops.convert_to_tensor(fields, "int32"), axis=0)
        with_itself = 0.5 * ops.sum(ops.square(own), axis=(1, 2) if self.reduce else 1, keepdims=True)[:, 0]
        return _crossed(pool_fields(x, fields, num_fields), diagonal=True, reduce=self.reduce) - with_itself

    def compute_output_spec(self, x: Any, fields: Any = None, mask: Any = None, x_mask: Any = None) -> Any:
        _check(x, fields)
        return keras.KerasTensor((x.shape[0], 1 if self.reduce else x.shape[-1]), self.output_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reduce": self.reduce}


def _check(x: Tensor, fields: Any) -> None:
    if len(x.shape) != 4:
        raise InputError(f"FieldAwareInteraction takes [batch, n, F, k], not {tuple(x.shape)}.")
    if fields is None and x.shape[1] not in (None, x.shape[2]):
        raise InputError(
            f"There are {x.shape[1]} slots and {x.shape[2]} fields: pass each slot's field as `fields`."
        )


def _crossed(x: Tensor, diagonal: bool, reduce: bool) -> Tensor:
    """½ Σ_{f,g} ⟨x[f,g], x[g,f]⟩, with or without the terms f = g."""
    _, _, num_fields, k = x.shape
    counted = np.ones((num_fields, num_fields)) - (0 if diagonal else np.eye(num_fields))
    counted = ops.convert_to_tensor(
        np.kron(counted.reshape(-1, 1), np.ones((k, 1)) if reduce else np.eye(k)), x.dtype
    )

    def mirrored(flat: Tensor) -> Tensor:
        square = ops.reshape(flat, (-1, num_fields, num_fields, k))
        return ops.reshape(ops.transpose(square, (0, 2, 1, 3)), (-1, num_fields**2 * k))

    return backend.with_gradient(
        lambda flat: 0.5 * ops.matmul(flat * mirrored(flat), counted),
        lambda flat, upstream: mirrored(flat) * ops.matmul(upstream, ops.transpose(counted)),
        ops.reshape(x, (-1, num_fields**2 * k)),
        ("crossed", num_fields, k, diagonal) * reduce,
    )
