"""Ranking from positives alone: each one is compared with the same row for other, random items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfctr.errors import InputError
from tfctr.pipeline.schema_options import feature_names
from tfctr.preprocessing.encoded_rows import Chunk, EncodedRows, take
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.preprocessing.vocabulary import FIRST_VALUE
from tfctr.settings import Settings
from tfctr.terminal import logger

CATALOGUE_FILE = "catalogue.npz"


def positives(chunk: Chunk) -> np.ndarray:
    return chunk["labels"] > 0 if "labels" in chunk else np.ones(len(chunk["ids"]), bool)


@dataclass(frozen=True)
class Catalogue:
    """Each item's encoded `slots`, as last seen: its own id first, then its features. Sorted by id."""

    slots: np.ndarray
    ids: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[EncodedRows], encoder: FeatureEncoder, settings: Settings) -> Catalogue:
        names = [feature.name for feature in encoder.schema.features]
        item, *features = feature_names(
            encoder.schema, [settings.item or "", *(settings.item_features or ())]
        )
        slots_of = {name: np.flatnonzero(encoder.slot_columns == index) for index, name in enumerate(names)}
        if settings.item_features is None:
            features = _follow_item(next(iter(parts[0])), slots_of, item)
            logger.info(f"Columns that go with a sampled item: {', '.join(features) or 'none'}.")
        slots = np.concatenate([slots_of[name] for name in dict.fromkeys([item, *features])])
        size = encoder.fields_of[item][0].size
        ids, values = np.full((size, len(slots)), -1, np.int32), np.ones((size, len(slots)), np.float32)
        for chunk in (chunk for rows in parts for chunk in rows):
            items = chunk["ids"][:, slots[0]]
            ids[items] = chunk["ids"][:, slots]
            if "values" in chunk:
                values[items] = chunk["values"][:, slots]
        seen = ids[:, 0] >= 0
        if seen.sum() < 2:
            raise InputError(f'"{item}" holds only one item, so there is no negative to sample.')
        return cls(slots, ids[seen], values[seen])

    def save(self, folder: Path) -> None:
        np.savez(folder / CATALOGUE_FILE, slots=self.slots, ids=self.ids, values=self.values)

    @classmethod
    def load(cls, folder: Path) -> Catalogue | None:
        if not (folder / CATALOGUE_FILE).exists():
            return None
        with np.load(folder / CATALOGUE_FILE) as arrays:
            return cls(**arrays)

    def with_negatives(self, chunk: Chunk, count: int, random: np.random.Generator) -> Chunk:
        """Each positive row, followed by `count` copies for other items, as a group of its own."""
        groups = np.repeat(np.flatnonzero(positives(chunk)), count + 1)
        rows, sampled = take(chunk, groups), np.flatnonzero(np.arange(len(groups)) % (count + 1))
        own = np.searchsorted(self.ids[:, 0], rows["ids"][sampled, self.slots[0]])
        others = (own + random.integers(1, len(self.ids), len(sampled))) % len(self.ids)
        rows["ids"][sampled[:, None], self.slots] = self.ids[others]
        if "values" in rows:
            rows["values"][sampled[:, None], self.slots] = self.values[others]
        rows["labels"] = np.ones(len(groups), np.float32)
        rows["labels"][sampled] = 0
        return {**rows, "groups": groups}


def _follow_item(chunk: Chunk, slots_of: dict[str, np.ndarray], item: str) -> list[str]:
    """The columns that differ between items, but hardly ever between two rows of one item."""
    ids = chunk["ids"][np.argsort(chunk["ids"][:, slots_of[item][0]], kind="stable")]
    items = ids[:, slots_of[item][0]]
    same_item = (items[1:] == items[:-1]) & (items[1:] >= FIRST_VALUE)
    random_other = np.random.default_rng(0).permutation(ids)

    def follows(slots: np.ndarray) -> bool:
        within = (ids[1:, slots] != ids[:-1, slots]).any(axis=1)[same_item].mean()
        return bool(within < 0.02 * (ids[:, slots] != random_other[:, slots]).any(axis=1).mean())

    return [name for name, slots in slots_of.items() if name != item and same_item.any() and follows(slots)]
