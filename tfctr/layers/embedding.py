"""One table for all fields."""

import contextvars
import random
from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr import backend
from tfctr.errors import InputError
from tfctr.layers.slots import Batch, Slots, Tensor, unpack
from tfctr.layout import FeatureLayout

_PIECE = 2**23  # Numbers drawn at a time.
# While an export is traced: by the id of a table, the quantized one that is read in its place.
STAND_INS = contextvars.ContextVar[dict[int, Any]]("stand_ins")


@keras.saving.register_keras_serializable("tfctr")
class FeatureEmbedding(keras.layers.Layer):
    """Looks up each slot's vector and scales it by the slot's value: a batch to `[batch, slots, dim]`.

    Padding gives zeros, is masked, and updates nothing.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        dim: The length of a vector.
        l2: Training adds `l2 * sum(table ** 2)` to the mean loss.
        init_scale: The standard deviation of the initial embeddings. Those of reserved ids are zero.
        seed: Makes the initial weights repeatable.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Examples:
        >>> tuple(FeatureEmbedding([10, 20], 4)(np.array([[3, 19], [0, -1]])).shape)
        (2, 2, 4)
    """

    def __init__(
        self,
        layout: Any,
        dim: int,
        l2: float = 0.0,
        init_scale: float = 0.01,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # bfloat16 would turn the value 257 into 256.
        if dim < 1:
            raise InputError(f"An embedding needs a dimension of 1 or more, not {dim}.")
        self.layout = FeatureLayout.of(layout)
        self.dim, self.init_scale, self.seed = int(dim), init_scale, seed
        self.table = self.add_weight(
            name="table", shape=(self.layout.num_rows, self.dim), initializer=self._initial, autocast=False
        )
        self.l2 = l2
        self.built = True

    @property
    def l2(self) -> float:
        return self.table.l2

    @l2.setter
    def l2(self, l2: float) -> None:
        if not l2 >= 0:
            raise InputError(f"l2 must be 0 or more, not {l2}.")
        self.table.l2 = l2 if isinstance(l2, float) else float(l2)  # Optimizers see variables, not layers.

    def _initial(self, shape: tuple[int, int], dtype: str) -> Tensor:
        """Made in pieces, since Keras's initializers hold three copies of the table at once."""
        if not self.init_scale:
            return ops.zeros(shape, dtype)
        seed = random.getrandbits(32) if self.seed is None else self.seed  # As set_random_seed expects.
        generator = np.random.default_rng(seed)
        scales = np.full((shape[0], 1), self.init_scale, np.float32)
        for field in self.layout.fields:
            scales[self.layout.rows(field.name)][: field.reserved] = 0
        pieces = [
            ops.convert_to_tensor(part * generator.standard_normal((len(part), self.dim), np.float32), dtype)
            for part in np.array_split(scales, max(1, shape[0] * self.dim // _PIECE))
        ]
        return ops.concatenate(pieces)

    @property
    def numbers_a_slot(self) -> int:
        return self.dim

    def gather(self, rows: Tensor, scale: Tensor | None = None, padded: bool = True) -> Tensor:
        """`table[rows] * scale[..., None]`, with zeros for row -1. Every read of the table is made here."""
        if stand_in := STAND_INS.get({}).get(id(self.table)):
            return stand_in.gather(rows, scale)
        if scale is None and not padded:
            return backend.read_rows(self.table, rows)
        dense = self.l2 and backend.needs_dense_penalty()
        self.table.regularizer = keras.regularizers.L2(self.l2) if dense else None
        return backend.gather_rows(self.table, rows, scale)

    def call(self, batch: Batch, mask: Any = None) -> Tensor:
        slots = Slots.of(self.layout, batch, mask)
        return ops.cast(self.gather(slots.rows, slots.scale), self.compute_dtype)

    def compute_mask(self, batch: Batch, previous_mask: Any = None) -> Tensor:
        ids, _, fields = unpack(self.layout, batch)
        if isinstance(ids, keras.KerasTensor):  # Keras 3.12 goes on to use this very mask.
            sizes = self.layout.sizes[self.layout.slot_fields] if fields is None else self.layout.sizes.max()
            return ops.logical_and(ops.greater_equal(ids, 0), ops.less(ids, sizes))
        return Slots.of(self.layout, batch, previous_mask).rows >= 0

    def compute_output_spec(self, batch: Batch, mask: Any = None) -> keras.KerasTensor:
        ids, _, _ = unpack(self.layout, batch)
        return keras.KerasTensor((*ids.shape, self.dim), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("dim", "l2", "init_scale", "seed")}
        return {**super().get_config(), "layout": self.layout.get_config(), **options}
