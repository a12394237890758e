"""Test scores of `tfctr.train` with no tuning, as a Markdown table: mean ± standard deviation over seeds.

DATA_FOLDER holds criteo/{train,test}.tsv, avazu/{train,test}.csv and movielens/{ratings,movies}.csv.
The seconds are those of a whole fresh process.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import dense_log
import pyarrow.csv
from harness import ours, print_row

from tfctr.data.movielens import every_fifth
from tfctr.registry import MODELS

_LOGS = {"criteo": "tsv", "avazu": "csv"}
_MEASURES = {"auc": "AUC", "log_loss": "log loss", "rmse": "RMSE"}


def print_scores(name: str, seeds: int, model: str | None, **options: Any) -> None:
    runs = [ours("train", model=model, seed=seed, **options) for seed in range(seeds)]

    def cell(key: str, digits: int) -> str:
        if key not in runs[0]:
            return ""
        values = [run[key] for run in runs]
        spread = f" ± {statistics.stdev(values):.{digits}f}" if seeds > 1 else ""
        return f"{statistics.mean(values):.{digits}f}{spread}"

    print_row(name, model or "default", *(cell(key, 4) for key in _MEASURES), cell("seconds", 0))


def print_movielens(ratings_file: Path, seeds: int) -> None:
    ids = ["userId", "movieId"]
    ratings = pyarrow.csv.read_csv(ratings_file).select([*ids, "rating"])
    with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
        files = {"data": Path(folder, "train.csv"), "test": Path(folder, "test.csv")}
        for rows, path in zip(every_fifth(ratings), files.values(), strict=True):
            pyarrow.csv.write_csv(rows, path)
        print_scores("movielens", seeds, "fm", label="rating", task="regression", categorical=ids, **files)


def print_dense(movielens: Path, negatives: int, models: list[str], seeds: int) -> None:
    with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
        files = dense_log.write(movielens, Path(folder), negatives)
        options = {"label": dense_log.LABEL, "categorical": dense_log.COLUMNS, **files}
        for model in models:
            print_scores("dense", seeds, None if model == "default" else model, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--seeds", type=int, default=3)
    sets, models = [*_LOGS, "movielens", "dense"], ["default", "fm", "ffm", "deepfm"]
    parser.add_argument("--data", nargs="+", choices=sets, default=sets)
    parser.add_argument(
        "--models", nargs="+", choices=["default", *MODELS], default=models, help="for the click logs"
    )
    parser.add_argument("--negatives", type=int, default=2, help="for each click of the dense log")
    options = parser.parse_args()
    headers = ["data", "model", *_MEASURES.values(), "seconds a run"]
    print_row(*headers)
    print_row(*["---"] * len(headers))
    for name in options.data:
        folder = options.folder.resolve() / name
        if name == "movielens":
            print_movielens(folder / "ratings.csv", options.seeds)
            continue
        if name == "dense":
            print_dense(folder.with_name("movielens"), options.negatives, options.models, options.seeds)
            continue
        files = {"data": folder / f"train.{_LOGS[name]}", "test": folder / f"test.{_LOGS[name]}"}
        for model in options.models:
            print_scores(name, options.seeds, None if model == "default" else model, schema=name, **files)


if __name__ == "__main__":
    main()
