"""What the columns of a log are."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from tfctr.errors import InputError, check_format_version
from tfctr.toml_files import read_toml, write_toml

FORMAT_VERSION = 1
ROLES = ("label", "weight", "group", "time")  # the columns that steer training
TASKS = ("binary", "regression", "ranking")
NUMERIC_ENCODINGS = ("quantile", "log_square", "piecewise", "value")
TIME_PARTS = ("hour", "weekday", "period")
MAX_LIST_LENGTH = 4096

Name = str  # Of a column. A whole number is taken too: see `column_name`.
Value = str  # In a column. A number or a boolean is taken too: see `value_text`.


@dataclass(frozen=True)
class Feature:
    """A column that the model reads. An option left at None is chosen from the data."""

    name: Name
    kind: ClassVar[str]

    def __post_init__(self) -> None:
        _check_types(self, f'Feature "{self.name}"')

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f'Feature "{self.name}": {rule}.')

    def _require_counts(self, *options: str, most: int = 2**31 - 1) -> None:
        for option in options:
            value = getattr(self, option)
            holds = value is None or 1 <= value <= most
            self._require(holds, f"{option} must be a whole number from 1 to {most:,}, not {value!r}")


@dataclass(frozen=True)
class Tokens(Feature):
    """A column of ids, looked up in a vocabulary.

    Values seen fewer than `min_count` times, or beyond the `max_size` most frequent, share one row.
    `hash_buckets` hashes values instead. `shares` names a feature whose vocabulary this one uses.
    """

    _: KW_ONLY
    min_count: int | None = None
    max_size: int | None = None
    hash_buckets: int | None = None
    shares: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("min_count", "max_size", "hash_buckets")

    @property
    def vocabulary(self) -> str:
        """The name of the feature that owns this one's vocabulary."""
        return self.shares or self.name


@dataclass(frozen=True)
class Categorical(Tokens):
    """One id a row."""

    kind = "categorical"


@dataclass(frozen=True)
class MultiValued(Tokens):
    """A list of ids a row, each written `id:weight` if `weighted`.

    A list is cut to its last `max_length` values, whose weights sum to 1 if `normalize`. With `bracketed`,
    any brackets around a list are no part of it: `[a, b]`, `{a,b}`, `('a', 'b')`.
    """

    kind = "multi_valued"
    separator: str = "|"
    max_length: int | None = None
    weighted: bool = False
    normalize: bool = True
    bracketed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("max_length", most=MAX_LIST_LENGTH)
        self._require(self.separator != "", "separator must be some text")
        self._require(not (self.weighted and self.separator == ":"), '":" already marks the weights')


@dataclass(frozen=True)
class SparseRow(Tokens):
    """A libffm line (`field:id:value …`) or, if not `field_aware`, a libsvm line, without its label.

    With `compress`, a value beyond ±1 grows only by its logarithm, so raw counts cannot swamp a score.
    """

    kind = "sparse_row"
    name: Name = "features"
    field_aware: bool = True
    compress: bool = True
    max_length: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("max_length", most=MAX_LIST_LENGTH)


@dataclass(frozen=True)
class Numeric(Feature):
    """One number a row.

    `encoding` is "quantile" or "log_square" (one id a bin), "piecewise" (a piecewise-linear function
    over quantile bins) or "value" (normalised and bounded).
    """

    kind = "numeric"
    encoding: str | None = None
    bins: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.encoding in (None, *NUMERIC_ENCODINGS), f"encoding is one of {NUMERIC_ENCODINGS}")
        self._require_counts("bins", most=MAX_LIST_LENGTH)


@dataclass(frozen=True)
class Vector(Feature):
    """`dim` numbers a row, such as a pretrained embedding."""

    kind = "vector"
    dim: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("dim", most=MAX_LIST_LENGTH)


@dataclass(frozen=True)
class Timestamp(Feature):
    """A date and time, which gives one field for each of `parts`.

    The parts are "hour" of the day, "weekday", and "period" (quantile bins of the time itself).
    `format` is a strptime pattern, for text whose spelling is ambiguous or unusual. It is "%s" for
    Unix time, and "spreadsheet" for serial dates such as 45292.5.
    """

    kind = "timestamp"
    format: str | None = None
    parts: Sequence[str] = ("hour", "weekday")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(bool(self.parts) and set(self.parts) <= set(TIME_PARTS), f"parts are from {TIME_PARTS}")
        self._require(len(set(self.parts)) == len(self.parts), "parts names a part twice")


_KINDS = {kind.kind: kind for kind in (Categorical, MultiValued, SparseRow, Numeric, Vector, Timestamp)}


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The label, the features, and the columns that steer training.

    `weight`, `group` and `time` name columns, which may be features too. `columns` names, in order, the
    columns of a file with no header. `training_only` maps features to the value that they take when serving.
    `optional` names features that a file may lack, such as a column that was added later. `positive` is the
    label's value for a click, where that is not 1. `encoding` is that of text files, where it is not UTF-8.
    """

    label: Name | None = None
    features: Sequence[Feature]
    task: str = "binary"
    weight: Name | None = None
    group: Name | None = None
    time: Name | None = None
    columns: Sequence[Name] = ()
    training_only: Mapping[Name, str] = dataclasses.field(default_factory=dict)
    optional: Sequence[Name] = ()
    positive: Value | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        _check_types(self, "The schema")
        names = [feature.name for feature in self.features]
        if self.task not in TASKS:
            raise InputError(f'The task is one of {", ".join(TASKS)}, not "{self.task}".')
        if not self.served_features:
            raise InputError("The schema has no features to predict from.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f'The schema lists the feature "{repeated[0]}" twice.')
        if blank := [role for role in ROLES if getattr(self, role) == ""]:
            raise InputError(f"The schema's {blank[0]} is empty. Name a column, or leave it out.")
        if self.label in names:
            raise InputError(f'"{self.label}" is the label, so it cannot be a feature too.')
        self._check_reading()
        for name, value in self.training_only.items():
            if not isinstance(self[name], Categorical | Numeric):
                raise InputError(f'"{name}" must be categorical or numeric to be training-only.')
            if isinstance(self[name], Numeric):
                try:
                    float(value)
                except ValueError:
                    raise InputError(f'"{name}" is numeric, so it cannot be fixed at "{value}".') from None
        for feature in self.features:
            if isinstance(feature, Tokens) and feature.shares is not None:
                owner = self[feature.shares]
                if not isinstance(owner, Tokens) or owner.shares is not None:
                    raise InputError(
                        f'"{feature.name}" shares "{owner.name}", which has no vocabulary of its own.'
                    )

    def _check_reading(self) -> None:
        if self.positive == "":
            raise InputError("--positive is empty. Give the label's value for a click.")
        if self.positive and self.task == "regression":
            raise InputError("--positive makes the label binary, so it does not go with --task regression.")
        check_encoding(self.encoding)

    def read_with(self, *, positive: str | None = None, encoding: str | None = None) -> Schema:
        """This schema for files that are written another way. An option left at None stays as it is."""
        positive = self.positive if positive is None else positive
        return dataclasses.replace(self, positive=positive, encoding=encoding or self.encoding)

    def __getitem__(self, name: str) -> Feature:
        for feature in self.features:
            if feature.name == name:
                return feature
        raise InputError(f'The schema has no feature "{name}".')

    @property
    def served_features(self) -> tuple[Feature, ...]:
        """The features that a request holds."""
        return tuple(feature for feature in self.features if feature.name not in self.training_only)

    def get_config(self) -> dict[str, Any]:
        """Plain data for TOML or JSON, without the options that are at their defaults."""
        features = [{"name": f.name, "kind": f.kind, **_changed_options(f)} for f in self.features]
        return {"format_version": FORMAT_VERSION, **_changed_options(self), "features": features}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Schema:
        options = dict(config)
        check_format_version(options.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, "The schema")
        features, entries = [], options.pop("features", [])
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, Mapping) for entry in entries):
            raise InputError(
                'features must be a list of tables such as { name = "site", kind = "categorical" }.'
            )
        for number, entry in enumerate(map(dict, entries), 1):
            kind = entry.pop("kind", None)
            what = f'Feature "{entry["name"]}"' if "name" in entry else f"Feature {number}"
            if not isinstance(kind, str) or kind not in _KINDS:
                raise InputError(f"{what}: kind is one of {', '.join(_KINDS)}, not {kind!r}.")
            features.append(_build(_KINDS[kind], entry, what))
        return _build(cls, {**options, "features": features}, "The schema")

    def save(self, path: str | os.PathLike[str]) -> None:
        write_toml(path, self.get_config())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schema:
        config = read_toml(path)
        try:
            return cls.from_config(config)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def column_name(name: Any) -> str:
    """A name as text. A DataFrame with no header numbers its columns."""
    if isinstance(name, bool) or not isinstance(name, str | Integral):
        raise TypeError(f"A column's name is text or a whole number, not {name!r}.")
    return str(name)


def column_names(names: Any) -> tuple[str, ...]:
    """One name or several."""
    return tuple(map(column_name, [names] if isinstance(names, str | Integral) else names))


def value_text(value: Any) -> str:
    """One of a column's values as text."""
    return str(value).lower() if isinstance(value, bool) else str(_of(str | Real, value)).strip()


def check_encoding(name: str | None) -> None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f'There is no encoding "{name}". Give one such as cp1252, gbk or utf-16.') from None


def _changed_options(described: Feature | Schema) -> dict[str, Any]:
    options = {
        field.name: (getattr(described, field.name), field.default) for field in dataclasses.fields(described)
    }
    return {name: value for name, (value, default) in options.items() if value not in (default, {})}


def _build(kind: type[Any], options: Mapping[str, Any], what: str) -> Any:
    known = [field.name for field in dataclasses.fields(kind)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f'{what} has no option "{unknown[0]}". Its options are {", ".join(known)}.')
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING and field.name not in options:
            raise InputError(f'{what} needs the option "{field.name}".')
    return kind(**options)


def _of(kind: Any, value: Any) -> Any:
    # To Python, true is a number and text is a list.
    if not isinstance(value, kind) or isinstance(
        value, {Integral: bool, Iterable: str | Mapping}.get(kind, ())
    ):
        raise TypeError
    return value


def _fixed_values(values: Any) -> dict[str, str]:
    return {
        column_name(name): str(_of(str | Real, value)).strip() for name, value in _of(Mapping, values).items()
    }


# By annotation: what an option must be, and how it is stored.
_TYPES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "str": ("text", lambda v: _of(str, v)),
    "Name": ("a column's name", column_name),
    "Value": ("text or a number", value_text),
    "int": ("a whole number", lambda v: int(_of(Integral, v))),
    "bool": ("true or false", lambda v: _of(bool, v)),
    "Sequence[str]": ("a list of names", lambda v: tuple(_of(str, item) for item in _of(Iterable, v))),
    "Sequence[Name]": ("a list of names", lambda v: tuple(map(column_name, _of(Iterable, v)))),
    "Sequence[Feature]": (
        'a list of features such as Categorical("site")',
        lambda v: tuple(_of(tuple(_KINDS.values()), item) for item in _of(Iterable, v)),
    ),
    "Mapping[Name, str]": ("a table such as { position = 1 }", _fixed_values),
}


def _check_types(described: Feature | Schema, what: str) -> None:
    for field in dataclasses.fields(described):
        value = getattr(described, field.name)
        if value is None and field.default is None:
            continue
        expected, stored = _TYPES[str(field.type).removesuffix(" | None")]
        try:
            object.__setattr__(described, field.name, stored(value))
        except TypeError:
            raise InputError(f"{what}: {field.name} must be {expected}, not {value!r}.") from None
