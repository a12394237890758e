"""What the `model` option names: a registered kind of model, or a function of the user's.

A function is loaded only through `ModelFunction`, which only the command line and the Python call make.
The same name in a settings file or an export is plain text, and runs nothing.
"""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tfctr.errors import InputError
from tfctr.machine import start_tensorflow
from tfctr.registry import MODEL_OPTIONS, MODELS


class ModelFunction(str):
    """The name, `FILE.py:FUNCTION` or `MODULE:FUNCTION`, under which a function is shown and recorded."""

    _given: Any

    def __new__(cls, given: str | Callable[..., Any]) -> "ModelFunction":
        if isinstance(given, str):
            place, _, function = given.rpartition(":")
            if place.endswith(".py") and not Path(place).is_file():
                raise InputError(f"--model {given}: there is no file {place}.")
            name = f"{Path(place).name}:{function}"  # An export travels, so it names no folder.
        elif hasattr(given, "weights"):
            raise ValueError(given)
        else:
            named = getattr(given, "func", given)
            name = f"{named.__module__}:{getattr(named, '__name__', type(named).__name__)}"
        self = super().__new__(cls, name)
        self._given = given
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._given,)

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        if not isinstance(self._given, str):
            return self._given
        place, _, name = self._given.rpartition(":")
        start_tensorflow()  # before the file imports it noisily
        module = _run_file(Path(place)) if place.endswith(".py") else _import(place)
        if not callable(function := getattr(module, name, None)):
            raise InputError(f'--model {self._given}: {place} has no function "{name}".')
        return function

    @property
    def source(self) -> str:
        try:
            return inspect.getsource(getattr(self.function, "func", self.function))
        except (OSError, TypeError):
            return ""


def _run_file(path: Path) -> Any:
    """Like a script, it can import the files beside it."""
    sys.path.append(str(path.resolve().parent))
    module = type(sys)(f"tfctr_model_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import(name: str) -> Any:
    sys.path.append(os.curdir)  # as for `python -m`
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"--model cannot import {name}: {error}. A file's name must end in .py.") from None


def is_function(model: Any) -> bool:
    return isinstance(model, str) and ":" in model


def require_named_again(model: Any, where: str, advice: str = "") -> None:
    """Stop if `model` is the stored name of a function."""
    if is_function(model) and not isinstance(model, ModelFunction):
        raise InputError(
            f"{where} was built by the function {model}, and tfctr runs no code that only a stored "
            f"file names. Name it again with --model FILE.py:FUNCTION, or in Python with "
            f"model=FUNCTION.{advice}"
        )


def options_of_model(model: Any) -> Collection[str]:
    """A model that is not built in takes the options that its `build` has parameters for."""
    if model in MODEL_OPTIONS:
        return MODEL_OPTIONS[model]
    require_named_again(model, "The model")
    build = (
        model.function if isinstance(model, ModelFunction) else MODELS[model].network or MODELS[model].build
    )
    return inspect.signature(build).parameters
