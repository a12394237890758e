"""ExampleGen: parse the log once, and split it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.data import LABEL, TIME
from tfctr.data.table import decoded
from tfctr.data.values.times import like_serial_dates
from tfctr.errors import InputError
from tfctr.pipeline.artifacts import Artifact
from tfctr.pipeline.job import Job
from tfctr.pipeline.splitting import GATE, KEYS, TOO_RECENT, TRAIN, VALIDATION, Splitter
from tfctr.pipeline.unfinished import Remainder
from tfctr.preprocessing.leakage import leaks
from tfctr.schema import Schema
from tfctr.terminal import logger, progress

_LEAK_SAMPLE = 10_000


class Examples:
    """Typed rows: those of DATA with the split of each, and those of the validation and test files."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact, self.about = artifact, artifact.about
        self.rows: dict[str, int] = self.about["rows"]

    def split_batches(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        with (self.artifact.path / "splits").open("rb") as splits:
            for batch in self.batches("data"):
                yield batch, np.frombuffer(splits.read(len(batch)), np.uint8)

    def batches(self, name: str) -> Iterator[pa.RecordBatch]:
        """The rows of "data", or of the "validation" or "test" file."""
        return _read(self.artifact.path / f"{name}.arrow")

    def has_file(self, name: str) -> bool:
        return (self.artifact.path / f"{name}.arrow").exists()


def example_gen(job: Job) -> Examples:
    settings, remainder = job.settings, Remainder.of(job)
    splitter = Splitter(job.schema, settings.seed, by_group=bool(job.schema.group) and not settings.item)
    inputs = {
        "sources": {name: source.key for name, source in job.sources.items()},
        "schema": job.schema.get_config(),
        "options": [settings.seed, splitter.by_group, settings.label_delay, settings.skip_bad_rows],
        "forgets": bool(settings.forget_after),
        "remainder": remainder and [remainder.learnt_until, job.refits],
    }
    examples = Examples(job.store.get("ExampleGen", inputs, lambda f: _build(f, job, splitter, remainder)))
    counts = ", ".join(f"{rows:,} {name}" for name, rows in examples.rows.items() if rows)
    logger.info(f"Rows: {counts}.")
    return examples


def _build(folder: Path, job: Job, splitter: Splitter, remainder: Remainder | None) -> dict[str, Any]:
    log, keys_file = remainder or job.sources["data"].rows, folder / "keys.arrow"
    others = {name: source.rows for name, source in job.sources.items() if name != "data"}
    # The small files go first, so that a fault in one shows before the long read.
    files = {name: _write(folder / f"{name}.arrow", rows) for name, rows in others.items()}
    if job.schema.task == "ranking":
        for name, file_rows in others.items():
            if not any(len(positive_rows(batch)) for batch in _read(folder / f"{name}.arrow")):
                raise InputError(f"{file_rows.name} has no label above 0, so there are no positives to rank.")
    total = _write(folder / "data.arrow", _noting_keys(log, splitter, keys_file))
    if job.settings.label_delay or job.settings.forget_after:
        _require_seconds(next(_read(folder / "data.arrow")), job.schema)
    plan = splitter.plan(keys_file, "validation" not in files, job.settings.label_delay)
    keys_file.unlink()

    counts, lowest, highest, sample = np.zeros(4, int), np.inf, -np.inf, []
    with (folder / "splits").open("wb") as file:
        for batch in _read(folder / "data.arrow"):
            splits = splitter.assign(batch, int(counts.sum()), plan)
            file.write(splits.data)
            counts += np.bincount(splits, minlength=4)
            if LABEL in batch.schema.names:
                labels = batch[LABEL].to_numpy()[splits == TRAIN]
                lowest, highest = labels.min(initial=lowest), labels.max(initial=highest)
            sample.append(decoded(batch.take(np.arange(0, len(batch), total // _LEAK_SAMPLE + 1))))
    if not counts[TRAIN]:
        raise InputError(f"{log.name} has too few groups: none is left to train on. Leave --group out.")
    if lowest == highest and not job.settings.item:
        raise InputError(
            f'{log.name}, column "{job.schema.label}": every training row has the label {lowest:g}. '
            "With one class only there is nothing to learn."
        )
    rows = {
        "train": counts[TRAIN],
        "validation": files.get("validation", counts[VALIDATION]),
        "held out": counts[GATE],
        "test": files.get("test", 0),
        "too recent for their label": counts[TOO_RECENT],
        "skipped as bad": log.skipped + sum(other.skipped for other in others.values()),
    }
    learnt_until = plan.above if plan.by_time and not job.refits else plan.newest
    return {
        "rows": {name: int(count) for name, count in rows.items()},
        "unfinished": remainder.unfinished(learnt_until) if remainder else {},
        "unused": remainder.all_after(plan.newest) if remainder else [],
        "validation_by": "file" if "validation" in files else "time" if plan.by_time else "random",
        "warnings": leaks(pa.Table.from_batches(sample), job.schema),
    }


def _require_seconds(batch: pa.RecordBatch, schema: Schema) -> None:
    """Any number orders the rows, but a length of time needs its unit."""
    if TIME in batch.schema.names and like_serial_dates(batch[TIME].to_numpy()):
        raise InputError(
            f'The column "{schema.time}" is ambiguous: it may hold a spreadsheet\'s serial numbers for '
            "dates, or seconds. Write it as 2024-01-31 09:30:00, or as Unix time."
        )


def _noting_keys(log: Iterable[pa.RecordBatch], splitter: Splitter, path: Path) -> Iterator[pa.RecordBatch]:
    """The log's batches. On the way, what decides each row's split is written to `path`."""
    with pa.ipc.new_stream(str(path), KEYS) as keys, progress("Reading") as advance:
        rows = 0
        for batch in log:
            keys.write_batch(splitter.keys(batch, rows))
            rows += len(batch)
            advance(len(batch))
            yield batch


def positive_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """In a log with no labels, that is every row."""
    return batch.filter(batch[LABEL].to_numpy() > 0) if LABEL in batch.schema.names else batch


def _write(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    first, rows = next(batches := iter(batches)), 0
    with pa.ipc.new_stream(str(path), first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)
            rows += len(batch)
    return rows


def _read(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        yield from pa.ipc.open_stream(file)
