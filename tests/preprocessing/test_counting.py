from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfctr.preprocessing import counting


@pytest.mark.parametrize("part_bytes", [2**28, 2**14], ids=["in one go", "in parts"])
def test_counts_add_up(tmp_path, monkeypatch, part_bytes):
    monkeypatch.setattr(counting, "PART_BYTES", part_bytes)
    folder = tmp_path / "a [folder]*'"
    folder.mkdir()
    owners, values, counts = np.random.default_rng(0).integers(1, [3, 900, 5], (5000, 3)).T
    rows = pa.table([owners.astype(np.int32), values.astype(str), counts], schema=counting.COUNTS)
    with pa.ipc.new_stream(str(folder / "partial"), counting.COUNTS) as writer:
        writer.write_table(rows, max_chunksize=700)
    counting.add_up(folder / "partial", folder / "counts.parquet")

    expected = Counter()
    for owner, value, count in zip(owners, values, counts, strict=True):
        expected[owner, str(value)] += count
    found = pq.ParquetFile(folder / "counts.parquet").read().to_pylist()
    assert sorted(tuple(row.values()) for row in found) == sorted((*key, n) for key, n in expected.items())
