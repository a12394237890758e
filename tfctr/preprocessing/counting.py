"""Adding up each batch's value counts, for more distinct values than fit in memory."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from tfctr import database

COUNTS = pa.schema([("vocabulary", pa.int32()), ("value", pa.string()), ("count", pa.int64())])
PART_BYTES = 256 * 2**20
_BYTES_A_GROUP = 64  # besides its text, in DuckDB's hash table
_SUM = "SELECT vocabulary, value, sum(count)::BIGINT AS count FROM part GROUP BY 1, 2"


def add_up(partial_counts: Path, target: Path) -> None:
    """From an Arrow stream of COUNTS to a Parquet file with each value once."""
    scratch = target.with_name("parts")
    with database.connect(spill=target.with_name("spill")) as db, pq.ParquetWriter(target, COUNTS) as writer:
        db.execute("SET preserve_insertion_order = false")
        for part in _parts(db, partial_counts, scratch):
            db.register("part", part)
            for batch in db.sql(_SUM).to_arrow_reader(2**17):
                writer.write_batch(batch.cast(COUNTS))
    shutil.rmtree(scratch, ignore_errors=True)


def _parts(db: Any, partial_counts: Path, scratch: Path) -> Iterator[pa.RecordBatchReader]:
    """The counts, split by their values' hash. DuckDB spills one large sum, yet may run out of memory."""

    def stream() -> pa.RecordBatchReader:
        return pa.ipc.open_stream(pa.OSFile(str(partial_counts)))

    parts = 1
    if partial_counts.stat().st_size > PART_BYTES / 2:
        db.register("counts", stream())
        size = f"approx_count_distinct(hash(vocabulary, value)) * (avg(strlen(value)) + {_BYTES_A_GROUP})"
        parts = math.ceil(db.sql(f"SELECT {size} FROM counts").fetchall()[0][0] / PART_BYTES)
    if parts == 1:
        yield stream()
        return
    db.register("counts", stream())
    split = f"SELECT *, hash(value) % {parts} AS part FROM counts"
    db.execute(f"COPY ({split}) TO $folder (FORMAT parquet, PARTITION_BY part)", {"folder": str(scratch)})
    for folder in scratch.iterdir():
        yield pyarrow.dataset.dataset(folder, COUNTS).scanner().to_reader()
