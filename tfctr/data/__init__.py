"""Logs in any format, read into typed Arrow batches.

A batch holds each feature under its own name, and the schema's other columns under these constants.

Attributes:
    LABEL (str): The name of the label column.
    WEIGHT (str): The name of the column of sample weights.
    GROUP (str): The name of the column of group ids.
    TIME (str): The name of the column that orders the rows in time.

Examples:
    >>> import tfctr
    >>> from tfctr.data import GROUP, LABEL, TIME, WEIGHT
    >>> features = [tfctr.Categorical("site")]
    >>> schema = tfctr.Schema(label="click", weight="w", group="user", time="day", features=features)
    >>> log = {"site": ["a"], "click": [1], "w": [2], "user": ["ann"], "day": ["2024-05-01"]}
    >>> [batch] = tfctr.data.read(log, schema)
    >>> [batch[name][0].as_py() for name in (LABEL, WEIGHT, GROUP, TIME)]
    [1.0, 2.0, 'ann', 1714521600.0]
"""

import lazy_loader

# The names in __init__.pyi load on first use, so that reading needs no TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
