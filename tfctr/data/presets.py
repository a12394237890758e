"""Schemas of well-known public logs."""

from __future__ import annotations

import os

from tfctr.errors import InputError
from tfctr.features.categorical import Categorical
from tfctr.features.numeric import Numeric
from tfctr.features.timestamp import Timestamp
from tfctr.schema import Schema
from tfctr.storage.paths import as_path

_CRITEO_FEATURES = [*(Numeric(f"I{i}") for i in range(1, 14)), *(Categorical(f"C{i}") for i in range(1, 27))]
_AVAZU_IDS = [
    *("C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain", "app_category"),
    *("device_id", "device_ip", "device_model", "device_type", "device_conn_type"),
    *(f"C{i}" for i in range(14, 22)),
]

CRITEO = Schema(
    label="label", features=_CRITEO_FEATURES, columns=["label", *(f.name for f in _CRITEO_FEATURES)]
)
AVAZU = Schema(
    label="click",
    features=[Timestamp("hour", format="%y%m%d%H"), *map(Categorical, _AVAZU_IDS)],
    columns=["id", "click", "hour", *_AVAZU_IDS],
)
PRESETS = {"criteo": CRITEO, "avazu": AVAZU}


def load_schema(schema: str | os.PathLike[str] | Schema) -> Schema:
    """A schema from itself, a preset's name or a TOML file."""
    if isinstance(schema, Schema):
        return schema
    if isinstance(schema, str) and schema.lower() in PRESETS:
        return PRESETS[schema.lower()]
    if not as_path(schema).is_file():
        raise InputError(f'The schema "{schema}" is neither a file nor a preset ({", ".join(PRESETS)}).')
    return Schema.load(schema)
