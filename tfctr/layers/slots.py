"""A batch, checked and resolved against a layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.backend.internals import in_symbolic_scope, known_value
from tfctr.batch_checks import FITTING, check_ids, check_keys
from tfctr.chunks import BATCH_KEYS
from tfctr.errors import InputError
from tfctr.layout import PADDING, FeatureLayout

Tensor = Any
Batch = Any  # {"ids", "values"?, "fields"?}, or the ids alone


@dataclasses.dataclass(frozen=True)
class Slots:
    """A batch with its ids resolved to rows of the embedding table. Make one with `Slots.of`.

    In a compiled step, an id outside its field counts as padding. An eager call checks the ids.

    Args:
        rows: int32 `[batch, slots]`: the table row, or -1 for padding.
        scale: float32 `[batch, slots]`: the value, or 0 for padding. None if the batch has no values.
        fields: Each slot's field: a tuple from the layout, or int32 `[batch, slots]` if the batch gives
            fields.
        padded: False promises that no row is -1, which saves some ops when serving.

    Examples:
        >>> import numpy as np, tfctr
        >>> slots = tfctr.layers.Slots.of(tfctr.FeatureLayout([10, 20]), np.array([[3, 5], [0, -1]]))
        >>> slots.rows.numpy().tolist()
        [[3, 15], [0, -1]]
    """

    rows: Tensor  # int32 [batch, slots]: the table row, or -1 for padding
    scale: Tensor | None  # float32 [batch, slots]: the value, 0 for padding. None if the batch has no values
    fields: tuple[int, ...] | Tensor  # the layout's order, or int32 [batch, slots] if the batch gives fields
    padded: bool = True  # False promises that no row is -1, which spares a request some ops

    @classmethod
    def of(cls, layout: FeatureLayout, batch: Batch | Slots, mask: Any = None) -> Slots:
        """Resolve a batch. Slots where the Keras `mask` of the ids is false become padding."""
        if isinstance(batch, Slots):
            return batch
        ids, values, fields = unpack(layout, batch)
        mask = mask.get("ids") if isinstance(mask, Mapping) else mask
        _check_known_ids(layout, ids, fields, mask)
        ids = _int32(ids)
        if fields is None:
            fields = tuple(layout.slot_fields.tolist())
            offsets, sizes = layout.offsets[layout.slot_fields], layout.sizes[layout.slot_fields]
        else:
            given = _int32(fields)
            fields = ops.clip(given, 0, layout.num_fields - 1)
            offsets = ops.take(layout.offsets, fields)
            sizes = ops.where(ops.equal(given, fields), ops.take(layout.sizes, fields), 0)
        present = ops.logical_and(ids >= 0, ids < sizes)
        if mask is not None:
            present = ops.logical_and(present, mask)
        scale = None if values is None else ops.where(present, ops.cast(values, "float32"), 0.0)
        return cls(ops.where(present, ids + offsets, PADDING), scale, fields)

    @classmethod
    def plain(cls, layout: FeatureLayout, ids: Tensor) -> Slots:
        """For ids that are known to lie inside their fields, as encoded categories, bins and times do."""
        return cls(ids + layout.offsets[layout.slot_fields], None, tuple(layout.slot_fields.tolist()), False)

    @property
    def values(self) -> Tensor:
        """The x of the formulas, `[batch, slots]`: 1 by default, and 0 for padding."""
        return ops.cast(self.rows >= 0, "float32") if self.scale is None else self.scale

    def take(self, columns: Sequence[int]) -> Slots:
        """Some of the slots."""

        def pick(x: Tensor) -> Tensor:
            return ops.take(x, np.asarray(columns, np.int32), axis=1)

        static = isinstance(self.fields, tuple)
        fields = tuple(self.fields[i] for i in columns) if static else pick(self.fields)
        return Slots(pick(self.rows), None if self.scale is None else pick(self.scale), fields)


def unpack(layout: FeatureLayout, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """A batch's ids, values and fields, with their types and shapes checked."""
    parts = batch if isinstance(batch, Mapping) else {"ids": batch}
    check_keys([key for key, part in parts.items() if part is not None])
    ids, values, fields = (_tensor(parts.get(key)) for key in BATCH_KEYS)
    assert ids is not None
    for key, part in zip(BATCH_KEYS, (ids, values, fields), strict=True):
        if part is None:
            continue
        dtype = keras.backend.standardize_dtype(part.dtype)
        # To find shapes, Keras may call a model on float stand-ins: on loading it, and under a strategy.
        if key != "values" and "int" not in dtype and not in_symbolic_scope():
            raise InputError(
                f"A batch's {key} must be integers, not {dtype}, which rounds large ones. Cast them, and "
                f'start a Sequential model with keras.Input(({layout.num_slots},), dtype="int32").'
            )
        if len(part.shape) != 2:
            raise InputError(f"A batch's {key} must have the shape [batch, slots], not {tuple(part.shape)}.")
        width = layout.num_slots if fields is None else ids.shape[1]  # With fields, any width will do.
        if None not in (width, part.shape[1]) and part.shape[1] != width:
            raise InputError(f"A batch's {key} must have {width} slots, not {part.shape[1]}.")
    return ids, values, fields


def _check_known_ids(layout: FeatureLayout, ids: Tensor, fields: Tensor | None, mask: Tensor | None) -> None:
    """Only an eager call has numbers to check."""
    known = [known_value(x) for x in (ids, fields, mask) if x is not None]
    if not in_symbolic_scope() and all(x is not None for x in known):
        ids = np.asarray(ids) if mask is None else np.where(mask, ids, PADDING)
        check_ids(layout, ids, None if fields is None else np.asarray(fields), FITTING.get())


def _tensor(x: Any) -> Tensor | None:
    return x if x is None or isinstance(x, keras.KerasTensor) else ops.convert_to_tensor(x)


def _int32(x: Tensor) -> Tensor:
    if keras.backend.standardize_dtype(x.dtype) == "int32":
        return x
    narrow = ops.cast(x, "int32")
    return ops.where(ops.cast(narrow, x.dtype) == x, narrow, PADDING)  # 2³² + 1 must not wrap to id 1.
