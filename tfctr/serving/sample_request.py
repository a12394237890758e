"""A working request, to copy or to write a client from."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from tfctr.errors import InputError
from tfctr.features.column_names import describes_the_request
from tfctr.schema import Schema
from tfctr.serving.columns import generated_rows, read_columns, request_columns
from tfctr.serving.rest_transport import model_url, request_body
from tfctr.serving.transport import Target

_LONGEST_ARGUMENT = 2**17 - 1  # bytes, on Linux


def sample_body(
    schema: Schema, source: Any = None, rows: int = 2, rank: bool = False, shared: Sequence[str] | None = None
) -> dict[str, Any]:
    """The REST body for the first rows of `source`, or for made-up ones. `shared` columns imply `rank`."""
    if source is None:
        columns = request_columns(generated_rows(schema, rows), schema)
    else:
        columns = read_columns(source, schema, limit=rows)
    if not len(next(iter(columns.values()))):
        raise InputError(f"{source} has no rows.")
    shared = shared or []
    if unknown := [name for name in shared if name not in columns]:
        raise InputError(f'The model has no column "{unknown[0]}". Its columns are {", ".join(columns)}.')
    columns = {name: values[:1] if name in shared else values for name, values in columns.items()}
    return request_body("rank" if rank or shared else "serving_default", columns)


def users_columns(schema: Schema, of_item: Sequence[str] | None) -> list[str]:
    """Those that all candidates of a request share. Without a catalogue, kinds and names have to tell."""
    features = schema.served_features
    if of_item:
        return [feature.name for feature in features if feature.name not in of_item]
    found = [f.name for f in features if f.is_of_request or describes_the_request(f.name)]
    return found if len(found) < len(features) else []


def readable(body: Mapping[str, Any]) -> str:
    """The body as JSON with one column a line."""
    lines = ",\n".join(f"    {_json(name)}: {_json(values)}" for name, values in body["inputs"].items())
    return f'{{\n  "signature_name": {_json(body["signature_name"])},\n  "inputs": {{\n{lines}\n  }}\n}}'


def curl_line(body: Mapping[str, Any], address: str, model: str) -> str:
    curl, text = ["curl", "-s", f"{model_url(address, Target(model))}:predict", "-d"], _json(body)
    if len(text.encode()) <= _LONGEST_ARGUMENT:
        return shlex.join([*curl, text])
    return f"printf %s {shlex.quote(text)} | {shlex.join([*curl, '@-'])}"  # printf is the shell's own.


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
