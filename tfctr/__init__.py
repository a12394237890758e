"""Click-through-rate models for Keras, from a raw log to TensorFlow Serving."""

import importlib
import os
from typing import Any

from tfctr.registration import SAVED_CLASSES, register_with_keras

# TensorFlow otherwise probes a cloud metadata address.
os.environ.setdefault("NO_GCE_CHECK", "true")

register_with_keras()

# Names load on first use, because importing TensorFlow takes seconds.
_NAMES = {
    "errors": ["InputError", "GateError", "TrainingError"],
    "schema": ["Schema", "Categorical", "Numeric", "MultiValued", "Vector", "Timestamp", "SparseRow"],
    "layout": ["FeatureLayout", "Field"],
    "settings": ["Settings"],
    "layers": SAVED_CLASSES["layers"],
    "models": SAVED_CLASSES["models"],
    "preprocessing.encoder": ["FeatureEncoder"],
    "serving": ["export", "load", "restore"],
    "pipeline.runner": ["train"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
_SUBMODULES = ["data", "explain", "layers", "losses", "metrics", "models", "optimizers", "serving", "solvers"]

__all__ = [*_MODULE_OF, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f"tfctr.{_MODULE_OF[name]}"), name)
    if name in _SUBMODULES:
        return importlib.import_module(f"tfctr.{name}")
    raise AttributeError(f"module 'tfctr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
