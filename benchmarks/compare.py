"""Time tfctr beside xLearn and DeepCTR, on the same generated rows, cores and model size.

`make peers` installs them. Every measurement is a fresh process, and the two sides take turns. A ratio is
the peer's median time over tfctr's. To use fewer cores, start this under `taskset`.

fm, ffm, deepfm, deepfm-bf16   training alone, on 1M encoded rows. FM and FFM are tuned on validation rows,
                               on both sides; DeepFM is scored at its best epoch on them.
whole-fm, -ffm, -deepfm        4M rows of raw text to a saved model, and to predictions: whole commands
ingest                         2M rows of raw text, Parquet or libffm text to encoded rows
startup                        help, and a mistyped option
"""

import argparse
import dataclasses
import functools
import json
import math
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import encoded_training
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from encoded_training import DIMS, HELD_OUT_ROWS, Work
from harness import FOLDER, PEER_PYTHON, CommandError, Measurement, cached, command, criteo_log, ours, peer
from worker import HIDDEN_UNITS, log_loss

from tfctr.data.presets import CRITEO

Sides = Mapping[str, Callable[[], Measurement]]

_POLICIES = {"deepfm": "float32", "deepfm-bf16": "mixed_bfloat16"}
_CASES = ["fm", "ffm", *_POLICIES, *(f"whole-{model}" for model in DIMS), "ingest", "startup"]
_FIGURES = {
    "peak_bytes": lambda size: f"peak {size / 1e6:6,.0f} MB",
    "log_loss": lambda loss: f"log loss {loss:.4f}",
    "model_bytes": lambda size: f"model and optimizer {size / 1e6:,.0f} MB",
}


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.folder, self.failures = options, options.folder.resolve(), 0

    def run(self) -> None:
        cases = self.options.cases
        policies = [_POLICIES[case] for case in cases if case in _POLICIES]
        for case in dict.fromkeys("deepfm" if case in _POLICIES else case for case in cases):
            if case in DIMS:
                self.training(self.work(case, 1_000_000), not self.options.no_tune, policies)
            elif case.startswith("whole-"):
                self.whole_commands(self.work(case.removeprefix("whole-"), 4_000_000))
            else:
                getattr(self, case)()

    def work(self, model: str, rows: int, epochs: int = 3) -> Work:
        given = {name: getattr(self.options, name) for name in ("dim", "rows", "epochs", "fields", "ids")}
        default = Work(self.folder, model, DIMS[model], rows, epochs)
        return dataclasses.replace(default, **{name: value for name, value in given.items() if value})

    def training(self, work: Work, tune: bool, policies: list[str], repeats: int = 3) -> None:
        if work.model != "deepfm" and work.xlearn_bytes > self.options.largest_gb * 1e9:
            print(f"\n{work}\n  skipped: xLearn's model would take {work.xlearn_bytes / 1e9:.1f} GB")
        else:
            self.compare(str(work), encoded_training.sides(work, tune, policies), repeats)

    def whole_commands(self, work: Work) -> None:
        model, dim, name = work.model, work.dim, "DeepCTR" if work.model == "deepfm" else "xLearn"
        data = criteo_log(self.folder, work.rows)
        test = criteo_log(self.folder, min(work.rows, HELD_OUT_ROWS), seed=2)
        flags = ["--schema", "criteo", "--model", model, "--embedding-dim", dim]
        flags += ["--epochs", work.epochs, "--no-early-stopping"]
        flags += ["--hidden-units", ",".join(map(str, HIDDEN_UNITS))] * (model == "deepfm")
        settings = {} if model == "deepfm" else encoded_training.headline_settings(name, work)

        def predict(folder: Path, rows: Path) -> Measurement:
            (output := folder / "predictions.csv").unlink(missing_ok=True)
            if folder.name == "tfctr":
                return command("predict", folder / "model", rows, "--output", output)
            return peer("predict", model=model, dim=dim, data=rows, folder=folder, output=output)

        def train(folder: Path) -> Measurement:
            shutil.rmtree(folder)  # No run may find the artifacts of the one before.
            folder.mkdir()
            if is_ours := folder.name == "tfctr":
                found = command("train", data, *flags, "--no-search", "--output", folder / "model")
            else:
                given = {"epochs": work.epochs, "settings": settings}
                found = peer("train", model=model, dim=dim, data=data, folder=folder, **given) | given
            predict(folder, test)
            predictions = np.loadtxt(folder / "predictions.csv", skiprows=int(is_ours))
            return found | {"log_loss": log_loss(np.loadtxt(test, usecols=0, delimiter="\t"), predictions)}

        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            folders = [Path(scratch, side) for side in (name, "tfctr")]
            for folder in folders:
                folder.mkdir()
            title = f"{model}: k={dim}, {work.rows:,} rows of raw text to"
            training = {folder.name: functools.partial(train, folder) for folder in folders}
            if self.compare(f"{title} a model, {work.epochs} epoch(s)", training):
                predicting = {folder.name: functools.partial(predict, folder, data) for folder in folders}
                self.compare(f"{title} predictions", predicting)

    def ingest(self) -> None:
        work = self.work("ffm", 2_000_000)
        text = criteo_log(self.folder, work.rows)
        parquet = cached(text.with_suffix(".parquet"), functools.partial(_write_parquet, text))
        for kind, data in {"raw text": text, "Parquet": parquet, "libffm text": work.text("train")}.items():
            sides = {} if kind == "libffm text" else {"pandas": functools.partial(peer, "ingest", data=data)}
            for way in ("library", "pipeline"):
                sides[f"tfctr {way}"] = functools.partial(ours, f"ingest_by_{way}", data=data)
            self.compare(f"ingest: {work.rows:,} rows of {kind}", sides)

    def startup(self) -> None:
        statuses = {"--help": 0, "train --help": 0, "train --epohcs 3": 2}
        sides = {f"tfctr {w}": functools.partial(command, *w.split(), status=s) for w, s in statuses.items()}
        self.compare("startup", sides, repeats=9)

    def compare(self, title: str, sides: Sides, repeats: int = 3) -> bool:
        """Run the sides in turn, and report each. A peer comes first. Returns whether every run succeeded."""
        print(f"\n{title}", flush=True)
        try:
            rounds = [[run() for run in sides.values()] for _ in range(self.options.repeats or repeats)]
        except CommandError as error:
            print(f"  failed: {error}", flush=True)
            self.failures += 1
            return False
        rows = [_summary(title, side, runs) for side, *runs in zip(sides, *rounds, strict=True)]
        for row in rows:
            if row is not rows[0] and not rows[0]["side"].startswith("tfctr"):
                row["ratio"] = rows[0]["seconds"] / row["seconds"]
            print(_line(row), flush=True)
            if self.options.save:
                with self.options.save.open("a") as file:
                    print(json.dumps(row), file=file)
        return True


def _summary(title: str, side: str, runs: list[Measurement]) -> Measurement:
    measured = [key for key in ("seconds", *_FIGURES) if key in runs[0]]
    medians = {key: statistics.median(run[key] for run in runs) for key in measured}
    times = [run["seconds"] for run in runs]
    return {"case": title, "side": side, **medians, "times": times, "settings": runs[0].get("settings")}


def _line(row: Measurement) -> str:
    spread = f"({min(row['times']):.2f} to {max(row['times']):.2f})"
    ratio = f"{row['ratio']:.2f}x" if "ratio" in row else ""
    figures = "   ".join(show(row[key]) for key, show in _FIGURES.items() if key in row)
    return f"  {row['side']:30}{row['seconds']:7.2f} s {spread:19}{ratio:>7}   {figures}"


def _write_parquet(text: Path, path: Path) -> None:
    types = {name: pa.string() for name in CRITEO.columns if name.startswith("C")}
    table = pyarrow.csv.read_csv(
        text,
        pyarrow.csv.ReadOptions(column_names=list(CRITEO.columns)),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True),
    )
    pyarrow.parquet.write_table(table, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=lambda text: text.split(","), default=_CASES, help="default: all")
    for name in ("rows", "repeats", "epochs", "fields", "ids", "dim"):
        parser.add_argument(f"--{name}", type=int, help="in place of each case's own")
    parser.add_argument("--no-tune", action="store_true", help="reuse the headline shape's settings")
    largest = math.floor(0.6 * psutil.virtual_memory().total / 1e9)
    parser.add_argument("--largest-gb", type=float, default=largest, help="skip larger xLearn models")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="keeps data and tuning between runs")
    parser.add_argument("--save", type=Path, help="append the results to this file, as JSON lines")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(_CASES):
        parser.error(f"There is no case {', '.join(sorted(unknown))}. Choose from {', '.join(_CASES)}.")
    if options.cases != ["startup"] and not PEER_PYTHON.exists():
        parser.error("The peers are not installed. Run `make peers`.")
    comparison = Comparison(options)
    comparison.run()
    sys.exit(bool(comparison.failures))


if __name__ == "__main__":
    main()
