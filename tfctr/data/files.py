"""From paths, globs and folders to files."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tfctr.data.own_files import without_own_files
from tfctr.errors import InputError
from tfctr.storage.paths import ObjectPath, as_path, path_text

DATE_PARTS = ("year", "month", "day")
_NOT_DATA = re.compile(r"[._].*|(readme|license)\b.*|.*\.(crc|md|toml)", re.IGNORECASE)
# What Hadoop, Spark and Databricks leave beside the data.
_MARKER = re.compile(
    r"_(SUCCESS|metadata|common_metadata|temporary|(started|committed)_\w+)|.*(\._COPYING_|_\$folder\$)"
)


def find_files(source: str | os.PathLike[str] | ObjectPath) -> list[Path]:
    """The files that a path, folder or glob names. Numbers in names sort by value: day_2, day_10.

    There are none if the path is itself no data, as when a shell has expanded `logs/*` to `logs/_SUCCESS`.
    """
    text = path_text(source)
    if not text:
        raise InputError("The path of the data is empty.")
    path = as_path(os.path.expanduser(text))  # noqa: PTH111  Path's own raises for an unknown user.
    if "_temporary" in path.parts or _MARKER.fullmatch(path.name):
        return []
    if isinstance(path, ObjectPath):
        if path.is_file():
            return [path]
        files = _objects_at(path)
    elif os.path.isfile(path):  # noqa: PTH113  Path's own raises for a name that is too long.
        return [path]
    elif os.path.isdir(path):  # noqa: PTH112
        files = _files_under(path)
    elif os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{text} is a pipe or a device. Save the data to a file: it is read more than once.")
    elif re.search(r"[*?[]", text):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207  The pattern may be absolute.
        files = [file for match in matches if _is_data(match, path) for file in _files_under(match)]
    else:
        raise InputError(f"{text}: no such file or folder.")
    if not (files := without_own_files(files, path)):
        raise InputError(f"{text}: no data files found.")
    return sorted(set(files), key=natural_order)


def partitions_of(path: Path) -> dict[str, str]:
    """The Hive partitions in a file's path. A year, a month and a day also give a `date`."""
    pairs = [map(unquote, folder.split("=", 1)) for folder in path.parent.parts if "=" in folder[1:]]
    found = {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
    if all(found.get(part, "").isdigit() for part in DATE_PARTS):
        found.setdefault("date", "-".join(found[part].zfill(2) for part in DATE_PARTS))
    return found


def _objects_at(pattern: Any) -> list[Path]:
    fixed = next(
        (above for above in (pattern, *pattern.parents) if not re.search(r"[*?[]", str(above))), pattern
    )
    if fixed.list_all().is_dir() and fixed == pattern:
        return _files_under(pattern)
    if fixed == pattern:
        raise InputError(f"{pattern}: no such object or folder.")
    matches = fixed.glob("/".join(pattern.parts[len(fixed.parts) :]))
    return [file for match in matches if _is_data(match, pattern) for file in _files_under(match)]


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    try:
        children = [
            child for child in path.iterdir() if "=" in child.name or not _NOT_DATA.fullmatch(child.name)
        ]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    children = [
        child for child in children if not (child.name.startswith(".") or _MARKER.fullmatch(child.name))
    ]
    return [file for child in children for file in _files_under(child)]


def _is_data(match: Path, pattern: Path) -> bool:
    """A wildcard does not lead into a folder such as `_temporary`, just as reading its parent would not."""
    folders = match.parts if match.is_dir() else match.parent.parts
    private = [name for name in folders if name[0] == "_" and "=" not in name and name not in pattern.parts]
    return not private and not _MARKER.fullmatch(match.name)


def natural_order(path: Path | str) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], str(path)
