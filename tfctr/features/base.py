"""The base class for a kind of column."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.features.counters import NumberCounter
from tfctr.features.strings import pack
from tfctr.layout import FeatureLayout, Field
from tfctr.lazy import tf
from tfctr.registry import FEATURES, KINDS_WITH_OPTIONS
from tfctr.typed_fields import Name, check_types
from tfctr.values.faults import once_a_value
from tfctr.values.ids import to_text
from tfctr.values.numbers import NumberReader

if TYPE_CHECKING:
    from tfctr.data.table import Table
    from tfctr.features.cuts import Cuts
    from tfctr.features.profile import Choice, Profile
    from tfctr.preprocessing.lookup import Lookup

MISSING, UNSEEN, FIRST_VALUE = 0, 1, 2  # ids in a vocabulary

Fitted = Mapping[str, Any]  # what was fitted to one column, as data for JSON
Convert = Callable[[pa.Array], pa.Array]


class Counted(NamedTuple):
    rows: int
    summary: Mapping[str, Any]  # the `result` of the column's counter
    sample: np.ndarray  # of its finite `numbers`, sorted


class Encoded(NamedTuple):
    """One column's part of a batch, as `Feature.encode` returns it.

    Args:
        ids: `[batch, slots]`. Each id counts from the first table row of its slot's field.
        values: `[batch, slots]`, by which the embeddings are multiplied. None means all 1.
        fields: `[batch, slots]`, each slot's field, counted from the column's first field. None means the
            order of `Feature.fields`.

    Examples:
        >>> import tensorflow as tf, tfctr
        >>> encoded = tfctr.Encoded(ids=tf.constant([[2], [0]]))
        >>> tuple(encoded.ids.shape), encoded.values
        ((2, 1), None)
    """

    ids: tf.Tensor  # [batch, slots]
    values: tf.Tensor | None = None  # None means all 1
    fields: tf.Tensor | None = None  # counted from the column's first field; None means in order


class ExampleRule(NamedTuple):
    most: tuple[int, int, int]  # values in a tf.Example's bytes, float and int64 list
    wording: str


@dataclass(frozen=True)
class Feature:
    """The base class for a column that the model reads. An option left at None is chosen from the data.

    A subclass defines `fields` and `encode`, and optionally `dtype`, `recognise`, `convert` and `fit`. Its
    options are the fields of a frozen dataclass. Setting the class attribute `kind` registers it under that
    name, which schema files and exports need.

    Args:
        name: The column's name.

    Examples:
        >>> import tensorflow as tf, tfctr
        >>> class IsLong(tfctr.Feature):
        ...     def fields(self, fitted, lookup):
        ...         return [tfctr.Field(self.name, 2)]
        ...     def encode(self, column, fitted, lookup):
        ...         return tfctr.Encoded(tf.cast(tf.strings.length(column) > 5, tf.int32)[:, None])
        >>> IsLong("query").encode(tf.constant(["tea", "green tea"]), {}, None).ids.numpy().tolist()
        [[0], [1]]
    """

    name: Name
    kind: ClassVar[str]

    dtype = "string"  # of the converted column and in a request; or "float32" or "float64"
    is_id = False  # One id a row: it can name an item, or slice a report.
    is_amount = False  # A shift of its median is worth a warning.
    always_drifts = False
    is_of_request = False  # All candidates of a request have the same value, as with a history or a time.
    is_whole_row = False  # It holds all of a row's features.
    weighted = False
    needs_sample = False  # Whether `as_told` needs a sample of the values.
    forms: ClassVar[tuple[str | None, ...]] = ()  # `recognise` is offered columns with these `Profile.form`s.
    set_by: ClassVar[Mapping[str, str]] = {}  # Options of `train`, each with the option that it sets here.
    for_senders: ClassVar[tuple[str, ...] | None] = None  # The options that a client needs; None means all.

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            cls.forms = vars(cls).get("forms", (None,) if "recognise" in vars(cls) else ())
            FEATURES.add(cls.kind, cls)

    def __post_init__(self) -> None:
        check_types(self, f'Feature "{self.name}"')

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f'Feature "{self.name}": {rule}.')

    def _require_counts(self, *options: str, most: int = 2**31 - 1) -> None:
        for option in options:
            value = getattr(self, option)
            holds = value is None or 1 <= value <= most
            self._require(holds, f"{option} must be a whole number from 1 to {most:,}, not {value!r}")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's value."""
        return ()

    @property
    def is_text(self) -> bool:
        return self.dtype == "string"

    @property
    def joined_by(self) -> str | None:
        """What separates the values, if the text is a list."""
        return None

    @property
    def vocabulary(self) -> str | None:
        """The name of the feature that owns this one's vocabulary, if it has one."""
        return None

    @property
    def time_format(self) -> str | None:
        """How to read the column if it also orders the rows."""
        return None

    @property
    def has_own_fields(self) -> bool:
        """Whether `encode` gives `fields`."""
        return False

    @property
    def option(self) -> str | None:
        """The option of `tfctr train` that gives a column this kind."""
        return "--" + self.kind.replace("_", "-") if self.kind in KINDS_WITH_OPTIONS else None

    def with_settings(self, settings: Mapping[str, Any], *, as_defaults: bool = False) -> Feature:
        """A copy with these settings of `train` applied; with `as_defaults`, only to options left at None."""
        options = {own: settings[name] for name, own in self.set_by.items() if name in settings}
        return dataclasses.replace(
            self, **{own: x for own, x in options.items() if not as_defaults or getattr(self, own) is None}
        )

    def alone(self) -> Feature:
        """A copy that refers to no other feature."""
        return self

    def without(self, names: Collection[str]) -> Feature:
        """A copy that refers to none of the named features."""
        return self

    def without_matches(self) -> Feature:
        """A copy without the fields that compare this column with another."""
        return self

    def check_among(self, features: Mapping[str, Feature]) -> None:
        """Refuse options that do not suit the schema's other features."""

    # Recognising

    @classmethod
    def recognise(cls, column: Profile) -> Choice | None:
        """The feature for a sampled column and the reason, or None to pass it on to the next kind."""
        return None

    @classmethod
    def as_told(cls, column: Profile) -> Feature:
        return cls(column.name)

    def why_left_out(self, column: Profile) -> str | None:
        return None

    # Converting

    def convert(self, values: pa.Array) -> pa.Array:
        """A file's values in `dtype`, with "" or NaN where one is missing."""
        return to_text(values) if self.is_text else NumberReader()(values).cast(self.dtype)

    def converter(self, table: Table) -> Convert:
        """The function that converts one file's values. It may adapt to how that file writes them."""
        return functools.partial(once_a_value, self.convert)

    def check_rows(self, batch: pa.RecordBatch) -> None:
        """Reject, with `refuse`, the converted rows in which this column contradicts another."""

    def matched_rows(self, rows: pa.Table) -> dict[str, np.ndarray]:
        """For leak detection: each way in which the column can match another, and the rows where it does."""
        return {}

    def to_numpy(self, column: pa.Array) -> np.ndarray:
        if self.is_text:
            return column.cast(pa.string()).to_numpy(zero_copy_only=False)
        return (column.flatten() if self.shape else column).to_numpy().reshape(-1, *self.shape)

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        flat = pa.array(values.ravel(), self.dtype)
        return pa.FixedSizeListArray.from_arrays(flat, *self.shape) if self.shape else flat

    def missing(self, rows: int) -> np.ndarray:
        return np.full((rows, *self.shape), *(("", object) if self.is_text else (np.nan, self.dtype)))

    # Counting and fitting

    def numbers(self, column: pa.Array) -> np.ndarray:
        """The one number a row that statistics describe, or NaN: by default a text's length, or the value."""
        if self.is_text:
            lengths = pc.utf8_length(column.cast(pa.string())).to_numpy()
            return np.where(lengths > 0, lengths, np.nan)
        values = self.to_numpy(column)
        if not self.shape:
            return values
        norms = np.sqrt(np.nansum(values.astype(np.float64) ** 2, axis=1))
        return np.where(np.isnan(values).all(axis=1), np.nan, norms)

    def counter(self) -> Any:
        """An object with `update(column)`, `merge(other)`, `result(rows)` and `sample`."""
        return NumberCounter(self.numbers)

    def fit(self, counted: Counted) -> Fitted:
        """What to save with the model, such as bin edges, as JSON data."""
        return {}

    def extend(self, fitted: Fitted, counted: Counted) -> Fitted:
        """Update the fitted state with new rows, for a warm start. Every id must keep its meaning."""
        return fitted

    # Encoding

    def fields(self, fitted: Fitted, lookup: Lookup) -> list[Field]:
        """The fields that the column adds to the layout."""
        raise NotImplementedError

    def positions(self, fitted: Fitted, fields: Sequence[Field], values: pa.Array | None) -> list[np.ndarray]:
        """For boosted trees, a number for each id of the first fields. `values` is the vocabulary.

        Summed over a field's slots, times their values, they must put the rows in the column's order.
        """
        return []

    def encode(self, column: tf.Tensor, fitted: Fitted, lookup: Lookup) -> Encoded:
        """Encode the column with TensorFlow ops, which run both in training and in the server."""
        raise NotImplementedError

    def encoded_by(self, fitted: Fitted, lookup: Lookup) -> tuple[type[Encoding], Hashable]:
        """The `Encoding` class and a key. Columns that return the same pair are encoded together."""
        return Encoding, self.name

    def in_bulk(self, column: pa.Array) -> list[Any]:
        """A converted column as the arrays that `Encoding.bulk` takes."""
        return [pack(column) if self.is_text else self.to_numpy(column)]

    def cuts(self, slots: int) -> Cuts | None:
        return None

    # Requests

    def fixed_value(self, text: str) -> Any:
        """The value that a training-only column has when it is served."""
        raise InputError(f'"{self.name}" must be categorical or numeric to be training-only.')

    def made_up(self, rows: int, random: np.random.Generator, ids: Sequence[str]) -> np.ndarray:
        """Synthetic values for warm-up requests and for validating an export."""
        if self.is_text:
            return random.choice(np.array(ids, object), rows)
        return random.lognormal(1, 2, (rows, *self.shape)).round(1).astype(self.dtype)

    @property
    def written_as(self) -> tuple[Any, ...]:
        """The column's format in a request. If it changes, the clients of a published model must too."""
        return self.kind, self.dtype, self.shape, self.joined_by, self.weighted, self.has_own_fields

    @property
    def request_wording(self) -> str:
        if self.shape:
            return f"a list of {self.shape[0]} numbers"
        return "one string" if self.is_text else "one number"

    def check_request(self, column: tf.Tensor) -> list[tf.Operation]:
        return []

    @property
    def example_rule(self) -> ExampleRule:
        if self.joined_by:
            return ExampleRule((2**31 - 1, 0, 2**31 - 1), "texts or integers")
        if self.is_text:
            return ExampleRule((1, 0, 1), "one text or one integer")
        [size] = self.shape or [1]
        return ExampleRule((0, size, size), f"{size} numbers" if self.shape else "one number")


class Encoding:
    """Graph code for one column. A subclass may take several, since each op adds to a request's latency."""

    def __init__(self, features: Sequence[Any], fitted: Sequence[Fitted], lookup: Lookup) -> None:
        self.features, self.fitted, self.lookup = features, fitted, lookup
        self.columns = self.inputs = [feature.name for feature in features]  # those it encodes, and reads
        self.compares: dict[str, str] = {}  # by field, the other column that it depends on

    def __call__(self, columns: Sequence[tf.Tensor]) -> Encoded:
        return self.features[0].encode(columns[0], self.fitted[0], self.lookup)

    def rematched(self, ids: tf.Tensor, layout: FeatureLayout) -> tf.Tensor:
        """A whole batch's ids, with the fields in `compares` recomputed."""
        return ids

    def bulk(self, columns: Sequence[Sequence[tf.Tensor]]) -> Encoded:
        """From each column's `in_bulk`."""
        return self([parts[0] for parts in columns])

    def shared(self, columns: Sequence[tf.Tensor], lengths: tf.Tensor, rows: tf.Tensor) -> Encoded:
        """From columns whose `lengths` are 1 or `rows`."""
        if len(columns) > 1:
            return self([tf.broadcast_to(column, [rows]) for column in columns])
        return Encoded(*(x if x is None else tf.broadcast_to(x, [rows, x.shape[1]]) for x in self(columns)))
