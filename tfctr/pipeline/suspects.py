"""Files that the gate found no signal in.

They are still unlearnt, so the next warm start would take them up again, and beside a good day's rows they
would pass. Each is noted in the work folder, as an empty file that is named by its digest.
"""

from __future__ import annotations

import dataclasses
from pathlib import Path

from tfctr.pipeline.example_gen import Examples
from tfctr.pipeline.job import Job
from tfctr.terminal import logger

_MOST_NAMED = 3


def note_suspects(job: Job, examples: Examples) -> None:
    """With a validation or test file, it may be that file's labels that are broken, so none is noted."""
    if job.start and job.sources.keys() == {"data"}:
        _folder(job).mkdir(exist_ok=True)
        for digest in {*job.sources["data"].digests} - examples.about["unfinished"].keys():
            (_folder(job) / digest).touch()


def without_suspects(job: Job) -> Job:
    """Files that are given with no others are tried again, so a rerun ends as the refused run did."""
    source = job.sources["data"]
    noted = [digest for digest in source.digests if job.start and (_folder(job) / digest).exists()]
    suspects = set(job.cluster.share(noted))  # Only the chief notes them.
    rest = source.without(suspects, job.settings.skip_bad_rows)
    if rest is None or rest is source:
        return job
    files = [str(file) for file in source.rows.files if file not in rest.rows.files]
    named = ", ".join(files[:_MOST_NAMED]) + ", …" * (len(files) > _MOST_NAMED)
    logger.warning(
        f"Left out {len(files)} file(s) on which an earlier run was hardly better than a constant: {named}. "
        f"Mend their labels or, to learn them as they are, delete {_folder(job)}."
    )
    return dataclasses.replace(job, sources={**job.sources, "data": rest})


def _folder(job: Job) -> Path:
    return job.settings.work_folder / "suspects"
