"""Peak memory of `tfctr train` as a log grows tenfold, and of counting a column of distinct values."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import FOLDER, cached, command, criteo_log, ours

_VOCABULARY = 0.01  # Small enough that a million rows show every id many times.
_CHUNK_ROWS = 1_000_000


def training_peak(folder: Path, model: str, rows: int) -> int:
    data = criteo_log(folder, rows, vocabulary=_VOCABULARY)
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        output = Path(scratch, "model")
        found = command(
            "train",
            data,
            "--schema",
            "criteo",
            "--model",
            model,
            "--epochs",
            1,
            "--no-search",
            "--output",
            output,
        )
        table_rows = ours("table_size", model=output)["table_rows"]
    print(
        f"train {model}, {rows:>10,} rows: peak {found['peak_bytes'] / 1e6:,.0f} MB, "
        f"{found['seconds']:.0f} s, {table_rows:,} table rows",
        flush=True,
    )
    return found["peak_bytes"]


def write_distinct(path: Path, values: int) -> None:
    with pyarrow.csv.CSVWriter(path, pa.schema({"id": pa.uint64()})) as writer:
        for start in range(0, values, _CHUNK_ROWS):
            numbers = np.arange(start, min(start + _CHUNK_ROWS, values), dtype=np.uint64)
            # An odd multiplier scrambles the order, and keeps different numbers different.
            writer.write(pa.table({"id": numbers * np.uint64(0x9E3779B97F4A7C15)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["train", "count"])
    parser.add_argument("--model", default="fm")
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the smaller log")
    parser.add_argument("--values", type=int, default=50_000_000, help="in the counted column")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="keeps the data between runs")
    options = parser.parse_args()
    if options.only != "count":
        small, large = (training_peak(options.folder, options.model, options.rows * n) for n in (1, 10))
        print(f"Ten times the rows take {large / small:.2f} times the memory. The aim is at most 1.3.")
    if options.only != "train":
        values = options.values
        data = cached(options.folder / f"distinct-{values}.csv", lambda path: write_distinct(path, values))
        found = ours("count_values", data=data)
        print(
            f"Counting {values:,} distinct values: peak {found['peak_bytes'] / 1e9:.2f} GB, "
            f"{found['seconds']:.0f} s. The aim is under 4 GB."
        )


if __name__ == "__main__":
    main()
