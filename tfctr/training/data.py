"""The encoded rows that a model trains on, as the Transform component leaves them in a folder."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.preprocessing.catalogue import load_task
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.preprocessing.encoder import FeatureEncoder

SETS = "train", "validation", "recent", "held-out"
PLACES_FILE, OLD_ROWS_FILE, TIMES_FILE = "validation-places.npy", "old-rows.npy", "times"


class Transformed:
    """The encoder, and the rows as the loss sees them.

    Their weights average 1, and a regression's labels are standardised. `calibration` is the scale and
    shift that turn a perfect score for them into the true one. `recent` is a sample of the latest rows.
    """

    def __init__(self, folder: Path, about: dict[str, Any], negatives: int) -> None:
        self.folder, self.about, self.encoder = folder, about, FeatureEncoder.load(folder)
        self.task = load_task(folder, self.encoder, negatives)
        sets = (EncodedRows(folder / name) for name in SETS)
        self.train, self.validation, self.recent, self.held_out = sets
        self.bounds: list[Any] | None = self.about["bounds"]
        self.calibration: list[Any] = self.about["calibration"]

    @property
    def validation_places(self) -> np.ndarray | None:
        """Which rows of the log the validation rows are. None if they are a file's, or are put in groups."""
        return np.load(path) if (path := self.folder / PLACES_FILE).exists() else None

    @property
    def scored_blocks(self) -> np.ndarray:
        """The validation rows that a run's scores are on."""
        return self.validation.segments(np.random.default_rng(0))[0]

    @property
    def luck(self) -> float:
        """About the share of the validation loss that choosing among a few options gains by chance."""
        return 3 / max(len(self.validation), 100)

    def times(self, name: str) -> np.ndarray | None:
        """Those of the "train" or "validation" rows, if the log has any."""
        path = self.folder / name / TIMES_FILE
        return np.memmap(path, np.float64, "r") if path.exists() and path.stat().st_size else None

    @cached_property
    def old_rows(self) -> np.ndarray:
        """For a warm start: each table row's place in the old model, or -1."""
        return np.load(self.folder / OLD_ROWS_FILE)
