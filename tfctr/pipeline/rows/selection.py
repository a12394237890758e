"""Which of the rows that were read a run leaves out, and why."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfctr.errors import InputError
from tfctr.pipeline.job import Job, NothingNewError
from tfctr.pipeline.rows import recognition
from tfctr.pipeline.rows.keys import BAD, TOO_RECENT, TRAIN, RowKeys
from tfctr.pipeline.rows.outliers import find_outliers
from tfctr.pipeline.rows.times import period_of
from tfctr.serving.lineage import Part


class Selected(NamedTuple):
    latest: float | None  # the log's last time
    newest: float  # A later row is too recent for its label.
    set_aside: list[Part]  # those that were among the rows
    warnings: list[str]


def select_rows(keys: RowKeys, parts: Sequence[Part], job: Job) -> Selected:
    """Mark the rows that are not to be used. Raises NothingNewError if a retrain is left with none."""
    warnings = [
        f"{copy.name} has the very rows of {original.name}, so it is left out."
        for copy, original in recognition.mark_copied_parts(keys, parts)
    ]
    aside = recognition.mark_set_aside(
        keys, parts, [part for one in job.set_aside for part in one.parts], job.store
    )
    digests = [*job.files_set_aside, *(part.digest for part in aside)]
    if TRAIN not in keys.splits:
        raise NothingNewError(
            "All of the rows are set aside", digests, is_all=not job.start or not job.sources["data"].on_disk
        )
    latest, newest = period_of(keys)[1] if job.schema.time else None, np.inf
    if latest is not None and job.settings.label_delay:
        newest = latest - job.settings.label_delay
        for batch in keys.batches():
            keys.splits[batch["row"][batch["time"] > newest]] = TOO_RECENT
        if not job.start and TRAIN not in keys.splits:
            raise InputError(
                "--label-delay leaves no rows: all of them are within that time of the latest. "
                "Add older rows, or shorten it."
            )
    if job.start and not job.trains_again:
        recognition.mark_seen(keys, parts, job.start, job.store)
    if TRAIN not in keys.splits:
        late = ", or is too recent for its label" if job.settings.label_delay else ""
        raise NothingNewError(f"Every row has been trained on{late}", digests)
    _mark_outliers(keys, parts, job)
    return Selected(latest, newest, aside, warnings)


def unfinished_parts(keys: RowKeys, parts: Sequence[Part], until: float, job: Job) -> dict[str, float]:
    """By digest, the time up to which a part is trained on, where its later rows are left for a later run."""
    earlier = job.start.unfinished_files if job.start else {}
    later: set[int] = set()
    for batch in keys.batches(TOO_RECENT) if until < np.inf else ():
        later.update(np.unique(batch["part"][batch["time"] > until]).tolist())
    digests = (parts[index].digest for index in sorted(later))
    return {digest: max(float(until), earlier.get(digest, -np.inf)) for digest in digests}


def _mark_outliers(keys: RowKeys, parts: Sequence[Part], job: Job) -> None:
    for outlier in list(find_outliers(keys, job.schema)):
        if not job.settings.skip_bad_rows:
            part, span = next(
                p for p in zip(parts, recognition.spans_of(parts), strict=True) if outlier.row < p[1].stop
            )
            raise InputError(
                f'{part.name}, row {outlier.row - span.start + 1:,}, column "{outlier.column}": '
                f"{outlier.value:g} is so far beyond the other rows, which go up to {outlier.usual:g}, "
                "that it would decide the model.\nFix or cap the value, or pass --skip-bad-rows."
            )
        keys.splits[outlier.row] = BAD
