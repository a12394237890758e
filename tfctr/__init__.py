"""Click-through-rate models for Keras, from a raw log to TensorFlow Serving."""

import os
import sys

import lazy_loader

from tfctr.backend.registration import register_with_keras

if sys.platform == "win32":
    raise ImportError(
        "tfctr does not run on native Windows, where it cannot check or publish an export. Use WSL."
    )

# TensorFlow otherwise probes a cloud metadata address.
os.environ.setdefault("NO_GCE_CHECK", "true")
register_with_keras()

# The names in __init__.pyi load on first use, because importing TensorFlow takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
