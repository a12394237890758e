"""Batches that a model would accept and silently misread."""

import contextvars
import difflib
from collections.abc import Collection
from typing import Any

import numpy as np

from tfctr.chunks import BATCH_KEYS
from tfctr.errors import InputError
from tfctr.layout import FeatureLayout

CHECKED_ROWS = 1024
FITTING = contextvars.ContextVar("fitting", default=False)  # Whether the ids being checked are to train on.
_FEWEST_OUTSIDE = 16  # Fewer may be strays.
_SPELLINGS = {key: key for key in BATCH_KEYS} | dict.fromkeys(["val", "feature_values"], "values")


def check_keys(keys: Collection[Any], declared: Collection[Any] = ()) -> None:
    """Refuse a misspelt key. Other keys may be meant for another part of a larger model."""
    if "ids" not in keys:
        raise InputError(f'A batch needs the key "ids"; this one has {list(keys)}.')
    for key in keys:
        if key in BATCH_KEYS or key in declared:
            continue
        name = str(key).lower()
        near = difflib.get_close_matches(name, _SPELLINGS, 1, cutoff=0.8)
        if near and (meant := _SPELLINGS[near[0]]) not in keys:
            raise InputError(f'The batch\'s key "{key}" would be ignored. Did you mean "{meant}"?')
        if name in ("weights", "sample_weight", "sample_weights") and "labels" not in keys:
            raise InputError(
                f'The batch\'s key "{key}" would be ignored. Pass the weights of rows as sample_weight, '
                'and those of slots under the key "values".'
            )


def checked_rows(count: int) -> slice:
    """Some rows from all over a batch, which may be sorted."""
    return slice(None, None, count // CHECKED_ROWS + 1)


def check_ids(layout: FeatureLayout, ids: np.ndarray, fields: np.ndarray | None, fitting: bool) -> None:
    """Refuse ids that do not count from 0 within their fields. A stray one is padding, and passes.

    A field may hold only new ids in rows to predict, but not in rows to train on.
    """
    rows = checked_rows(len(ids))
    ids = ids[rows]
    fields = np.broadcast_to(layout.slot_fields, ids.shape) if fields is None else fields[rows]
    given = (ids >= 0) & (fields >= 0) & (fields < layout.num_fields)
    ids, fields = ids[given], fields[given]
    outside = ids >= layout.sizes[fields]
    if not outside.any():
        return
    from_offset = ids - layout.offsets[fields]
    if ((from_offset >= 0) & (from_offset < layout.sizes[fields])).all():
        raise InputError(
            f"The ids are offset across fields: {_example(layout, ids[outside], fields[outside])}. "
            "Each field's ids count from 0, so subtract layout.offsets[layout.slot_fields]."
        )
    for part in [fields == field for field in np.unique(fields[outside])] if fitting else [ids >= 0]:
        lost = part & outside
        # One id throughout is the user's own mark for padding.
        if lost.sum() >= max(_FEWEST_OUTSIDE, part.sum() // 2 + 1) and np.ptp(ids[lost]):
            raise InputError(
                f"Most ids lie outside their field: {_example(layout, ids[lost], fields[lost])}. Count each "
                "field's ids from 0, keep the layout's order of columns, and give -1 for an unknown id."
            )


def _example(layout: FeatureLayout, ids: np.ndarray, fields: np.ndarray) -> str:
    field = layout.fields[fields[0]]
    return f'"{field.name}" takes 0 to {field.size - 1:,}, and has {ids[0]:,}'
