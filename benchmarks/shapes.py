"""Rows a second at many shapes, beside xLearn's fastest epoch. `make peers` installs it.

solver   `solvers.fit` with no options, timed as a whole call. Log losses are on test rows after those epochs.
keras    `model.fit` with SparseAdam, for the built-in models and for the same stacked from the layers

networks DeepFM, DCN, DIN and MMoE through `model.fit`, beside DeepCTR's of the same size
For AVX2 code on a CPU with AVX-512, set NUMBA_CPU_NAME=znver3 and NUMBA_CPU_FEATURES="".
"""

import argparse
import os
import re
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import FOLDER, cached, measure, ours, peer, print_row
from peers.sparse_text import write_sparse
from worker import HIDDEN_UNITS

from tfctr.data import synthetic

_EPOCHS, _TEST_ROWS = 3, 51_200
# As the pipeline encodes a log: piecewise numbers, categories and a list.
_MIXED = [2] * 13 + [1] * 20 + [8]
_XLEARN = [  # Its defaults, and what its tuning in compare.py chooses among.
    {"norm": True, "lr": 0.2, "init": 0.66, "lambda": 2e-5},
    {"norm": False, "lr": 0.07, "init": 0.05, "lambda": 2e-3},
]


class Shape(NamedTuple):
    model: str
    fields: int  # 0 for _MIXED
    dim: int
    ids: int = 200_000

    def __str__(self) -> str:
        return f"{self.model}, {self.fields or 'mixed'} fields, k={self.dim}, {self.ids:,} ids"


_SOLVER_SHAPES = [
    *(Shape("fm", fields, dim) for fields in (10, 33, 100) for dim in (4, 16, 64)),
    *(Shape("fm", 0, 16), Shape("fm", 20, 10), Shape("fm", 39, 16, 1_100_000)),
    *(Shape("ffm", fields, dim) for fields in (10, 33, 60) for dim in (4, 8, 16)),
    *(Shape("ffm", 0, 4), Shape("ffm", 20, 6), Shape("ffm", 39, 4, 1_100_000)),
]
_KERAS_BATCHES = {Shape("fm", 33, 16): 4096, Shape("ffm", 33, 4): 1024}


_NETWORKS = {
    "deepfm": {"hidden_units": HIDDEN_UNITS, "length": 0},
    "dcn": {"hidden_units": HIDDEN_UNITS, "length": 0},
    "din": {"hidden_units": (256, 128, 64), "length": 30},
    "mmoe": {"hidden_units": (256, 128, 64), "length": 0},
}


def files_of(shape: Shape, rows: int, seed: int) -> tuple[Path, Path]:
    """The rows as arrays, and as the peers' text."""

    def write_arrays(path: Path) -> None:
        slots = [1] * shape.fields or _MIXED
        sizes, ids, labels = synthetic.encoded(rows, sum(slots), shape.ids, seed)
        starts, offsets = np.cumsum([0, *slots[:-1]]), np.cumsum([0, *sizes[:-1]])
        ids += offsets - np.repeat(offsets[starts], slots)
        values = {}
        if not shape.fields:
            shares = np.random.default_rng(seed).uniform(0.5, 1.5, ids.shape) / np.repeat(slots, slots)
            values = {"values": np.where(np.repeat(slots, slots) > 1, shares, 1).round(2).astype(np.float32)}
        np.savez(path, sizes=np.add.reduceat(sizes, starts), ids=ids, labels=labels, slots=slots, **values)

    def write_text(path: Path) -> None:
        with np.load(arrays) as found:
            given = found["sizes"].tolist(), found["ids"], found["labels"], found.get("values")
            write_sparse(path, shape.model, *given, found["slots"].tolist())

    arrays = cached(FOLDER / f"shape-{rows}-{seed}-{shape.fields}-{shape.ids}.npz", write_arrays)
    return arrays, cached(arrays.with_suffix(f".{shape.model}"), write_text)


def xlearn(shape: Shape, rows: int) -> tuple[float, float]:
    """Its fastest epoch's rows a second, and its better log loss."""
    (_, train), (arrays, test) = files_of(shape, rows, 0), files_of(shape, _TEST_ROWS, 1)
    given = {"model": shape.model, "dim": shape.dim, "epochs": _EPOCHS, "train": train, "test": test}
    runs = [peer("fit_xlearn", test_arrays=arrays, settings=settings, **given) for settings in _XLEARN]
    seconds = [
        float(s) for run in runs for s in re.findall(r"^.*%.* (\d+\.\d+)$", run["output"], re.MULTILINE)
    ]
    return rows / min(seconds), float(np.nanmin([run["log_loss"] for run in runs]))


def libffm(program: Path, shape: Shape, rows: int) -> tuple[float, float]:
    train, test = files_of(shape, rows, 0)[1], files_of(shape, _TEST_ROWS, 1)[1]
    options = "-k", shape.dim, "-t", _EPOCHS, "-s", len(os.sched_getaffinity(0)), "-p", test
    output = measure(program.resolve(), *options, train, "model")["output"]
    _, _, losses, ends = np.array(
        re.findall(r"^ +(\d+) +(\S+) +(\S+) +(\S+)$", output, re.MULTILINE), float
    ).T
    return rows / (ends[-1] / _EPOCHS), losses[-1]  # It prints only tenths of a second.


def compare_solver(shapes: list[Shape], options: Any) -> None:
    print_row("shape", "peer's rows/s", "tfctr's", "ratio", "peer's log loss", "tfctr's")
    ratios: dict[str, list[float]] = {}
    for shape in shapes:
        rows = options.rows // (4 if shape.model == "ffm" and shape.fields**2 * shape.dim > 15_000 else 1)
        peers = {"xLearn": xlearn(shape, rows)}
        if options.libffm and shape.model == "ffm":
            peers["libffm"] = libffm(options.libffm, shape, rows)
        files = {"train": files_of(shape, rows, 0)[0], "test": files_of(shape, _TEST_ROWS, 1)[0]}
        found = ours("fit_shape", model=shape.model, dim=shape.dim, epochs=_EPOCHS, **files)
        speed = rows * _EPOCHS / found["seconds"]
        for name, (theirs, loss) in peers.items():
            ratios.setdefault(f"{shape.model} over {name}", []).append(speed / theirs)
            cells = f"{name} {theirs:,.0f}", f"{speed:,.0f}", f"{speed / theirs:.2f}"
            print_row(str(shape), *cells, f"{loss:.4f}", f"{found['log_loss']:.4f}")
    for name, own in ratios.items():
        print(f"{name}: {min(own):.2f} to {max(own):.2f}, median {statistics.median(own):.2f}")


def compare_keras(options: Any) -> None:
    for shape, batch_size in _KERAS_BATCHES.items():
        theirs, train = xlearn(shape, options.rows)[0], files_of(shape, options.rows, 0)[0]
        for stacked in (False, True):
            found = ours(
                "fit_keras",
                model=shape.model,
                dim=shape.dim,
                train=train,
                batch_size=batch_size,
                stacked=stacked,
            )
            speed, name = (
                found["rows"] / found["seconds"],
                f"{shape}, batch {batch_size}" + ", stacked" * stacked,
            )
            print_row(name, f"xLearn {theirs:,.0f}", f"{speed:,.0f}", f"{speed / theirs:.2f}")


def compare_networks(options: Any) -> None:
    print_row("model", "DeepCTR's rows/s", "tfctr's", "ratio", "share of the matmul limit")
    rows = options.rows // 10
    for name, size in _NETWORKS.items():
        if re.search(options.only, name):
            shape = Shape("fm", 10 if size["length"] else 39, 16, 1_100_000)
            given = {"model": name, "train": files_of(shape, rows, 0)[0], "dim": shape.dim, **size}
            # Its attention then has as many units as ours.
            same = {"att_hidden_size": [16], "att_activation": "relu"} if size["length"] else {}
            theirs, found = peer("fit_network", **given, **same)["seconds"], ours("fit_network", **given)
            cells = (f"{rows / seconds:,.0f}" for seconds in (theirs, found["seconds"]))
            print_row(name, *cells, f"{theirs / found['seconds']:.2f}", f"{found['share_of_limit']:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["solver", "keras", "networks"])
    parser.add_argument("--rows", type=int, default=409_600, help="the largest FFMs take a quarter")
    parser.add_argument("--only", default="", metavar="PATTERN", help="shapes whose name matches this")
    parser.add_argument("--libffm", type=Path, metavar="PROGRAM", help="your own build of ffm-train")
    options = parser.parse_args()
    if options.case == "keras":
        compare_keras(options)
    elif options.case == "networks":
        compare_networks(options)
    else:
        compare_solver([shape for shape in _SOLVER_SHAPES if re.search(options.only, str(shape))], options)


if __name__ == "__main__":
    main()
