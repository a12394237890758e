"""What talks to TensorFlow Serving: the client, a model folder's versions, and their deployment."""

import lazy_loader

# The names in __init__.pyi load on first use, so that commands without a client start fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
