"""Files whose latest rows a run did not learn, and a later warm start does."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from tfctr import data
from tfctr.pipeline.job import Job


class _Remainder(data.Rows):
    """The rows of each file that are later than the time up to which it has been learnt."""

    def __init__(self, whole: data.Rows, learnt_until: list[float]) -> None:
        vars(self).update(vars(whole))
        self._whole = whole
        self._by_file = [(f, whole.of_file(f), t) for f, t in zip(whole.files, learnt_until, strict=True)]

    def of_file(self, file: Path) -> data.Rows:
        return self._whole.of_file(file)

    def by_file(self) -> Iterator[tuple[Path, pa.RecordBatch]]:
        for file, rows, until in self._by_file:
            for batch in rows:
                if (later := batch[data.TIME].to_numpy() > until).any():
                    yield file, batch if later.all() else batch.filter(later)
        self.skipped = sum(rows.skipped for _, rows, _ in self._by_file)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (batch for _, batch in self.by_file())


def with_unlearnt_rows(job: Job) -> Job | None:
    """The job without the rows that its start has learnt. None if all the others are still too recent."""
    source, delay = job.sources["data"], job.settings.label_delay
    before = job.start.unfinished_files if job.start else {}
    job = dataclasses.replace(job, unfinished={d: t for d, t in before.items() if d not in source.digests})
    learnt_until = [before.get(digest, -math.inf) for digest in source.digests]
    resumes = not before.keys().isdisjoint(source.digests)
    if not source.on_disk or not job.schema.time or not (delay or resumes):
        return job
    rows = _Remainder(source.rows, learnt_until)
    if resumes:
        rest = dataclasses.replace(source, rows=rows, key=[source.key, learnt_until])
        job = dataclasses.replace(job, sources={**job.sources, "data": rest})
    if not delay:
        return job

    earliest, latest = math.inf, dict.fromkeys(rows.files, -math.inf)
    for file, batch in rows.by_file():
        times = batch[data.TIME].to_numpy()
        earliest, latest[file] = min(earliest, times.min()), max(latest[file], times.max())
    cutoff = float(max(latest.values()) - delay)
    if job.start and earliest > cutoff:
        return None
    unfinished = {
        digest: max(cutoff, until)
        for file, digest, until in zip(rows.files, source.digests, learnt_until, strict=True)
        if latest[file] > cutoff
    }
    return dataclasses.replace(job, unfinished=job.unfinished | unfinished)


def learnt_only_until(job: Job, cutoff: float) -> Job:
    """The job, for a run that only validated on its rows after `cutoff`."""
    source = job.sources["data"]
    if not source.on_disk:
        return job
    later = {file for file, _ in _Remainder(source.rows, [cutoff] * len(source.digests)).by_file()}
    unfinished = {
        d: cutoff for file, d in zip(source.rows.files, source.digests, strict=True) if file in later
    }
    return dataclasses.replace(job, unfinished=job.unfinished | unfinished)
