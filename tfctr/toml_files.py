"""The TOML files that users edit: schemas and settings."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping
from typing import Any

import tomli_w

from tfctr.errors import InputError
from tfctr.storage.paths import as_path
from tfctr.whole_files import replacing


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(as_path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the file as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a TOML file: {error}.") from None


def write_toml(path: str | os.PathLike[str], config: Mapping[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(tomli_w.dumps(config), encoding="utf-8")
