"""Test AUC of a model trained on the first half of a log, then warm-started on the second, then on both.

The log is generated, in Criteo's format. In its second half, and in the test rows, a third of the ids of
the six largest columns have new names. With --criteo FOLDER it is that folder's train.tsv and test.tsv.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from harness import FOLDER, cached, criteo_log, ours, print_row

from tfctr.data.presets import CRITEO

_LARGEST = ("C3", "C4", "C12", "C16", "C21", "C24")


def with_new_ids(log: Path) -> Path:
    def write(path: Path) -> None:
        rows = pyarrow.csv.read_csv(
            log,
            pyarrow.csv.ReadOptions(column_names=list(CRITEO.columns)),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(CRITEO.columns, pa.string())),
        )
        for name in _LARGEST:  # An id starts with a hexadecimal digit.
            renamed = pc.replace_substring_regex(rows[name], "^([0-4])", r"new\1")
            rows = rows.set_column(rows.column_names.index(name), name, renamed)
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        pyarrow.csv.write_csv(rows, path, options)

    return cached(log.with_name(f"new-ids-{log.name}"), write)


def planted(rows: int, seed: int) -> list[Path]:
    """Two halves and the test rows."""
    first, second, test = (
        criteo_log(FOLDER, count, 3 * seed + i) for i, count in enumerate([rows // 2, rows // 2, rows // 5])
    )
    return [first, with_new_ids(second), with_new_ids(test)]


def halves_of(folder: Path, scratch: Path) -> list[Path]:
    lines = (folder / "train.tsv").read_bytes().splitlines(keepends=True)
    (first := scratch / "first.tsv").write_bytes(b"".join(lines[: len(lines) // 2]))
    (second := scratch / "second.tsv").write_bytes(b"".join(lines[len(lines) // 2 :]))
    return [first, second, folder.resolve() / "test.tsv"]


def compare(files: list[Path], model: str | None, seed: int, scratch: Path) -> list[float]:
    first, second, test = files
    options = {"schema": "criteo", "test": test, "model": model, "seed": seed}
    daily = scratch / "daily"
    return [
        ours("train", trees=False, data=first, output=daily, **options)["auc"],
        ours("train", trees=False, data=second, output=daily, warm_start=daily, **options)["auc"],
        ours("train", trees=False, data=[first, second], **options)["auc"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=3, help="each has its own rows")
    parser.add_argument("--models", nargs="+", default=["default", "fm", "ffm"])
    parser.add_argument("--criteo", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    print_row("model", "seed", "first half", "warm start", "both", "both − warm start")
    print_row(*["---"] * 6)
    for model in options.models:
        gaps = []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
                scratch = Path(folder)
                files = halves_of(options.criteo, scratch) if options.criteo else planted(options.rows, seed)
                first, warm, both = compare(files, None if model == "default" else model, seed, scratch)
            gaps.append(both - warm)
            print_row(model, str(seed), *(f"{auc:.4f}" for auc in (first, warm, both, both - warm)))
        print_row(model, "mean", "", "", "", f"{statistics.mean(gaps):.4f}")


if __name__ == "__main__":
    main()
