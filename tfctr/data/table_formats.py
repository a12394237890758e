"""Folders in which a log of commits, and not the listing, says which files hold the table's rows."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from tfctr.errors import InputError
from tfctr.storage.buckets import AccessError
from tfctr.terminal import logger

_NOT_READ = {
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
}


def dead_files(files: Sequence[Path]) -> set[Path]:
    """Those that hold no rows of their table. Refuses a table for which tfctr cannot tell."""
    _refuse_table_formats(files)
    if dead := _uncommitted(files):
        logger.info(f"Left out {len(dead):,} file(s) that a Databricks job replaced or never committed.")
    return dead


def _refuse_table_formats(files: Sequence[Path]) -> None:
    """Such a table keeps deleted and overwritten rows in its Parquet files."""
    for folder in sorted({above for file in files for above in file.absolute().parents}):
        if _has(folder, "_delta_log"):
            raise InputError(
                f"{folder} is a Delta Lake table, whose files also hold deleted rows. Pass that folder."
            )
        for marker, name in _NOT_READ.items():
            if _has(folder, marker):
                raise InputError(
                    f"{folder} is {name}, which tfctr does not read: its files also hold deleted rows.\n"
                    "Save its rows as plain Parquet in another folder, or pass them as an Arrow table."
                )


def _has(folder: Path, marker: str) -> bool:
    with contextlib.suppress(AccessError):  # A bucket's policy may open only the data's own folder.
        return any(folder.glob(marker)) if "*" in marker else (folder / marker).is_dir()
    return False


def _uncommitted(files: Sequence[Path]) -> set[Path]:
    """The files that a Databricks job has replaced, or has started and never committed."""
    removed = {
        folder / name
        for folder in {file.parent for file in files}
        if _has(folder, "_committed_[0-9]*")
        for commit in folder.glob("_committed_[0-9]*")
        for name in _removed_by(commit)
    }
    return {file for file in files if file in removed or _is_unfinished(file)}


def _removed_by(commit: Path) -> list[str]:
    try:
        return list(json.loads(commit.read_bytes() or "{}").get("removed", []))
    except (OSError, ValueError, AttributeError, TypeError):
        raise InputError(
            f"{commit} is a damaged Databricks commit, so the live files are not known. Copy it again."
        ) from None


def _is_unfinished(file: Path) -> bool:
    job = re.search(r"-tid-(\d+)-", file.name)
    if job is None:
        return False
    started, committed = (file.with_name(f"_{step}_{job[1]}").exists() for step in ("started", "committed"))
    return started and not committed
