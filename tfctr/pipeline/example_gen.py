"""ExampleGen: parse the log once, and split it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.data import LABEL
from tfctr.data.table import plain
from tfctr.errors import InputError
from tfctr.pipeline.artifacts import Artifact, Store
from tfctr.pipeline.sources import Source
from tfctr.pipeline.splitting import GATE, KEYS, TOO_RECENT, TRAIN, VALIDATION, Splitter
from tfctr.preprocessing.leakage import leaks
from tfctr.schema import Schema
from tfctr.settings import Settings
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


def example_gen(store: Store, sources: Mapping[str, Source], schema: Schema, settings: Settings) -> Examples:
    splitter = Splitter(schema, settings.seed, by_group=bool(schema.group) and not settings.item)
    inputs = {
        "sources": {name: source.key for name, source in sources.items()},
        "schema": schema.get_config(),
        "options": [settings.seed, splitter.by_group, settings.label_delay, settings.skip_bad_rows],
    }
    examples = Examples(store.get("ExampleGen", inputs, lambda f: _build(f, sources, splitter, settings)))
    counts = ", ".join(f"{rows:,} {name}" for name, rows in examples.rows.items() if rows)
    logger.info(f"Rows: {counts}.")
    return examples


def _build(
    folder: Path, sources: Mapping[str, Source], splitter: Splitter, settings: Settings
) -> dict[str, Any]:
    # The small files go first, so that a fault in one shows before the long read.
    files = {n: _write(folder / f"{n}.arrow", source.rows) for n, source in sources.items() if n != "data"}
    log, keys_file = sources["data"].rows, folder / "keys.arrow"
    with pa.ipc.new_stream(str(keys_file), KEYS) as keys, progress("Reading") as advance:

        def keyed() -> Iterator[pa.RecordBatch]:
            rows = 0
            for batch in log:
                keys.write_batch(splitter.keys(batch, rows))
                rows += len(batch)
                advance(len(batch))
                yield batch

        total = _write(folder / "data.arrow", keyed())
    plan, gate = splitter.plan(keys_file, "validation" not in sources, settings.label_delay)
    keys_file.unlink()

    counts, lowest, highest, sample = np.zeros(4, int), np.inf, -np.inf, []
    with (folder / "splits").open("wb") as file:
        for batch in _read(folder / "data.arrow"):
            splits = splitter.assign(batch, int(counts.sum()), plan, gate).astype(np.uint8)
            file.write(splits.data)
            counts += np.bincount(splits, minlength=4)
            if LABEL in batch.schema.names:
                labels = batch[LABEL].to_numpy()[splits == TRAIN]
                lowest, highest = labels.min(initial=lowest), labels.max(initial=highest)
            sample.append(_decoded(batch.take(np.arange(0, len(batch), total // _LEAK_SAMPLE + 1))))
    if not counts[TRAIN]:
        raise InputError(f"{log.name} has too few groups: none is left to train on. Leave --group out.")
    if lowest == highest and not settings.item:
        raise InputError(
            f'{log.name}, column "{splitter.schema.label}": every training row has the label {lowest:g}. '
            "With one class only there is nothing to learn."
        )
    rows = {
        "train": counts[TRAIN],
        "validation": files.get("validation", counts[VALIDATION]),
        "held out": counts[GATE],
        "test": files.get("test", 0),
        "too recent for their label": counts[TOO_RECENT],
        "skipped as bad": sum(source.rows.skipped for source in sources.values()),
    }
    return {
        "rows": {name: int(count) for name, count in rows.items()},
        "trained_until": plan["above"] if plan["by"] == "time" else None,
        "validation_by": "file" if "validation" in files else {"draw": "random", "time": "time"}[plan["by"]],
        "warnings": leaks(pa.Table.from_batches(sample), splitter.schema),
    }


def _decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A few rows, without the whole dictionaries that they point into."""
    return pa.record_batch(list(map(plain, batch.columns)), batch.schema.names)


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
