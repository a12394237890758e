"""How a client learns a model's features from the server.

A server shares nothing but signatures, whose only free text is the name of a dimension. So each input's
batch dimension is named with what a sender must know: the feature's kind, separator or time format.
"""

import json
from collections.abc import Mapping

from tfctr.errors import InputError
from tfctr.schema import Schema


def describe_inputs(schema: Schema) -> dict[str, str]:
    config, descriptions = schema.get_config(), {}
    for feature, options in zip(schema.features, config["features"], strict=True):
        wanted = options if feature.for_senders is None else ("kind", *feature.for_senders)
        needed = {name: value for name, value in options.items() if name in wanted and name != "name"}
        descriptions[feature.name] = json.dumps({"format_version": config["format_version"], **needed})
    return descriptions


def schema_of_inputs(descriptions: Mapping[str, str]) -> Schema:
    if not descriptions or not all(text.startswith("{") for text in descriptions.values()):
        raise InputError("The served model was not exported by tfctr, so its features are unknown.")
    features = [{"name": name, **json.loads(text)} for name, text in sorted(descriptions.items())]
    format_version = max(feature.pop("format_version") for feature in features)
    return Schema.from_config({"format_version": format_version, "features": features})
