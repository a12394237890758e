"""Measures of quality: Keras metrics for `compile`, and exact functions of NumPy arrays."""

from tfctr.metrics.exact import auc, calibration, log_loss, mae, rmse
from tfctr.metrics.ranking import group_auc, ndcg, recall
from tfctr.metrics.streaming import AUC, Calibration, LogLoss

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
