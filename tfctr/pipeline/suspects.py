"""Files that the gate found no signal in.

They are still unlearnt, so the next warm start would take them up again, and beside a good day's rows they
would pass. So each such refusal leaves a note in the work folder.
"""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from tfctr.pipeline.artifacts import key_of
from tfctr.pipeline.example_gen import Examples
from tfctr.pipeline.job import Job
from tfctr.terminal import logger
from tfctr.whole_files import replacing

_MOST_NAMED = 3


def note_suspects(job: Job, examples: Examples) -> None:
    """With a validation or test file, it may be that file's labels that are broken, so none is noted."""
    if not job.start or job.sources.keys() != {"data"}:
        return
    used = {path: digest for path, digest in _files(job).items() if digest not in examples.about["unused"]}
    # A file whose earlier rows passed the gate is suspect only if no other is.
    files = {path: d for path, d in used.items() if d not in job.start.unfinished_files} or used
    with replacing(_folder(job) / f"{key_of(sorted(files.values()))}.json") as note:
        note.write_text(json.dumps({"run": _run_key(job), "files": files}, indent=1), encoding="utf-8")


def without_suspects(job: Job) -> Job | None:
    """None if no file is left."""
    if not job.start:
        return job
    source, given = job.sources["data"], _files(job)
    notes = job.cluster.share(_notes_on(given, _folder(job)))  # Only the chief has them.
    suspects = {digest for note in notes.values() for digest in note["files"].values()}
    rest = source.without(suspects, job.settings.skip_bad_rows)
    # The refused run, made again, ends as it did, or is forced.
    if rest is source or any(note["run"] == _run_key(job) for note in notes.values()):
        return job
    files = [path for path, digest in given.items() if digest in suspects]
    named = ", ".join(files[:_MOST_NAMED]) + ", …" * (len(files) > _MOST_NAMED)
    logger.warning(
        f"Left out {len(files)} file(s) on which an earlier run was hardly better than a constant: {named}. "
        f"Mend their labels or, to learn them as they are, delete {', '.join(notes)}."
    )
    return dataclasses.replace(job, sources={**job.sources, "data": rest}) if rest else None


def _notes_on(given: dict[str, str], folder: Path) -> dict[str, Any]:
    """By path, the notes on these files. Once one file of a note is mended, the others are cleared too."""
    notes = {}
    for file in sorted(folder.glob("[!.]*.json")):
        note = json.loads(file.read_bytes())
        if any(given.get(path, digest) != digest for path, digest in note["files"].items()):
            file.unlink()
        elif not set(given.values()).isdisjoint(note["files"].values()):
            notes[str(file)] = note
    return notes


def _run_key(job: Job) -> str:
    return key_of([job.start and job.start.key, sorted(job.sources["data"].digests)])


def _files(job: Job) -> dict[str, str]:
    """Each file's digest, by its full path."""
    source = job.sources["data"]
    return {str(file.resolve()): d for file, d in zip(source.rows.files, source.digests, strict=True)}


def _folder(job: Job) -> Path:
    return job.settings.work_folder / "suspects"
