"""ExampleGen: parse the log once, decide which rows to use, and split them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.data import GROUP, TIME, WEIGHT
from tfctr.data.ahead import read_ahead
from tfctr.data.on_cluster import mapped
from tfctr.data.table import BATCH_ROWS
from tfctr.errors import InputError
from tfctr.evaluation.raw_sample import positive_rows
from tfctr.pipeline.artifacts import Artifact
from tfctr.pipeline.job import Job
from tfctr.pipeline.rows import repeats
from tfctr.pipeline.rows.keys import (
    BAD,
    COPY,
    GATE,
    KEYS,
    SEEN,
    SET_ASIDE,
    TOO_RECENT,
    TRAIN,
    VALIDATION,
    LabelKeys,
    RowKeys,
    keys_of,
    placed,
    read_batches,
)
from tfctr.pipeline.rows.recognition import KEYS_FILE
from tfctr.pipeline.rows.selection import select_rows, unfinished_parts
from tfctr.pipeline.rows.splitting import Splitter
from tfctr.pipeline.sources import part_name
from tfctr.preprocessing.leakage import find_leaks
from tfctr.schema import Schema
from tfctr.serving.lineage import Part
from tfctr.terminal import logger, progress
from tfctr.values.times import like_serial_dates

_COUNTED = "counted"  # the folder for the rows that a log of counts stands for


class Examples:
    """Typed rows: those of DATA with the split of each, and those of the validation and test files."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact, self.about = artifact, artifact.about
        self.rows: dict[str, int] = self.about["rows"]
        self.parts = [Part(**part) for part in self.about["parts"]]
        self._split_name = f"{_COUNTED}/data" if self.about["counts"] else "data"

    @property
    def keys(self) -> RowKeys:
        """Those of the rows of `split_batches`."""
        return RowKeys((self.artifact.path / self._split_name).with_name(KEYS_FILE))

    def split_batches(self, mapped: bool = False) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        return with_splits(self.batches(self._split_name, mapped), self.keys)

    def batches(self, name: str, mapped: bool = False) -> Iterator[pa.RecordBatch]:
        """The rows of "data" as they were logged, or of the "validation" or "test" file.

        `mapped` batches are read only where they are touched.
        """
        path = self.artifact.path / f"{name}.arrow"
        return iter(pa.ipc.open_stream(pa.memory_map(str(path)))) if mapped else read_batches(path)

    def has_file(self, name: str) -> bool:
        return (self.artifact.path / f"{name}.arrow").exists()


def with_splits(
    batches: Iterable[pa.RecordBatch], keys: RowKeys
) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    start = 0
    for batch in batches:
        yield batch, np.array(keys.splits[start : (start := start + len(batch))])


def example_gen(job: Job) -> Examples:
    settings = job.settings.only(
        "seed", "item", "label_delay", "skip_bad_rows", "forget_after", "refit", "platt"
    )
    job = dataclasses.replace(job, settings=settings)
    splitter = Splitter(job.schema, settings.seed, by_group=bool(job.schema.group) and not settings.item)
    inputs = {
        "sources": {name: source.key for name, source in job.sources.items()},
        "schema": job.schema.get_config(),
        "options": settings.given,
        "start": job.start and [job.start.key, job.trains_again],
        "set aside": [part.digest for aside in job.set_aside for part in aside.parts],
    }
    examples = Examples(job.store.get("ExampleGen", inputs, lambda folder: _build(folder, job, splitter)))
    counts = ", ".join(f"{rows:,} {name}" for name, rows in examples.rows.items() if rows)
    logger.info(f"Rows: {counts}.")
    return examples


def _build(folder: Path, job: Job, splitter: Splitter) -> dict[str, Any]:
    others = {name: source.rows for name, source in job.sources.items() if name != "data"}
    # The small files go first, so that a fault in one shows before the long read.
    files = {name: _write(folder / f"{name}.arrow", rows) for name, rows in others.items()}
    if job.task.by_group:
        for name, file_rows in others.items():
            if not any(len(positive_rows(batch)) for batch in read_batches(folder / f"{name}.arrow")):
                raise InputError(f"{file_rows.name} has no label above 0, so there are no positives to rank.")
    logged, parts = _read_log(folder, job)
    for source in job.sources.values():
        source.check_unchanged()
    if job.settings.label_delay or job.settings.forget_after:
        _require_seconds(next(read_batches(folder / "data.arrow")), job.schema)

    selected = select_rows(logged, parts, job)
    keys, repeated, counts = logged, None, None
    if job.schema.trials and not splitter.by_group:
        counts = repeats.trials_a_piece(logged)
    elif job.schema.weight and not job.task.by_group and not splitter.by_group:
        counts = repeats.events_a_piece(logged)
    if counts:
        keys = _spread_counts(folder, logged, counts)
    elif (
        not (splitter.gate_by_group or job.schema.trials)
        and (times := (repeated := repeats.Repeats.of(keys)).times_logged) > 1
    ):
        repeats.drop_copies(keys, times)
        selected.warnings.append(
            "Rows are logged more than once: those with the same features nearly always have the same "
            "label. The copies are left out."
        )
    cut = splitter.split(keys, repeated, validate="validation" not in files and not job.trains_again)

    used, left_out = _count(keys), _count(logged)
    if not used[TRAIN]:
        name = job.sources["data"].rows.name
        raise InputError(f"{name} has too few groups: none is left to train on. Leave --group out.")
    rows = {
        "train": used[TRAIN],
        "validation": files.get("validation", used[VALIDATION]),
        "held out": used[GATE],
        "test": files.get("test", 0),
        "trained on before": left_out[SEEN],
        "copies": left_out[COPY],
        "too recent for their label": left_out[TOO_RECENT],
        "set aside": left_out[SET_ASIDE],
        "skipped as bad": left_out[BAD] + sum(source.rows.skipped for source in job.sources.values()),
    }
    trained_until = cut.above if cut.by_time and not job.refits else selected.newest
    return {
        "rows": {name: int(count) for name, count in rows.items()},
        "parts": list(map(dataclasses.asdict, parts)),
        "unfinished": unfinished_parts(logged, parts, trained_until, job),
        "trained_until": float(trained_until),
        "set_aside": [part.digest for part in selected.set_aside],
        "test_part": _test_part(folder, job),
        "counts": bool(counts),
        "has_copies": bool(counts or (repeated and repeated.are_copies)),
        "latest_time": selected.latest,
        "label_ranges": {own.name: _label_range(LabelKeys(keys, own)) for own in job.task.labels},
        "label_means": {own.name: _label_mean(LabelKeys(keys, own)) for own in job.task.labels},
        "validation_by": "file" if "validation" in files else "time" if cut.by_time else "random",
        "warnings": selected.warnings,
        "leaks": find_leaks(read_ahead(_used_rows(logged)), job.schema),
    }


def _read_log(folder: Path, job: Job) -> tuple[RowKeys, list[Part]]:
    source, rows = job.sources["data"], 0
    parts: list[Part] = []
    digests = dict(zip(source.rows.files, source.digests, strict=True))
    with _writing_rows(folder) as write, progress("Reading") as advance:
        keyed = mapped(source.rows, functools.partial(_with_keys, job.schema), job.workers)
        for table, batches in itertools.groupby(keyed, lambda pair: pair[0]):
            first, fingerprint = rows, 0
            for _, (batch, keys) in batches:
                write(batch, placed(keys, rows, len(parts), GROUP in batch.schema.names))
                rows, fingerprint = rows + len(batch), (fingerprint + _sum_of(keys)) % 2**64
                advance(len(batch))
            name, digest = (part_name(table.path), digests[table.path]) if table.path else (table.name, "")
            parts.append(Part(name, digest or f"{fingerprint:016x}", rows - first, fingerprint))
    return RowKeys(folder / KEYS_FILE), parts


def _with_keys(schema: Schema, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    return batch, keys_of(batch, schema)


def _sum_of(keys: pa.RecordBatch) -> int:
    return int(keys["content"].to_numpy().sum())


def _test_part(folder: Path, job: Job) -> list[int] | None:
    """The test rows' number and fingerprint, which show if they were trained on in another format."""
    if "test" not in job.sources:
        return None
    sums = [
        (len(batch), _sum_of(keys_of(batch, job.schema))) for batch in read_batches(folder / "test.arrow")
    ]
    return [sum(column) % 2**64 for column in zip(*sums, strict=True)]


def _spread_counts(folder: Path, logged: RowKeys, events: tuple[float, float]) -> RowKeys:
    """Write each row once for each of the events that its weight counts, or for so many of them.

    `events` has that number for labels up to 0, and for those above.
    """
    logger.info("The rows count events, so each is divided among the splits as its events would be.")
    (folder / _COUNTED).mkdir()
    pairs = zip(
        with_splits(read_batches(folder / "data.arrow"), logged), read_batches(logged.file), strict=True
    )
    with _writing_rows(folder / _COUNTED) as write:
        done = 0
        for (batch, splits), keys in pairs:
            weights = batch[WEIGHT].to_numpy()
            pieces = np.ceil(weights / np.take(events, keys["label"].to_numpy() > 0)).astype(np.int64) * (
                splits == TRAIN
            )
            every = np.repeat(np.arange(len(batch)), pieces)
            for start in range(0, len(every), BATCH_ROWS):
                rows = every[start : start + BATCH_ROWS]
                shares, numbers = (
                    (weights[rows] / pieces[rows]).astype(np.float32),
                    done + np.arange(len(rows)),
                )
                write(
                    _with(batch.take(rows), {WEIGHT: shares}),
                    _with(keys.take(rows), {"row": numbers, "weight": shares}),
                )
                done += len(rows)
    return RowKeys(folder / _COUNTED / KEYS_FILE)


def _with(batch: pa.RecordBatch, columns: dict[str, np.ndarray]) -> pa.RecordBatch:
    return pa.record_batch(
        [columns.get(name, batch[name]) for name in batch.schema.names], schema=batch.schema
    )


@contextlib.contextmanager
def _writing_rows(folder: Path) -> Iterator[Any]:
    """A function that appends a batch and its keys. Every row's split starts as TRAIN."""
    with contextlib.ExitStack() as stack:
        keys_file = stack.enter_context(pa.ipc.new_stream(str(folder / KEYS_FILE), KEYS))
        splits, data = stack.enter_context((folder / KEYS_FILE).with_suffix(".splits").open("wb")), None

        def write(batch: pa.RecordBatch, keys: pa.RecordBatch) -> None:
            nonlocal data
            data = data or stack.enter_context(pa.ipc.new_stream(str(folder / "data.arrow"), batch.schema))
            data.write_batch(batch)
            keys_file.write_batch(keys)
            splits.write(bytes([TRAIN]) * len(batch))

        yield write


def _count(keys: RowKeys) -> np.ndarray:
    """The rows of each split."""
    starts = range(0, len(keys.splits), BATCH_ROWS)
    return sum(
        (np.bincount(keys.splits[i : i + BATCH_ROWS], minlength=BAD + 1) for i in starts), np.zeros(1, int)
    )


def _label_range(keys: RowKeys) -> list[float]:
    """The lowest and the highest label of the training rows that have any weight."""
    lowest, highest = np.inf, -np.inf
    for batch in keys.batches(TRAIN):
        labels = batch["label"][batch["weight"] > 0]
        lowest, highest = labels.min(initial=lowest), labels.max(initial=highest)
    return [float(lowest), float(highest)]


def _label_mean(keys: RowKeys) -> float:
    """Of all rows but the gate's."""
    sums = np.zeros(2)
    for batch in keys.batches(VALIDATION):
        sums += batch["weight"].astype(np.float64) @ batch["label"], batch["weight"].sum(dtype=np.float64)
    return float(sums[0] / (sums[1] or 1))


def _used_rows(keys: RowKeys) -> Iterator[pa.RecordBatch]:
    for batch, splits in with_splits(read_batches(keys.file.with_name("data.arrow")), keys):
        yield batch if (used := splits <= GATE).all() else batch.filter(used)


def _require_seconds(batch: pa.RecordBatch, schema: Schema) -> None:
    """Any number orders the rows, but a length of time needs its unit."""
    if TIME in batch.schema.names and like_serial_dates(batch[TIME].to_numpy()):
        raise InputError(
            f'The column "{schema.time}" is ambiguous: it may hold a spreadsheet\'s serial numbers for '
            "dates, or seconds. Write it as 2024-01-31 09:30:00, or as Unix time."
        )


def _write(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    first, rows = next(batches := iter(batches)), 0
    with pa.ipc.new_stream(str(path), first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)
            rows += len(batch)
    return rows
