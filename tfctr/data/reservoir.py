"""A random sample of a stream of rows whose length is not known."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tfctr.values.columns import decoded

_SEED = 0x5A3B1E  # Not 0: a log that was generated from the same seed would be sampled by its values.


class Reservoir:
    """Keeps about `size` rows, in order. Each row's chance of being kept is `share`."""

    def __init__(self, size: int) -> None:
        self.size, self.seen, self.share = size, 0, 1.0
        self._random = np.random.default_rng(_SEED)
        self._held: list[tuple[pa.RecordBatch, np.ndarray]] = []

    def add(self, batch: pa.RecordBatch, among: np.ndarray | None = None) -> None:
        """Offer a batch's rows, or only those marked in `among`."""
        rows = np.arange(len(batch)) if among is None else np.flatnonzero(among)
        self.seen += len(rows)
        self.share = min(self.share, self.size / max(self.seen, 1))
        lots = self._random.random(len(rows))
        if (kept := lots < self.share).any():
            self._held.append((decoded(batch.take(rows[kept])), lots[kept]))
            if sum(len(lots) for _, lots in self._held) > 2 * self.size:
                self._thin()

    def batches(self) -> list[pa.RecordBatch]:
        self._thin()
        return [batch for batch, _ in self._held]

    def _thin(self) -> None:
        marked = [(batch, lots, lots < self.share) for batch, lots in self._held]
        self._held = [(batch.filter(kept), lots[kept]) for batch, lots, kept in marked if kept.any()]
