"""Checking the fields of a schema or a feature by their annotations."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from tfctr.errors import InputError
from tfctr.names import column_name, value_text

Name = str  # Of a column. A whole number is taken too: see `column_name`.
Value = str  # In a column. A number or a boolean is taken too: see `value_text`.


def of_type(kind: Any, value: Any) -> Any:
    # To Python, true is a number and text is a list.
    if not isinstance(value, kind) or isinstance(
        value, {Integral: bool, Iterable: str | Mapping}.get(kind, ())
    ):
        raise TypeError
    return value


def _fixed_values(values: Any) -> dict[str, str]:
    return {
        column_name(name): str(of_type(str | Real, value)).strip()
        for name, value in of_type(Mapping, values).items()
    }


# By annotation: what an option must be, and how it is stored.
_TYPES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "str": ("text", lambda v: of_type(str, v)),
    "Name": ("a column's name", column_name),
    "Value": ("text or a number", value_text),
    "int": ("a whole number", lambda v: int(of_type(Integral, v))),
    "float": ("a number", lambda v: float(of_type(Real, v))),
    "bool": ("true or false", lambda v: of_type(bool, v)),
    "Sequence[str]": (
        "a list of names",
        lambda v: tuple(of_type(str, item) for item in of_type(Iterable, v)),
    ),
    "Sequence[Name]": ("a list of names", lambda v: tuple(map(column_name, of_type(Iterable, v)))),
    "Mapping[Name, str]": ("a table such as { position = 1 }", _fixed_values),
}


def check_types(described: Any, what: str, **by_name: tuple[str, Callable[[Any], Any]]) -> None:
    """Check a frozen dataclass's fields, and store each in its usual form. `by_name` adds rules."""
    for field in dataclasses.fields(described):
        value = getattr(described, field.name)
        annotation = field.type if isinstance(field.type, str) else inspect.formatannotation(field.type)
        rule = by_name.get(field.name) or _TYPES.get(annotation.removesuffix(" | None"))
        if rule and not (value is None and field.default is None):
            try:
                object.__setattr__(described, field.name, rule[1](value))
            except TypeError:
                raise InputError(f"{what}: {field.name} must be {rule[0]}, not {value!r}.") from None
