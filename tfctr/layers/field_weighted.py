"""The field-weighted factorization machine's interaction."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.errors import InputError
from tfctr.layers.interaction import Interaction
from tfctr.layers.pooling import pool_fields
from tfctr.layers.slots import Tensor


@keras.saving.register_keras_serializable("tfctr")
class FieldWeightedInteraction(Interaction):
    """Σ_{i<j} r_{f_i,f_j} ⟨v_i, v_j⟩: `[batch, n, k]` to `[batch, 1]`. It starts as an FM, with every r at 1.

    Call it with `fields`, a list of n numbers or a `[batch, n]` tensor, unless slot i is field i.
    Pan et al. 2018, "Field-weighted Factorization Machines for Click-Through Rate Prediction".

    Args:
        num_fields: The number of fields. By default n.
        units: The number of outputs, `[batch, units]`. Each has its own r.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Examples:
        >>> float(FieldWeightedInteraction()(ops.array([[[1.0], [2.0], [3.0]]]))[0, 0])
        11.0
    """

    def __init__(self, num_fields: int | None = None, units: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_fields, self.units, self.built = num_fields, units, False

    def build(self, x_shape: Any) -> None:
        if len(x_shape) != 3:
            raise InputError(f"FieldWeightedInteraction takes [batch, n, k], not {tuple(x_shape)}.")
        shape = (self.num_fields or x_shape[1],) * 2 + (self.units,) * (self.units > 1)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="ones", autocast=False)

    @property
    def strengths(self) -> Tensor:
        """r, which is symmetric: `[fields, fields]`, or `[fields, fields, units]`."""
        return 0.5 * (self.kernel + ops.swapaxes(self.kernel, 0, 1))

    def call(self, x: Tensor, fields: Any = None, mask: Any = None, x_mask: Any = None) -> Tensor:
        x, count = self.masked(x, x_mask if mask is None else mask), self.kernel.shape[0]
        if fields is None and x.shape[1] != count:
            raise InputError(
                f"There are {x.shape[1]} slots and {count} fields: pass each slot's field as `fields`."
            )
        fields = np.arange(count) if fields is None else fields
        sums = pool_fields(x, fields, count)  # [batch, fields, k]
        pairs = ops.reshape(ops.matmul(sums, ops.transpose(sums, (0, 2, 1))), (-1, count**2))
        # Pooling counts each slot's pair with itself, which is then taken out.
        with_itself = pool_fields(ops.sum(ops.square(x), axis=2), fields, count)
        kernel = ops.reshape(self.kernel, (-1, self.units))
        return 0.5 * (ops.matmul(pairs, kernel) - ops.matmul(with_itself, kernel[:: count + 1]))

    def compute_output_spec(self, x: Any, fields: Any = None, mask: Any = None, x_mask: Any = None) -> Any:
        return keras.KerasTensor((x.shape[0], self.units), self.output_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_fields": self.num_fields, "units": self.units}
