"""Evaluation metrics: Keras metrics for `compile`, and exact functions of NumPy arrays."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the functions need no TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
