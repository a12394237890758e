"""Logs in any format, read into typed Arrow batches. Importing this does not import TensorFlow."""

import importlib
from typing import Any

from tfctr.data import presets, synthetic
from tfctr.data.outputs import GROUP, LABEL, TIME, WEIGHT, kept
from tfctr.data.rows import Rows, read
from tfctr.data.sparse import from_sparse

__all__ = ["GROUP", "LABEL", "TIME", "WEIGHT", "Rows", "from_sparse", "kept", "presets", "read", "synthetic"]


def __getattr__(name: str) -> Any:
    if name in ("from_tfds", "CriteoDisplayAds"):
        return getattr(importlib.import_module("tfctr.data.tfds"), name)
    raise AttributeError(f"module 'tfctr.data' has no attribute {name!r}")
