"""Export to TensorFlow Serving, load an export back, and call a server."""

import importlib
from typing import Any

# Names load on first use, so that a client never waits for TensorFlow.
_MODULE_OF = {
    "export": "exporter",
    "restore": "restorer",
    "load": "predictor",
    "Predictor": "predictor",
    "Client": "client",
    "ServerError": "transport",
}

__all__ = [*_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
