"""Logs in any format, read into typed Arrow batches."""

import lazy_loader

# The names in __init__.pyi load on first use, so that reading needs no TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
