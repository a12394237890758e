"""Where each field's rows live in a table, and which slots of a batch it fills."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tfctr.errors import InputError, check_format_version
from tfctr.lazy import keras

FORMAT_VERSION = 2
PADDING = -1


@dataclasses.dataclass(frozen=True)
class Field:
    """One field of a batch: the ids `0..size-1`, in `slots` columns.

    Args:
        name: The field's name, which is unique in its layout.
        size: The number of ids.
        slots: The number of columns that it fills in a batch, such as a list's maximum length.
        shares: The name of another field whose table rows this one uses.
        reserved: How many leading ids (missing, unseen) may never occur in training. Their rows are
            initialised to zero and not at random.
        fingerprint: A hash of what the ids stand for. The encoder sets it, so that `export` can detect a
            model that was built for another encoder.
        history: Marks an ordered list, whose last slot is the latest. Parallel lists use the same name here.

    Examples:
        >>> import tfctr
        >>> viewed = tfctr.Field("viewed", 100, slots=20, shares="item", history="viewed")
        >>> tfctr.FeatureLayout([tfctr.Field("item", 100), viewed])
        FeatureLayout(2 fields, 21 slots, 100 rows)
    """

    name: str
    size: int
    slots: int = 1
    shares: str | None = None
    reserved: int = 0
    fingerprint: str | None = dataclasses.field(default=None, compare=False, repr=False)
    history: str | None = None


class FeatureLayout:
    """The fields of a batch, in order, and where each one's rows are in the embedding table.

    Args:
        fields: `Field`s, or plain sizes for fields of one slot.

    Examples:
        >>> layout = FeatureLayout([Field("item", 10), Field("history", 10, slots=3, shares="item"), 4])
        >>> layout.num_rows, layout.offsets.tolist(), layout.slot_fields.tolist()
        (14, [0, 0, 10], [0, 1, 1, 1, 2])
    """

    def __init__(self, fields: Iterable[Field | int]) -> None:
        self.fields = tuple(
            field if isinstance(field, Field) else Field(f"field_{i}", operator.index(field))
            for i, field in enumerate(fields)
        )
        self.names = tuple(field.name for field in self.fields)
        self.num_fields = len(self.fields)
        self.num_slots = sum(field.slots for field in self.fields)
        owners = {field.name: field for field in self.fields if field.shares is None}
        self.num_rows = sum(field.size for field in owners.values())
        self._check(owners)
        starts = dict(zip(owners, np.cumsum([0, *(f.size for f in owners.values())]), strict=False))
        self.offsets = np.array([starts[f.shares or f.name] for f in self.fields], np.int32)  # [fields]
        self.sizes = np.array([f.size for f in self.fields], np.int32)  # [fields]

    def _check(self, owners: Mapping[str, Field]) -> None:
        if self.num_slots < 1:
            raise InputError("A layout needs at least one field with a slot.")
        if len(set(self.names)) < self.num_fields:
            raise InputError(f"Field names must differ: {list(self.names)}.")
        if self.num_rows >= 2**31:
            raise InputError(f"The fields hold {self.num_rows:,} ids; a table holds fewer than 2³¹.")
        for field in self.fields:
            if field.size < 1 or field.slots < 0:
                raise InputError(f'Field "{field.name}" needs a size of 1 or more, and 0 or more slots.')
            owner = owners.get(field.shares or field.name)
            if owner is None or owner.size != field.size:
                raise InputError(
                    f'Field "{field.name}" shares "{field.shares}", which must be a field of the same '
                    "size with rows of its own."
                )
        for name, fields in self.histories.items():
            if len({field.slots for field in fields}) > 1 or not fields[0].slots:
                raise InputError(f'The fields of the history "{name}" need the same number of slots, from 1.')

    @classmethod
    def of(cls, layout: FeatureLayout | Iterable[Field | int] | Mapping[str, Any]) -> FeatureLayout:
        """A layout from itself, from a list of sizes or fields, or from `get_config()`."""
        if isinstance(layout, FeatureLayout):
            return layout
        if isinstance(layout, Mapping):
            check_format_version(layout["format_version"], FORMAT_VERSION, "The model's layout")
            return cls(Field(**field) for field in layout["fields"])
        return cls(layout)

    def get_config(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "fields": [dataclasses.asdict(f) for f in self.fields]}

    @cached_property
    def slot_fields(self) -> np.ndarray:
        """The field of each slot, `[slots]`: what a batch's `fields` defaults to."""
        return np.repeat(np.arange(self.num_fields, dtype=np.int32), [f.slots for f in self.fields])

    def index(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f'There is no field "{name}". The fields are {", ".join(self.names)}.')
        return self.names.index(name)

    def rows(self, name: str) -> slice:
        """The table rows of a field."""
        i = self.index(name)
        return slice(int(self.offsets[i]), int(self.offsets[i] + self.sizes[i]))

    def slots(self, name: str) -> slice:
        """A field's columns of the batch."""
        i = self.index(name)
        start = sum(field.slots for field in self.fields[:i])
        return slice(start, start + self.fields[i].slots)

    @property
    def histories(self) -> dict[str, list[Field]]:
        """The ordered lists, each with those that are parallel to it."""
        names = dict.fromkeys(field.history for field in self.fields if field.history)
        return {name: [field for field in self.fields if field.history == name] for name in names}

    def inputs(self) -> dict[str, Any]:
        """The `keras.Input`s of a batch, for a Functional model."""
        shape = (self.num_slots,)
        return {
            "ids": keras.Input(shape, dtype="int32", name="ids"),
            "values": keras.Input(shape, dtype="float32", name="values", optional=True),
            "fields": keras.Input(shape, dtype="int32", name="fields", optional=True),
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeatureLayout) and self.fields == other.fields

    def __hash__(self) -> int:
        return hash(self.fields)

    def __repr__(self) -> str:
        return f"FeatureLayout({self.num_fields} fields, {self.num_slots} slots, {self.num_rows:,} rows)"
