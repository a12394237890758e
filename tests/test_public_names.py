"""Every public name is described, has an example, mentions its parameters, and is in the API reference."""

import dataclasses
import doctest
import importlib
import importlib.util
import inspect
import re
from pathlib import Path

import pytest

import tfctr

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
PACKAGES = ["data", "explain", "layers", "losses", "metrics", "models", "optimizers", "serving", "solvers"]
if importlib.util.find_spec("sklearn") and importlib.util.find_spec("tfctr.sklearn"):
    PACKAGES.append("sklearn")
MODULES = [tfctr, *(importlib.import_module(f"tfctr.{name}") for name in PACKAGES)]


def exported_by(module):
    """`__all__`, or else the public names that the module itself defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    own = [name for name, x in vars(module).items() if getattr(x, "__module__", None) == module.__name__]
    return [name for name in own if not name.startswith("_")]


PUBLIC = {f"{module.__name__}.{name}": (module, name) for module in MODULES for name in exported_by(module)}


def resolve(path):
    return getattr(*PUBLIC[path])


def docstring_of(path):
    """Its own, never an inherited one. A constant has none at run time, so its module's stands in."""
    value = resolve(path)
    owner = value if callable(value) or inspect.ismodule(value) else PUBLIC[path][0]
    return inspect.cleandoc(owner.__doc__ or "")


def described_in(docstring):
    """The names that have an entry, such as `seed: ...` or `low, high: ...`."""
    entries = re.findall(r"^ +([*\w]+(?:, [*\w]+)*)(?: \(.*?\))?:\s+\S", docstring, re.MULTILINE)
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


def parameters_of(value):
    if inspect.isclass(value) and issubclass(value, Exception) and not inspect.isfunction(value.__init__):
        return set()  # It has only the built-in constructor.
    names = set(inspect.signature(value).parameters)
    if dataclasses.is_dataclass(value):  # The fields of Settings carry their own help texts.
        names -= {field.name for field in dataclasses.fields(value) if field.metadata.get("help")}
    return names


NOT_MODULES = [path for path in PUBLIC if not inspect.ismodule(resolve(path))]


@pytest.mark.parametrize("path", PUBLIC)
def test_it_has_a_docstring(path):
    docstring = docstring_of(path)
    assert docstring
    assert not docstring.startswith((">>>", "Args:", "Examples:")), "It does not say what it is."
    assert not docstring.startswith(f"{PUBLIC[path][1]}("), "It has only a generated signature."


@pytest.mark.parametrize("path", NOT_MODULES)
def test_it_has_an_example(path):
    assert doctest.DocTestParser().get_examples(docstring_of(path))


@pytest.mark.parametrize("path", NOT_MODULES)
def test_its_parameters_are_described(path):
    value = resolve(path)
    expected = parameters_of(value) if callable(value) else {PUBLIC[path][1]}
    constructor = value.__init__.__doc__ if inspect.isclass(value) else None
    assert not expected - described_in(docstring_of(path)) - described_in(constructor or "")


def test_the_api_reference_lists_every_name():
    entries = re.findall(r"^::: (\S+)", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE)
    listed = [resolve(path) for path in entries if path in PUBLIC]

    def is_listed(path):
        value = resolve(path)
        if inspect.ismodule(value):
            return value in MODULES or value in listed  # A package's names are checked one by one.
        return (value if callable(value) else PUBLIC[path][0]) in listed

    assert [path for path in PUBLIC if not is_listed(path)] == []
