"""Files whose latest rows a run does not learn, and a later warm start does.

Those rows are too recent for their label, or are only validated on. An export notes, by each such file's
digest, the time up to which it has learnt it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import pyarrow as pa

from tfctr.data import TIME
from tfctr.errors import InputError
from tfctr.pipeline.job import Job
from tfctr.pipeline.sources import Source


class Remainder:
    """Each file's rows after the time up to which it has been learnt. Reading them fills in `latest`."""

    def __init__(self, source: Source, learnt_until: Mapping[str, float]) -> None:
        self._source, self.learnt_until = source, learnt_until
        self.name, self.skipped = source.rows.name, 0
        self.latest: dict[str, float] = {}  # each file's last time, by digest
        self._earliest: dict[str, float] = {}  # of its rows that were not yet learnt

    @classmethod
    def of(cls, job: Job) -> Remainder | None:
        """None if every file is learnt whole. They are then read together, which is faster."""
        source = job.sources["data"]
        begun = {digest: time for digest, time in _left_by_start(job).items() if digest in source.digests}
        in_part = begun or job.settings.label_delay or not job.refits
        return cls(source, begun) if in_part and source.on_disk and job.schema.time else None

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        whole = self._source.rows
        for file, digest in zip(whole.files, self._source.digests, strict=True):
            for batch in (rows := whole.of_file(file)):
                times = batch[TIME].to_numpy()
                if (later := times > self.learnt_until.get(digest, -math.inf)).any():
                    self.latest[digest] = float(times.max(initial=self.latest.get(digest, -math.inf)))
                    self._earliest[digest] = min(times[later].min(), self._earliest.get(digest, math.inf))
                    yield batch if later.all() else batch.filter(later)
            self.skipped += rows.skipped
        if not self.latest:
            raise InputError(f"{self.name} has no {'good ' * bool(self.skipped)}rows to learn from.")

    def all_after(self, cutoff: float) -> list[str]:
        """The digests of the files that have no row to learn up to that time."""
        return [digest for digest in self._source.digests if self._earliest.get(digest, math.inf) > cutoff]

    def unfinished(self, cutoff: float) -> dict[str, float]:
        """As in `Published.unfinished_files`, for a run that learns these rows up to the time `cutoff`."""
        later = (digest for digest, latest in self.latest.items() if latest > cutoff)
        return {digest: max(float(cutoff), self.learnt_until.get(digest, -math.inf)) for digest in later}


def unfinished_elsewhere(job: Job) -> dict[str, float]:
    """The start's unfinished files that this run is not given, and so leaves as they are."""
    given = job.sources["data"].digests
    return {digest: time for digest, time in _left_by_start(job).items() if digest not in given}


def _left_by_start(job: Job) -> dict[str, float]:
    return job.start.unfinished_files if job.start else {}
