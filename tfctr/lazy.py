"""TensorFlow and Keras, for the files that must load without them. Each is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from tfctr.errors import InputError


class _Module:
    """Unlike the standard library's lazy modules, it stays out of `sys.modules` until it is loaded."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import keras as keras
    import tensorflow as tf
else:
    keras, tf = _Module("keras"), _Module("tensorflow")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A module that only one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"For {purpose}, install tfctr with its {extra} extra: pip install '.[{extra}]' ({error})."
        ) from None
