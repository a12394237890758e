"""The items that an `--item` model draws its negatives from, raw on disk and encoded in memory."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import feather

from tfctr import data
from tfctr.chunks import Chunk, concatenate, take
from tfctr.errors import check_format_version
from tfctr.tasks.base import Task
from tfctr.tasks.retrieval import Retrieval

if TYPE_CHECKING:
    from tfctr.preprocessing.encoder import FeatureEncoder

FORMAT_VERSION = 1
CATALOGUE_FILE = "catalogue.arrow"
OWN_ITEM = "own item"  # in a chunk: the place of each row's item in the catalogue
_ITEMS_AT_ONCE = 50_000


def positives(chunk: Chunk) -> np.ndarray:
    return chunk["labels"] > 0 if "labels" in chunk else np.ones(len(chunk["ids"]), bool)


def write_items(items: pa.Table, folder: Path) -> None:
    """A row an item, as it was logged: its id first, then its features. Any encoder can encode those."""
    versioned = items.replace_schema_metadata({"format_version": str(FORMAT_VERSION)})
    feather.write_feather(versioned, folder / CATALOGUE_FILE, compression="zstd")


def has_items(folder: Path) -> bool:
    return (folder / CATALOGUE_FILE).exists()


def read_items(folder: Path) -> pa.Table:
    items = feather.read_table(file := folder / CATALOGUE_FILE)
    check_format_version(int(items.schema.metadata[b"format_version"]), FORMAT_VERSION, str(file))
    return items


@dataclass(frozen=True)
class Catalogue:
    """Each item's encoded `slots`: its own id first, then its features."""

    slots: np.ndarray
    encoded: Chunk  # "ids" and perhaps "values", [items, slots]
    encoder: FeatureEncoder
    items: pa.Table  # as they were logged
    columns: list[str]  # those of them that the encoder has

    @classmethod
    def load(cls, folder: Path, encoder: FeatureEncoder) -> Catalogue:
        """The folder's items, as `encoder` sees them."""
        items, names = read_items(folder), [feature.name for feature in encoder.schema.features]
        own = [name for name in items.column_names if name in names]
        slots = np.concatenate([slots_of(encoder, name) for name in own])
        (blank,) = data.read({name: [None] for name in names}, encoder.schema, labels=False)

        def encode(part: pa.RecordBatch) -> Chunk:
            others = blank.take(np.zeros(len(part), int))
            rows = pa.record_batch({name: (part if name in own else others)[name] for name in names})
            return {key: array[:, slots] for key, array in encoder.encode(rows, count_cuts=False).items()}

        return cls(slots, concatenate(map(encode, items.to_batches(_ITEMS_AT_ONCE))), encoder, items, own)

    def __len__(self) -> int:
        return len(self.encoded["ids"])

    def places(self, chunk: Chunk) -> np.ndarray:
        """Where each row's item is. The items are in the order of their ids in the folder's own encoder."""
        return np.searchsorted(self.encoded["ids"][:, 0], chunk["ids"][:, self.slots[0]])

    def with_negatives(self, chunk: Chunk, count: int, random: np.random.Generator) -> Chunk:
        """Each positive row, followed by `count` copies for other items, as a group of its own.

        With an encoder other than the folder's own, the chunk must have `OWN_ITEM`.
        """
        groups = np.repeat(np.flatnonzero(positives(chunk)), count + 1)
        rows, sampled = take(chunk, groups), np.flatnonzero(np.arange(len(groups)) % (count + 1))
        own = (chunk[OWN_ITEM] if OWN_ITEM in chunk else self.places(chunk))[groups[sampled]]
        others = (own + random.integers(1, len(self), len(sampled))) % len(self)
        for key, array in self.encoded.items():
            rows[key][sampled[:, None], self.slots] = array[others]
        rows["ids"] = np.asarray(self.encoder.rematched(rows["ids"]))
        rows["labels"] = np.ones(len(groups), np.float32)
        rows["labels"][sampled] = 0
        return {**rows, "groups": groups}


def slots_of(encoder: FeatureEncoder, name: str) -> np.ndarray:
    return np.flatnonzero(encoder.slot_columns == list(encoder.fields_of).index(name))


def load_task(folder: Path, encoder: FeatureEncoder, negatives: int = 4) -> Task:
    """The encoder's task or, if the folder has a catalogue, retrieval from it."""
    return (
        Retrieval(Catalogue.load(folder, encoder), negatives)
        if has_items(folder)
        else encoder.schema.objective
    )
