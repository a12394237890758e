"""What Keras has no public way to do. No other package uses or patches private parts of it or of TensorFlow.

The functions here read and write a few rows of a large table. TensorFlow has row-sparse gradients, and
other backends get the same results from dense ones.
"""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """Chosen on first use, because `import tfctr` imports this package and must not wait for Keras."""
    if name.startswith("__"):
        raise AttributeError(name)
    on_tensorflow = importlib.import_module("keras").backend.backend() == "tensorflow"
    return getattr(importlib.import_module(f"{__name__}.{'sparse' if on_tensorflow else 'dense'}"), name)
