"""How a client learns a model's features from the server.

A server shares nothing but signatures, whose only free text is the name of a dimension. So each input's
batch dimension is named with what a sender must know: the feature's kind, separator or time format.
"""

import json
from collections.abc import Mapping

from tfctr.errors import InputError
from tfctr.schema import Schema

_FOR_SENDERS = ("kind", "separator", "weighted", "bracketed", "field_aware", "dim", "format")


def describe_inputs(schema: Schema) -> dict[str, str]:
    config = schema.get_config()
    return {
        feature["name"]: json.dumps(
            {
                "format_version": config["format_version"],
                **{k: feature[k] for k in _FOR_SENDERS if k in feature},
            }
        )
        for feature in config["features"]
    }


def schema_of_inputs(descriptions: Mapping[str, str]) -> Schema:
    if not descriptions or not all(text.startswith("{") for text in descriptions.values()):
        raise InputError("The served model was not exported by tfctr, so its features are unknown.")
    features = [{"name": name, **json.loads(text)} for name, text in sorted(descriptions.items())]
    format_version = max(feature.pop("format_version") for feature in features)
    return Schema.from_config({"format_version": format_version, "features": features})
