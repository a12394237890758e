"""A version that an earlier run published, as a retrain sees it."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from tfctr.schema import Schema
from tfctr.serving.folders import PathLike, list_versions, resolve
from tfctr.serving.metadata import assets_path, read_metadata


class Published:
    def __init__(self, path: PathLike) -> None:
        self.version = resolve(path)
        self.assets: Path = assets_path(self.version)
        self.metadata = read_metadata(self.version)
        self.schema = Schema.from_config(self.metadata["schema"])
        # A model that was exported by hand has none.
        self.training: dict[str, Any] = self.metadata.get("training", {})
        self.key: str = self.metadata["export_id"]

    @classmethod
    def newest_in(cls, directory: PathLike) -> Published | None:
        return cls(directory) if list_versions(directory) else None

    @cached_property
    def statistics(self) -> dict[str, Any]:
        return json.loads((self.assets / "statistics.json").read_text(encoding="utf-8"))

    @cached_property
    def fitted(self) -> dict[str, Any]:
        """What its encoder learnt about each feature."""
        return json.loads((self.assets / "encoder.json").read_text(encoding="utf-8"))["features"]

    @property
    def learnt_files(self) -> list[dict[str, str]]:
        return self.metadata.get("data", {}).get("files", [])

    @property
    def learnt_digests(self) -> set[str]:
        return {file["digest"] for file in self.learnt_files}

    @property
    def unfinished_files(self) -> dict[str, float]:
        """By digest, the time up to which a file was learnt, where its later rows were not."""
        return self.metadata.get("data", {}).get("unfinished", {})

    @property
    def rows_learnt(self) -> int:
        """Of a model that was exported by hand, the rows that its encoder saw."""
        return self.training.get("rows") or self.statistics.get("rows", 0)
