"""`assets.extra/tfctr.json`: what a version says about itself."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfctr.errors import InputError, check_format_version
from tfctr.schema import Schema
from tfctr.serving.folders import PathLike, resolve
from tfctr.storage.reading import local_copy

FORMAT_VERSION = 1
ASSETS = "assets.extra"
METADATA_FILE = "tfctr.json"


def assets_path(path: PathLike) -> Path:
    """The `assets.extra` folder of a version, or of a model folder's newest version. It is local."""
    return local_copy(resolve(path)) / ASSETS


def write_metadata(assets: Path, metadata: Mapping[str, Any]) -> None:
    text = json.dumps({**metadata, "format_version": FORMAT_VERSION}, indent=1, ensure_ascii=False)
    (assets / METADATA_FILE).write_text(text, encoding="utf-8")


def read_metadata(path: PathLike) -> dict[str, Any]:
    """The schema and the model's config, beside whatever `export` was given as `metadata`."""
    file = resolve(path) / ASSETS / METADATA_FILE
    try:
        metadata = json.loads(file.read_bytes())
    except FileNotFoundError:
        raise InputError(
            f"{file} is missing: tfctr did not export this model, or the copy is partial."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read: {error}. Copy or export the version again.") from None
    check_format_version(metadata.get("format_version"), FORMAT_VERSION, str(file))
    return metadata


def read_schema(path: PathLike) -> Schema:
    return Schema.from_config(read_metadata(path)["schema"])
