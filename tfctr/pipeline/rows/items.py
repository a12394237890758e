"""For ranking from positives alone: the items that negatives are drawn from, and their columns."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk
from tfctr.errors import InputError
from tfctr.evaluation.raw_sample import positive_rows
from tfctr.features.base import FIRST_VALUE
from tfctr.features.strings import pack
from tfctr.pipeline.components.example_gen import Examples
from tfctr.pipeline.rows.keys import VALIDATION
from tfctr.pipeline.schema_options import feature_names
from tfctr.preprocessing.catalogue import has_items, read_items, slots_of
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.published import Published
from tfctr.settings import Settings
from tfctr.terminal import logger
from tfctr.values.columns import decoded


def collect_items(
    examples: Examples,
    train: EncodedRows,
    encoder: FeatureEncoder,
    settings: Settings,
    start: Published | None,
) -> pa.Table:
    """Every item of a positive row, as last seen, in the order of their ids.

    A warm start keeps the old items that are still in the vocabulary. Otherwise an item that nobody chooses
    any more would never be a negative again, and would keep its high score for good.
    """
    item, *features = feature_names(encoder.schema, [settings.item or "", *(settings.item_features or ())])
    old = read_items(start.assets) if start and has_items(start.assets) else None
    old_columns = old.column_names if old and old.column_names[0] == item else []
    if settings.item_features is None:
        features = old_columns[1:] if old_columns else _follow_item(next(iter(train)), encoder, item)
        logger.info(f"Columns that go with a sampled item: {', '.join(features) or 'none'}.")
    columns = list(dict.fromkeys([item, *features]))

    kept = []
    if old and set(columns) <= set(old_columns):
        kept = [old.select(columns).filter(_item_ids(old, encoder) >= FIRST_VALUE)]
    elif old:
        logger.warning("The item's columns have changed, so negatives come from this run's items alone.")
    for rows in _chosen_items(examples, columns):
        kept.append(rows)
        if sum(map(len, kept)) > 2 * encoder.fields_of[item][0].size:  # That bounds the memory.
            kept = [_last_of_each(kept, encoder)]
    if len(items := _last_of_each(kept, encoder)) < 2:
        raise InputError(f'"{item}" holds only one item, so there is no negative to sample.')
    return items


def _chosen_items(examples: Examples, columns: list[str]) -> Iterator[pa.Table]:
    """These columns of the positive rows for training and validation."""
    batches = (batch.filter(splits <= VALIDATION) for batch, splits in examples.split_batches())
    of_file = examples.batches("validation") if examples.has_file("validation") else ()
    for batch in itertools.chain(batches, of_file):
        yield pa.table(decoded(positive_rows(batch).select(columns)))


def _last_of_each(parts: Iterable[pa.Table], encoder: FeatureEncoder) -> pa.Table:
    rows = pa.concat_tables(parts)
    _, from_the_end = np.unique(_item_ids(rows, encoder)[::-1], return_index=True)
    return rows.take(len(rows) - 1 - from_the_end)


def _item_ids(rows: pa.Table, encoder: FeatureEncoder) -> np.ndarray:
    return encoder.ids_of(rows.column_names[0], pack(rows.column(0).combine_chunks()).unpack())


def _follow_item(chunk: Chunk, encoder: FeatureEncoder, item: str) -> list[str]:
    """The columns that differ between items, but hardly ever between two rows of one item."""
    (item_slot,) = slots_of(encoder, item)
    ids = chunk["ids"][np.argsort(chunk["ids"][:, item_slot], kind="stable")]
    items = ids[:, item_slot]
    same_item = (items[1:] == items[:-1]) & (items[1:] >= FIRST_VALUE)
    random_other = np.random.default_rng(0).permutation(ids)

    def follows(slots: np.ndarray) -> bool:
        within = (ids[1:, slots] != ids[:-1, slots]).any(axis=1)[same_item].mean()
        return bool(within < 0.02 * (ids[:, slots] != random_other[:, slots]).any(axis=1).mean())

    others = [name for name in encoder.fields_of if name != item]
    return [name for name in others if same_item.any() and follows(slots_of(encoder, name))]
