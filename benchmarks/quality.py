"""Test scores with no tuning, of `tfctr.train` and of its peers: mean ± standard deviation over seeds.

DATA_FOLDER holds criteo/{train,test}.tsv, avazu/{train,test}.csv and movielens/{ratings,movies}.csv.
Any other table is a folder with train.csv, test.csv and columns.toml, which has `label`, `task` and
`categorical`. The seconds are those of a whole fresh process.
"""

import argparse
import statistics
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import dense_log
import pyarrow.csv
from harness import Measurement, ours, peer, print_row

from tfctr.data import presets
from tfctr.data.movielens import every_fifth

_PEERS = ("catboost", "lightgbm", "xlearn", "myfm")
_MEASURES = {"auc": "AUC", "log_loss": "log loss", "rmse": "RMSE"}
_SETS = ("criteo", "avazu", "movielens", "dense")
Options = dict[str, Any]


def describe(name: str, data_folder: Path, scratch: Path) -> tuple[Options, Options]:
    """A table as `tfctr.train` takes it, and as the peers do."""
    folder = data_folder / name
    if name == "criteo":
        files = {"data": folder / "train.tsv", "test": folder / "test.tsv"}
        names = [feature.name for feature in presets.CRITEO.features]
        columns = {"label": "label", "names": ["label", *names], "categorical": names[13:]}
        return {**files, "schema": name}, files | columns
    files = {"data": folder / "train.csv", "test": folder / "test.csv"}
    if name == "avazu":
        names = pyarrow.csv.open_csv(files["data"]).schema.names
        ids = [column for column in names if column not in ("id", "click", "hour")]
        unused = [column for column in names if column == "id"]
        return {**files, "schema": name}, files | {"label": "click", "categorical": ids, "ignore": unused}
    if name == "movielens":
        options = _ratings(folder, scratch)
    elif name == "dense":
        files = dense_log.write(data_folder / "movielens", scratch, negatives=2)
        options = {**files, "label": dense_log.LABEL, "categorical": dense_log.COLUMNS}
    else:
        options = files | tomllib.loads((folder / "columns.toml").read_text(encoding="utf-8"))
    return options, options


def _ratings(folder: Path, scratch: Path) -> Options:
    ratings, movies = (pyarrow.csv.read_csv(folder / name) for name in ("ratings.csv", "movies.csv"))
    files, ids = {"data": scratch / "train.csv", "test": scratch / "test.csv"}, ["userId", "movieId"]
    for rows, path in zip(every_fifth(ratings), files.values(), strict=True):
        joined = rows.join(movies, "movieId", use_threads=False)
        pyarrow.csv.write_csv(joined.select([*ids, "genres", "rating"]), path)
    return files | {"label": "rating", "task": "regression", "categorical": ids, "multi_valued": ["genres"]}


def print_scores(data: str, model: str, runs: list[Measurement]) -> None:
    def cell(key: str, digits: int) -> str:
        if key not in runs[0]:
            return ""
        values = [run[key] for run in runs]
        spread = f" ± {statistics.stdev(values):.{digits}f}" if len(runs) > 1 else ""
        return f"{statistics.mean(values):.{digits}f}{spread}"

    print_row(data, model, *(cell(key, 4) for key in _MEASURES), cell("seconds", 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", nargs="+", default=_SETS, help=f"{', '.join(_SETS)}, or a table's folder")
    parser.add_argument("--models", nargs="+", default=["default", *_PEERS], help="peers, or tfctr's models")
    options = parser.parse_args()
    headers = ["data", "model", *_MEASURES.values(), "seconds a run"]
    print_row(*headers)
    print_row(*["---"] * len(headers))
    for name in options.data:
        with tempfile.TemporaryDirectory(prefix="tfctr-") as scratch:
            for_us, for_peers = describe(name, options.folder.resolve(), Path(scratch))
            for model in options.models:
                runs = [
                    peer(model, "default_models.py", seed=seed, **for_peers)
                    if model in _PEERS
                    else ours("train", model=None if model == "default" else model, seed=seed, **for_us)
                    for seed in range(options.seeds)
                ]
                print_scores(Path(name).name, model, runs)


if __name__ == "__main__":
    main()
