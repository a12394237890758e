"""A version that an earlier run published, as a retrain sees it."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfctr.chunks import Chunk
from tfctr.preprocessing.catalogue import has_items
from tfctr.schema import Schema
from tfctr.serving.folders import PathLike, list_versions, resolve
from tfctr.serving.lineage import Part, is_trained
from tfctr.serving.metadata import assets_path, read_metadata

if TYPE_CHECKING:
    from tfctr.saved_model.predictor import ExportPredictor


class Published:
    def __init__(self, path: PathLike) -> None:
        self.version = resolve(path)
        self.metadata = read_metadata(self.version)
        self.schema = Schema.from_config(self.metadata["schema"])
        self.key: str = self.metadata["export_id"]
        # A model that was exported by hand has neither.
        self.training: dict[str, Any] = self.metadata["training"] if is_trained(self.metadata) else {}
        self.data: dict[str, Any] = self.metadata["data"] if self.training else {}

    @classmethod
    def newest_in(cls, directory: PathLike) -> Published | None:
        return cls(directory) if list_versions(directory) else None

    @cached_property
    def assets(self) -> Path:
        return assets_path(self.version)

    @cached_property
    def predictor(self) -> ExportPredictor:
        from tfctr.saved_model.predictor import load  # It imports TensorFlow.

        return load(self.version)

    def predict(self, batch: Chunk) -> np.ndarray:
        return self.schema.objective.as_predictions(self.predictor.score(batch))

    @property
    def statistics(self) -> dict[str, Any]:
        return dict(self.predictor.encoder.statistics)

    @property
    def bounds(self) -> list[Any] | None:
        """The lowest and the highest prediction. The model itself may need code that is not here."""
        return self.training.get("bounds") or (self.metadata["model"] or {}).get("config", {}).get("bounds")

    @property
    def has_trees(self) -> bool:
        return "trees" in (self.metadata["model"] or {}).get("config", {})

    @property
    def has_items(self) -> bool:
        return has_items(self.assets)

    @property
    def trained_files(self) -> list[dict[str, Any]]:
        """The parts that it has trained on to their end."""
        return self.data.get("files", [])

    @property
    def unfinished_files(self) -> dict[str, float]:
        """By digest, the time up to which it has trained on a part whose later rows were left."""
        return self.data.get("unfinished", {})

    @property
    def parts(self) -> list[Part]:
        """All that it has trained on, wholly or in part."""
        begun = self.data.get("begun") or [{"name": "", "digest": digest} for digest in self.unfinished_files]
        return [Part(**part) for part in (*self.trained_files, *begun)]

    @property
    def knows_its_rows(self) -> bool:
        """The first release recorded only files, and a model that was exported by hand not even those."""
        return "new" in self.data

    @property
    def newest_columns(self) -> dict[str, Any]:
        return self.data.get("newest_columns", {})

    @property
    def rows_trained(self) -> int:
        """Of a model that was exported by hand, the rows that its encoder saw."""
        return self.training.get("rows") or self.statistics.get("rows", 0)

    def describe_age(self) -> str:
        seconds = (datetime.now(UTC) - datetime.fromisoformat(self.metadata["exported"])).total_seconds()
        units = {"day": 86_400, "hour": 3600, "minute": 60}
        unit = next((unit for unit, length in units.items() if seconds >= length), "minute")
        count = int(seconds // units[unit])
        age = f"{count} {unit}{'s' * (count != 1)}" if count else "under a minute"
        return f"Version {self.version.name} is still served, and its model is {age} old."
