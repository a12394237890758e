"""Bounded samples of the evaluated rows, so that a report costs the same for any log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, take
from tfctr.data import LABEL
from tfctr.data.table import plain
from tfctr.pipeline.example_gen import Examples
from tfctr.pipeline.report.run import Run
from tfctr.pipeline.row_keys import GATE
from tfctr.pipeline.scoring import SAMPLED_NEGATIVES

SCORED_ROWS = 50_000
_RAW_ROWS, _RAW_CELLS, _RAW_BATCHES = 20_000, 1_000_000, 16


def thinned(count: int, most: int, groups: np.ndarray | None = None) -> np.ndarray:
    """The places of about `most` of `count` rows, the same each time. A group stays whole."""
    if count <= most:
        return np.arange(count)
    if groups is None:
        return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    mixed = groups.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.flatnonzero(mixed <= max(mixed.min(), np.uint64(2**64 * most // count)))


def thin(chunk: Chunk, most: int = SCORED_ROWS) -> Chunk:
    return take(chunk, thinned(len(chunk["labels"]), most, chunk.get("groups")))


@dataclass(frozen=True)
class Unseen:
    """Some of the gate's rows as they were read, and as they were scored.

    With sampled negatives, each raw row is a positive that stands for `copies` scored rows in a row.
    """

    raw: pa.RecordBatch
    scored: Chunk
    copies: int


def unseen_rows(run: Run) -> Unseen | None:
    """The rows come from batches all over the file, which may be sorted."""
    if (name := run.evaluation.gate_rows) is None:
        return None
    scored, copies = run.scored[name], 1 + SAMPLED_NEGATIVES if run.data.catalogue else 1
    batches, picks = zip(*_evaluated(run.examples, name, positives_only=copies > 1), strict=True)
    starts = np.cumsum([0, *map(len, picks)])  # of each batch's rows, among all that were scored
    spread = np.unique(np.linspace(0, len(batches) - 1, _RAW_BATCHES).round().astype(int))
    pool = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in spread])
    most = min(_RAW_ROWS, SCORED_ROWS // copies, max(_RAW_CELLS // run.data.encoder.layout.num_slots, 1))
    grouped = run.task == "ranking" and copies == 1
    chosen = pool[thinned(len(pool), most, scored["groups"][pool] if grouped else None)]
    parts = []
    for i in spread:
        own = chosen[(chosen >= starts[i]) & (chosen < starts[i + 1])] - starts[i]
        part = batches[i].take(picks[i][own])
        parts.append(pa.record_batch([plain(column) for column in part.columns], part.schema.names))
    scored_rows = (chosen[:, None] * copies + np.arange(copies)).ravel()
    return Unseen(pa.concat_batches(parts), take(scored, scored_rows), copies)


def _evaluated(
    examples: Examples, name: str, positives_only: bool
) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """Each batch that the Evaluator scored rows of, and those rows."""
    pairs = (
        ((batch, None) for batch in examples.batches(name, mapped=True))
        if name == "test"
        else examples.split_batches(mapped=True)
    )
    for batch, splits in pairs:
        rows = np.arange(len(batch)) if splits is None else np.flatnonzero(splits == GATE)
        if positives_only and LABEL in batch.schema.names:
            rows = rows[batch[LABEL].to_numpy()[rows] > 0]
        if len(rows):
            yield batch, rows
