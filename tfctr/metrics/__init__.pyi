from .exact import auc, calibration, log_loss, mae, rmse
from .ranking import group_auc, ndcg, recall
from .streaming import AUC, Calibration, LogLoss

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
