"""The fields of `Settings` as a Python signature and as a docstring."""

from __future__ import annotations

import dataclasses
import inspect
import textwrap
from collections.abc import Callable, Iterable

from tfctr.errors import in_python_words
from tfctr.settings import DURATION, Settings

_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
_PATH = "str | PathLike[str]"
# What Python may pass, where that is more than the setting holds once it is parsed.
_ACCEPTED = {
    "label": "str | int | Sequence[str] | None",
    "positive": "str | float | None",
    "schema": f"{_PATH} | Schema | None",
    "task": "str | Sequence[str] | None",
    "model": "str | Callable[..., Any] | None",
    "hidden_units": "Sequence[int] | str | None",
    "sequence": "Mapping[str, str] | Sequence[str]",
    "training_only": "Mapping[str, Any] | Sequence[str]",
    **dict.fromkeys(["ignore", "categorical", "numeric", "multi_valued"], "Sequence[str | int]"),
    **dict.fromkeys(["warm_start", "output", "workdir", "tensorboard"], f"{_PATH} | None"),
    **{name: "float | str | None" for name, field in _FIELDS.items() if field.metadata["kind"] is DURATION},
}


def parameters(wanted: Callable[[str, str], bool] = lambda name, section: True) -> list[inspect.Parameter]:
    defaults, kind = Settings(), inspect.Parameter.KEYWORD_ONLY
    return [
        inspect.Parameter(
            name, kind, default=getattr(defaults, name), annotation=_ACCEPTED.get(name, field.type)
        )
        for name, field in _FIELDS.items()
        if wanted(name, field.metadata["section"])
    ]


def arguments_section(listed: Iterable[inspect.Parameter]) -> str:
    def described(name: str) -> str:
        about = _FIELDS[name].metadata
        choices = (
            f" It is {about['kind'].expected}."
            if about["kind"].expected.startswith("one of") and name != "model"
            else ""
        )
        text = f"{name}: {in_python_words(about['help'])}{choices}"
        return textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)

    return "\n".join(described(parameter.name) for parameter in listed)
