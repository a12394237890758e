"""The data of a run, opened, and known by its content."""

from __future__ import annotations

import dataclasses
import hashlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfctr import data
from tfctr.data.files import partitions_of
from tfctr.schema import Schema
from tfctr.settings import Settings
from tfctr.terminal import logger


@dataclass(frozen=True)
class Source:
    rows: data.Rows
    digests: list[str]  # one a file
    key: Any  # Data in memory gets a new one each time.
    on_disk: bool = True

    @classmethod
    def open(cls, source: Any, schema: Schema, skip_bad_rows: bool) -> Source:
        rows = data.read(source, schema, labels=True, skip_bad_rows=skip_bad_rows)
        with ThreadPoolExecutor(4) as pool:
            digests = list(pool.map(_digest, rows.files))
        parts = source if isinstance(source, list | tuple) else [source]
        on_disk = all(isinstance(part, str | Path) for part in parts)
        return cls(rows, digests, digests if on_disk else uuid.uuid4().hex, on_disk)

    def without(self, digests: set[str], skip_bad_rows: bool) -> Source | None:
        """This source less the files with these digests. None if nothing is left."""
        new = {file: d for file, d in zip(self.rows.files, self.digests, strict=True) if d not in digests}
        if len(new) == len(self.digests) or not self.on_disk:
            return self
        if not new:
            return None
        rows = data.read(list(new), self.rows.schema, labels=True, skip_bad_rows=skip_bad_rows)
        return Source(rows, list(new.values()), list(new.values()))


def open_sources(source: Any, schema: Schema, settings: Settings) -> dict[str, Source]:
    """By name: "data", and "validation" and "test" if the settings have them."""
    skip = settings.skip_bad_rows
    sources = {"data": Source.open(source, schema, skip)}
    for name, scored in {"validation": settings.validation, "test": settings.test}.items():
        if scored is not None:
            sources[name] = Source.open(scored, scoring_schema(scored, schema, skip), skip)
    return sources


def scoring_schema(source: Any, schema: Schema, skip_bad_rows: bool) -> Schema:
    """The schema for rows that are only scored, which need not have the columns that steer training."""
    rows = data.read(source, schema, skip_bad_rows=skip_bad_rows, serving=True)
    if schema.weight and data.WEIGHT not in rows.columns:
        logger.warning(f'{rows.name} has no column "{schema.weight}", so every row weighs the same.')
    return dataclasses.replace(
        schema,
        time=None,
        weight=schema.weight if data.WEIGHT in rows.columns else None,
        group=schema.group if data.GROUP in rows.columns or schema.task == "ranking" else None,
    )


def _digest(path: Path) -> str:
    """A file's bytes and partition values, so that a renamed or copied file is still the same one."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr(partitions_of(path)).encode())
    return digest.hexdigest()[:32]
