"""Keras optimizers that update only the rows that a batch touches."""

from tfctr.optimizers.adagrad import SparseAdagrad
from tfctr.optimizers.adam import SparseAdam
from tfctr.optimizers.base import SparseOptimizer
from tfctr.optimizers.ftrl import SparseFtrl

__all__ = ["SparseAdagrad", "SparseAdam", "SparseFtrl", "SparseOptimizer"]
