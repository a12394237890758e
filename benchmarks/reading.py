"""`tfctr inspect` as a log grows a thousandfold, and reading and encoding against another checkout."""

import argparse
import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from harness import FOLDER, HERE, cached, command, criteo_log, measure, print_row

from tfctr.data.presets import CRITEO

_SMALL_BYTES = 10**7
_READ = """
import json, sys, time
from tfctr.data import presets, read
start = time.perf_counter()
sum(map(len, read(sys.argv[1], presets.CRITEO, labels=True)))
print("measured:", json.dumps({"seconds": time.perf_counter() - start}))
"""


def write_copies(path: Path, source: Path, size: float) -> None:
    """The source's lines, over and over, up to about `size` bytes."""
    text = source.read_bytes()
    with path.open("wb") as file:
        while (room := int(size) - file.tell()) >= len(text):
            file.write(text)
        file.write(text[: text.rfind(b"\n", 0, room) + 1])


def time_inspect(log: Path, gigabytes: float, repeats: int) -> None:
    seconds = []
    with tempfile.TemporaryDirectory(dir=log.parent) as scratch:  # The large file is not worth keeping.
        for size in (_SMALL_BYTES, gigabytes * 1e9):
            write_copies(path := Path(scratch, "log.tsv"), log, size)
            runs = [command("inspect", path, "--label", "column_1")["seconds"] for _ in range(repeats)]
            seconds.append(
                max(runs) if seconds else min(runs)
            )  # The large file's first run may wait for the disk.
            print(f"inspect {size / 1e6:,.0f} MB: {', '.join(f'{run:.2f}' for run in runs)} s", flush=True)
    print(f"The large file takes at most {seconds[1] / seconds[0]:.1f} times as long. The aim is under 10.")


def write_as(path: Path, log: Path) -> None:
    """The log in the format that the path's name gives."""
    if path.suffix == ".gz":
        with log.open("rb") as text, pa.output_stream(path) as packed:
            shutil.copyfileobj(text, packed)
        return
    names = pyarrow.csv.ReadOptions(column_names=list(CRITEO.columns))
    table = pyarrow.csv.read_csv(log, names, pyarrow.csv.ParseOptions(delimiter="\t"))
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)  # It quotes all text.
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    else:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(
                json.dumps(row) + "\n" for batch in table.to_batches() for row in batch.to_pylist()
            )


def time_task(checkout: Path, task: str, data: Path) -> float:
    """With that checkout's own tfctr and its own tasks.py."""
    if task == "read":
        arguments = ["-c", _READ, data]
    else:
        arguments = [checkout / "benchmarks" / "tasks.py", task, json.dumps({"data": str(data)})]
    return measure(shutil.which("env"), f"PYTHONPATH={checkout}", sys.executable, *arguments)["seconds"]


def compare(log: Path, baseline: Path, repeats: int) -> None:
    work = [("read", log), ("ingest_by_library", log), ("ingest_by_pipeline", log)]
    for suffix in (".tsv.gz", ".csv", ".jsonl", ".parquet"):
        work.append(("read", cached(log.with_suffix(suffix), functools.partial(write_as, log=log))))
    print_row("task", "file", "baseline", "this checkout", "ratio")
    for task, data in work:
        rounds = [[time_task(side, task, data) for side in (baseline, HERE.parent)] for _ in range(repeats)]
        before, now = map(min, zip(*rounds, strict=True))
        print_row(task, data.suffix, f"{before:.2f} s", f"{now:.2f} s", f"{now / before:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--baseline", type=Path, help="a checkout to compare with, in place of timing inspect"
    )
    parser.add_argument("--gigabytes", type=float, default=10, help="of the larger file to inspect")
    parser.add_argument("--rows", type=int, default=500_000, help="to read and encode")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="keeps the data between runs")
    options = parser.parse_args()
    log = criteo_log(options.folder, options.rows)
    if options.baseline:
        compare(log, options.baseline.resolve(), options.repeats)
    else:
        time_inspect(log, options.gigabytes, options.repeats)


if __name__ == "__main__":
    main()
