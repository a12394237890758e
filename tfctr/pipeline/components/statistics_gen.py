"""StatisticsGen: count the rows that the model will learn from."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfctr.data import TIME
from tfctr.data.ahead import read_ahead
from tfctr.distributed.workers import Workers
from tfctr.pipeline.artifacts import Artifact, Store
from tfctr.pipeline.components.example_gen import Examples
from tfctr.pipeline.rows.keys import TRAIN, VALIDATION
from tfctr.preprocessing.statistics import compute_statistics
from tfctr.schema import Schema
from tfctr.terminal import progress


def statistics_gen(
    store: Store, examples: Examples, schema: Schema, with_validation: bool, workers: Workers | None = None
) -> Artifact:
    """`with_validation` if the last fit learns from the validation share too, whose ids then need rows."""
    last_split = VALIDATION if with_validation else TRAIN

    def batches() -> Iterator[pa.RecordBatch]:
        with progress("Counting", sum(examples.rows.values()) - examples.rows["test"]) as advance:
            for batch, splits in examples.split_batches():
                if (learnt := splits <= last_split).any():
                    yield _until(batch.filter(learnt), examples.about["latest_time"])
                advance(len(batch))

    def build(folder: Path) -> dict[str, Any]:
        return {"rows": compute_statistics(read_ahead(batches()), schema, folder, workers).rows}

    return store.get("StatisticsGen", [examples.artifact.key, with_validation], build)


def _until(batch: pa.RecordBatch, latest: float | None) -> pa.RecordBatch:
    """A stray time would make every other value look as if it had long been forgotten."""
    if latest is None:
        return batch
    return batch.set_column(
        batch.schema.get_field_index(TIME), TIME, pa.array(batch[TIME].to_numpy().clip(max=latest))
    )
