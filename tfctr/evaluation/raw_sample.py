"""A bounded sample of the rows that are being scored, as they were read, for the report."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, take, thinned
from tfctr.data import GROUP, LABEL
from tfctr.features.strings import fingerprint_column
from tfctr.tasks.base import Task
from tfctr.tasks.label import label_array
from tfctr.values.columns import decoded

SCORED_ROWS = 50_000  # the most that a report looks at
_RAW_ROWS, _RAW_CELLS = 20_000, 1_000_000


class RawSample:
    """Takes an equal share of each batch, since a file may be sorted. There are about `rows` in all."""

    def __init__(self, task: Task, rows: int, slots: int) -> None:
        self._task, self._batches, self._places = task, list[pa.RecordBatch](), list[np.ndarray]()
        self._most = min(_RAW_ROWS, SCORED_ROWS // task.scored_copies, max(_RAW_CELLS // slots, 1))
        self._share = self._most / rows

    def watch(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        start, task = 0, self._task
        for whole in batches:
            yield whole
            batch = positive_rows(whole) if task.positives_only else whole
            groups = fingerprint_column(batch[GROUP]) if task.by_group and not task.positives_only else None
            rows = thinned(len(batch), int(len(whole) * self._share) + 1, groups)
            self._batches.append(decoded(batch.take(rows)))
            self._places.append(start + rows)
            start += len(batch)

    @property
    def raw(self) -> pa.RecordBatch:
        return pa.concat_batches(self._batches)

    def of(self, scored: Chunk) -> Chunk:
        """The sample's rows among all that were scored. Each raw row is `task.scored_copies` of them."""
        copies = self._task.scored_copies
        return take(scored, (np.concatenate(self._places)[:, None] * copies + np.arange(copies)).ravel())


def positive_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """In a log with no labels, that is every row."""
    return batch.filter(label_array(batch[LABEL]) > 0) if LABEL in batch.schema.names else batch
