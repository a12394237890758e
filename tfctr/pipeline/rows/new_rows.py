"""The rows that the published model has not seen: a sample by day and by file, with its predictions."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, batch_of, take
from tfctr.pipeline.components.example_gen import Examples, with_splits
from tfctr.pipeline.job import Job
from tfctr.pipeline.rows.keys import GATE, Keys, RowKeys
from tfctr.pipeline.rows.recognition import spans_of
from tfctr.pipeline.rows.times import DAY, period_of
from tfctr.preprocessing.catalogue import load_task
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.saved_model.published import Published
from tfctr.serving.lineage import Part
from tfctr.values.columns import decoded

_MOST_SCORED, _MOST_DESCRIBED = 1_000_000, 100_000  # rows in all; more would add little
_MOST_DAYS, _FEWEST_A_DAY = 31, 500  # Beyond these, the rows are judged as one day.


@dataclass
class NewRows:
    """Those of one day in one file."""

    whole: Part
    first: int  # counted within the file
    last: int = 0
    scored: list[Chunk] = field(default_factory=list)
    described: list[Chunk] = field(default_factory=list)  # fewer, with "rows": each slot's row of the table
    raw: list[pa.RecordBatch] = field(default_factory=list)  # as few, as they were read

    @property
    def part(self) -> Part:
        return _between(self.whole, self.first, self.last + 1)


def new_parts(keys: RowKeys, parts: Sequence[Part]) -> Iterator[Part]:
    for part, span in zip(parts, spans_of(parts), strict=True):
        if (is_new := keys.splits[span] <= GATE).any():
            yield _between(part, int(is_new.argmax()), part.rows - int(is_new[::-1].argmax()))


def sample_by_day(job: Job, examples: Examples, keys: RowKeys, model: Published) -> list[list[NewRows]]:
    """The days in order, each as its files."""
    encoder, random = model.predictor.encoder, np.random.default_rng(0)
    task = load_task(model.assets, encoder, job.settings.negatives)
    count, spans = keys.count(), spans_of(examples.parts)
    scored_share = _MOST_SCORED / count / task.copies

    def add(found: NewRows, batch: pa.RecordBatch, rows: np.ndarray) -> None:
        rows = random.permutation(rows)  # A file may be sorted.
        raw, few = (
            batch.take(rows[: int(len(rows) * scored_share) + 1]),
            len(rows) * _MOST_DESCRIBED // count + 1,
        )
        chunk = encode_chunk(lambda some: encoder.encode(some, count_cuts=False), raw)
        chunk = task.for_training(chunk, random)
        scored: Chunk = {key: chunk[key] for key in ("labels", "weights") if key in chunk}
        scored["predictions"], ids = model.predict(batch_of(chunk)), chunk["ids"][:few]
        table_rows = np.where(ids < 0, -1, ids + encoder.layout.offsets[encoder.layout.slot_fields])
        found.scored.append(scored)
        found.described.append({**take(scored, np.arange(len(ids))), "rows": table_rows})
        found.raw.append(decoded(raw[:few]))

    days: dict[int, dict[int, NewRows]] = defaultdict(dict)
    batches = (pair for pair in with_splits(examples.batches("data"), keys) if (pair[1] <= GATE).any())
    day_of = _days(job, keys, count)
    for (batch, splits), own in zip(batches, keys.batches(), strict=True):
        index, places, own_days = int(own["part"][0]), np.flatnonzero(splits <= GATE), day_of(own)
        for day in np.unique(own_days).tolist():
            numbers = own["row"][own_days == day] - spans[index].start
            found = days[day].setdefault(index, NewRows(examples.parts[index], int(numbers[0])))
            found.last = int(numbers[-1])
            add(found, batch, places[own_days == day])
    return [list(days[day].values()) for day in sorted(days)]


def _days(job: Job, keys: RowKeys, count: int) -> Callable[[Keys], np.ndarray]:
    """A function that numbers the rows' days."""
    served = job.lineage.served
    if not job.schema.time:  # Where the last run had one new file, each file is a day.
        is_daily = bool(served and len(served.parts) == 1)
        return lambda batch: batch["part"] * is_daily
    first, last = period_of(keys)
    # Counted back from the latest row, and not by the date, since a log's day may end at any hour.
    days = int((last - first) / DAY + (1 if (last - first) % DAY == 0 else 0.5))
    days = days if 1 < days <= min(_MOST_DAYS, count / _FEWEST_A_DAY) else 1
    return lambda batch: -((last - batch["time"]) // DAY).clip(0, days - 1).astype(int)


def _between(part: Part, start: int, stop: int) -> Part:
    return part if stop - start > 0.99 * part.rows else dataclasses.replace(part, new=(start, stop))
