"""The data of a run, opened, and known by its content."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfctr import data
from tfctr.data.files import partitions_of
from tfctr.data.rows import scoring_schema
from tfctr.errors import InputError
from tfctr.schema import Schema
from tfctr.settings import Settings
from tfctr.storage.paths import ObjectPath


@dataclass(frozen=True)
class Source:
    rows: data.Rows
    digests: list[str]  # one a file
    key: Any  # Data in memory gets a new one each time.
    states: dict[Path, tuple[int, ...]]  # of each file, from before its digest was taken
    on_disk: bool = True

    @classmethod
    def open(cls, source: Any, schema: Schema, skip_bad_rows: bool) -> Source:
        rows = data.read(source, schema, labels=True, skip_bad_rows=skip_bad_rows)
        states = {file: _state(file) for file in rows.files}
        with ThreadPoolExecutor(4) as pool:
            digests = list(pool.map(_digest, rows.files))
        on_disk = rows.is_all_files
        return cls(rows, digests, digests if on_disk else uuid.uuid4().hex, states, on_disk)

    def without(self, digests: set[str]) -> Source | None:
        """This source less the files with these digests. None if no row is left."""
        if digests.isdisjoint(self.digests) or not self.on_disk:
            return self
        pairs = [pair for pair in zip(self.rows.files, self.digests, strict=True) if pair[1] not in digests]
        files, kept = [file for file, _ in pairs], [digest for _, digest in pairs]
        rows = self.rows.of_files(files)
        return Source(rows, kept, kept, {file: self.states[file] for file in files}) if rows else None

    def digests_with(self, columns: Sequence[str]) -> set[str]:
        """Those of the files that have any of these features."""
        files = {file for column in columns for file in self.rows.files_with(column)}
        return {digest for file, digest in zip(self.rows.files, self.digests, strict=True) if file in files}

    def check_unchanged(self) -> None:
        """Rows that were read from another file must not be cached under this one's digest."""
        if changed := [file for file, state in self.states.items() if _state(file) != state]:
            raise InputError(f"{changed[0]} changed while it was being read. Run again once it is complete.")


def part_name(path: Path) -> str:
    """A file's name, after its partition folders. The other folders are nobody's business."""
    return "/".join([*(folder for folder in path.parent.parts if "=" in folder[1:]), path.name])


def open_sources(source: Any, schema: Schema, settings: Settings) -> dict[str, Source]:
    """By name: "data", and "validation" and "test" if the settings have them."""
    skip = settings.skip_bad_rows
    sources = {"data": Source.open(source, schema, skip)}
    for name, scored in {"validation": settings.validation, "test": settings.test}.items():
        if scored is not None:
            sources[name] = Source.open(scored, scoring_schema(scored, schema, skip), skip)
    return sources


def _state(path: Path) -> tuple[int, ...]:
    if isinstance(path, ObjectPath) or not path.exists():  # Each request for an object names its version.
        return ()
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _digest(path: Path) -> str:
    """A file's bytes and partition values, so that a renamed or copied file is still the same one."""
    if isinstance(path, ObjectPath):  # The store's own hash needs no download.
        digest = hashlib.sha256(f"{path.stat().etag} {path.stat().st_size}".encode())
    else:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    digest.update(repr(partitions_of(path)).encode())
    return digest.hexdigest()[:32]
