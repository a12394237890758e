"""Measures of quality: Keras metrics for `compile`, and exact functions of NumPy arrays."""

import importlib
from typing import Any

from tfctr.metrics.exact import auc, calibration, log_loss, mae, rmse
from tfctr.metrics.ranking import group_auc, ndcg, recall
from tfctr.registration import SAVED_CLASSES

__all__ = [
    "AUC",
    "Calibration",
    "LogLoss",
    "auc",
    "calibration",
    "group_auc",
    "log_loss",
    "mae",
    "ndcg",
    "recall",
    "rmse",
]


def __getattr__(name: str) -> Any:
    if name in SAVED_CLASSES["metrics"]:  # Loaded on first use, so that the functions need no TensorFlow.
        return getattr(importlib.import_module("tfctr.metrics.streaming"), name)
    raise AttributeError(f"module 'tfctr.metrics' has no attribute {name!r}")
