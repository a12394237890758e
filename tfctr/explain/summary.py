"""What matters to a model over a whole log, from a sample of bounded size."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.data import GROUP
from tfctr.errors import InputError
from tfctr.explain.importance import LOSS_NAMES, permutation_importance
from tfctr.explain.parts import pair_strengths, split_slices
from tfctr.explain.slicing import Encoded
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoded_rows import batch_of
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.preprocessing.strings import fingerprint_column


@dataclasses.dataclass(frozen=True)
class Summary:
    rows: int  # in the log
    sampled: int
    loss: str  # the name of what `importance` measures
    importance: dict[str, float] | None  # largest first; None without labels
    pairs: list[tuple[str, str, float]]  # (field, field, strength), strongest first


def summarize(
    model: Any,
    encoder: FeatureEncoder,
    rows: Iterable[pa.RecordBatch],
    sample: int = 20_000,
    predict: Callable[[Encoded], np.ndarray] | None = None,
) -> Summary:
    """Permutation importance and pair strengths over a random `sample` of rows from `tfctr.data.read`.

    `predict` scores encoded rows in the model's place.
    """
    chosen, count = _sample(rows, sample, by_group=encoder.schema.task == "ranking")
    chunk = encode_chunk(encoder.encode, chosen)
    batch, importance, pairs = batch_of(chunk), None, []
    if "labels" in chunk:
        targets = chunk["labels"], chunk.get("weights"), chunk.get("groups")
        importance = permutation_importance(predict or model, encoder, batch, *targets)
    if (strengths := pair_strengths(model, batch)) is not None:
        names = encoder.layout.names
        pairs = [(names[f], names[g], float(strengths[f, g])) for f, g in np.argwhere(np.triu(strengths))]
    pairs.sort(key=lambda pair: -pair[2])
    return Summary(count, len(chosen), LOSS_NAMES[encoder.schema.task], importance, pairs)


def split_rows(
    model: Any, encoder: FeatureEncoder, rows: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Every row's `Contributions.to_arrow`, as a stream. Rows count from 1."""
    first = 1
    for batch in rows:
        for part in split_slices(model, encoder.encode(batch)):
            yield part.to_arrow(first)
            first += len(part.bias)


def row_at(rows: Iterable[pa.RecordBatch], number: int) -> pa.RecordBatch:
    """One row, counted from 1."""
    before = 0
    for batch in rows:
        if before < number <= before + len(batch):
            return batch.slice(number - before - 1, 1)
        before += len(batch)
    raise InputError(f"There is no row {number:,}: the data has {before:,} rows.")


def _sample(rows: Iterable[pa.RecordBatch], size: int, by_group: bool) -> tuple[pa.RecordBatch, int]:
    """The rows with the smallest random keys, and the number of all rows. A group's rows share a key."""
    random, chosen, keys, count = np.random.default_rng(0), None, np.empty(0, np.int64), 0
    for batch in rows:
        count += len(batch)
        if by_group and GROUP in batch.schema.names:
            drawn = fingerprint_column(batch[GROUP])
        else:
            drawn = random.integers(2**63, size=len(batch))
        # Plain text, or the sample would hold on to the dictionary of every batch.
        columns = [x.dictionary_decode() if pa.types.is_dictionary(x.type) else x for x in batch.columns]
        plain = pa.record_batch(columns, names=batch.schema.names)
        keys = np.concatenate([keys, drawn])
        smallest = np.lexsort((random.random(len(keys)), keys))[:size]
        chosen = (plain if chosen is None else pa.concat_batches([chosen, plain])).take(smallest)
        keys = keys[smallest]
    if chosen is None:
        raise InputError("The data has no rows to explain.")
    return chosen, count
