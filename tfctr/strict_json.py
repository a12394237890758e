"""Data that any JSON parser takes."""

import hashlib
import json
from typing import Any


def strict_json(data: Any) -> Any:
    """`data` with paths as text. JSON has no NaN, so a measure that is not defined becomes None.

    >>> strict_json({"auc": float("nan"), "rows": 3})
    {'auc': None, 'rows': 3}
    """
    return json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)


def digest_of(data: Any) -> str:
    """A short name for some JSON data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
