"""Logs in any format, read into typed Arrow batches. Importing this does not import TensorFlow."""

from tfctr.data import presets, synthetic
from tfctr.data.rows import GROUP, LABEL, TIME, WEIGHT, Rows, kept, read

__all__ = ["GROUP", "LABEL", "TIME", "WEIGHT", "Rows", "kept", "presets", "read", "synthetic"]
