"""Data that any JSON parser takes."""

import functools
import hashlib
import json
from pathlib import Path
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


@functools.cache
def code_digest(package: Path = Path(__file__).parent) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(package.rglob("*.py")))).hexdigest()
