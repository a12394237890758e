"""Training on encoded rows, by tfctr and by the peers, and the tuning of both on validation rows."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Measurement, cached, ours, peer
from peers.sparse_text import write_sparse
from worker import load_rows

from tfctr.data import synthetic

Settings = dict[str, Any]

HELD_OUT_ROWS = 100_000
DIMS = {"fm": 16, "ffm": 4, "deepfm": 16}
# A walk takes each list in turn and keeps its best entry. The first entries are the library's defaults.
_GRIDS: dict[str, list[list[Settings]]] = {
    "xLearn": [
        [
            *({"norm": True, "lr": rate, "init": 0.66} for rate in (0.2, 0.5)),
            # Without normalisation, the default first factors make every logit huge.
            *({"norm": False, "lr": rate, "init": 0.05} for rate in (0.2, 0.07, 0.02)),
        ],
        [{"lambda": penalty} for penalty in (2e-5, 2e-4, 2e-3, 2e-2)],
    ],
    "tfctr": [
        [{"learning_rate": rate} for rate in (0.05, 0.02, 0.1)],
        [{"l2": penalty} for penalty in (1e-5, 2e-6, 5e-5, 2e-4)],
    ],
}


@dataclasses.dataclass(frozen=True)
class Work:
    """A model's size, and the rows that it learns."""

    folder: Path
    model: str
    dim: int
    rows: int
    epochs: int
    fields: int = 39
    ids: int = 1_100_000

    def __str__(self) -> str:
        shape = f"{self.fields} fields, {self.ids:,} ids, k={self.dim}"
        return f"{self.model}: {shape}, {self.rows:,} rows, {self.epochs} epoch(s)"

    def arrays(self, part: str) -> Path:
        seed = ["train", "validation", "test"].index(part)
        rows = min(self.rows, HELD_OUT_ROWS) if seed else self.rows

        def write(path: Path) -> None:
            sizes, ids, labels = synthetic.encoded(rows, self.fields, self.ids, seed)
            np.savez(path, sizes=sizes, ids=ids, labels=labels)

        return cached(self.folder / f"{part}-{rows}-{self.fields}-{self.ids}.npz", write)

    def text(self, part: str) -> Path:
        arrays = self.arrays(part)
        path = arrays.with_suffix(".ffm" if self.model == "ffm" else ".svm")
        return cached(path, lambda path: write_sparse(path, self.model, *load_rows(str(arrays))))

    @property
    def xlearn_bytes(self) -> int:
        """It pads k to a multiple of 4, and keeps an accumulator beside each weight."""
        return 8 * self.ids * (1 + (self.fields if self.model == "ffm" else 1) * 4 * math.ceil(self.dim / 4))


def sides(work: Work, tune: bool, policies: list[str]) -> dict[str, Callable[[], Measurement]]:
    """The peer's run, and then ours. `policies` are DeepFM's."""
    if work.model != "deepfm":
        choose = _tuned if tune else headline_settings
        return {side: functools.partial(_fit, side, work, choose(side, work), "test") for side in _GRIDS}
    parts = {part: work.arrays(part) for part in ("train", "validation", "test")}
    given = {"dim": work.dim, "epochs": work.epochs, **parts}
    return {
        "DeepCTR": functools.partial(peer, "fit_deepctr", **given),
        **{f"tfctr {p}": functools.partial(ours, "fit_deepfm", policy=p, **given) for p in policies},
    }


def headline_settings(side: str, work: Work) -> Settings:
    """What was tuned for the headline shape on the most rows or, failing that, the defaults."""
    headline = Work(work.folder, work.model, DIMS.get(work.model, 0), work.rows, work.epochs)
    found = [json.loads(path.read_text()) for path in sorted(work.folder.glob(f"{_stem(side, headline)}-*"))]
    if not found:
        print(f"{side} is not tuned for {work.model}, so it has its defaults.", flush=True)
        return _defaults(side)
    return max(found, key=lambda tuning: tuning["rows"])["best"]


def _fit(side: str, work: Work, settings: Settings, scored: str) -> Measurement:
    given = {"model": work.model, "dim": work.dim, "epochs": work.epochs, "settings": settings}
    arrays = work.arrays(scored)
    if side == "tfctr":
        found = ours("fit_fused", train=work.arrays("train"), test=arrays, **given)
    else:
        found = peer(
            "fit_xlearn", train=work.text("train"), test=work.text(scored), test_arrays=arrays, **given
        )
        epochs = re.findall(r"^.*%.* (\d+\.\d+)$", found["output"], re.MULTILINE)
        assert len(epochs) == work.epochs, found["output"]
        found["seconds"] = sum(map(float, epochs))
    return found | {"settings": settings}


def _tuned(side: str, work: Work) -> Settings:
    def walk(path: Path) -> None:
        losses: dict[str, float] = {}

        def loss(settings: Settings) -> float:
            if (key := json.dumps(settings)) not in losses:
                found = _fit(side, work, settings, "validation")["log_loss"]
                losses[key] = math.inf if math.isnan(found) else found
                print(f"  tuning {side} {work.model} {key}: validation log loss {found:.4f}", flush=True)
            return losses[key]

        best = _defaults(side)
        for changes in _GRIDS[side]:
            best = min([best | change for change in changes], key=loss)
        path.write_text(json.dumps({"best": best, "rows": work.rows, "trials": losses}))

    path = cached(work.folder / f"{_stem(side, work)}-{work.rows}-{work.epochs}.json", walk)
    return json.loads(path.read_text())["best"]


def _stem(side: str, work: Work) -> str:
    return f"tuned-{side}-{work.model}-{work.fields}-{work.ids}-{work.dim}"


def _defaults(side: str) -> Settings:
    return {name: value for changes in _GRIDS[side] for name, value in changes[0].items()}
