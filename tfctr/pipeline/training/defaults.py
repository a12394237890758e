"""The settings that were left open, chosen from the shape of the data alone."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.machine import has_bfloat16
from tfctr.settings import Settings

# Up to this many slots in all rows, an epoch takes seconds, and quality is all that counts.
SMALL_LOG = 12_000_000
_COUNTED_SLOTS = 8, 40  # So 300,000 rows are always small, and over 1.5 million never are.
_FEW_ROWS = 100_000
ONE_THREAD = 100_000
_MOST_FFM_FIELDS = 64

# A penalty is strength / rows: a Gaussian prior on each weight, which more rows outweigh.
_LINEAR_STRENGTH = 4.0
_FACTOR_STRENGTH = {"fm": 8.0, "deepfm": 32.0, "ffm": 2.0, "poly2": 16.0, "linear": _LINEAR_STRENGTH}
_RANKING_STRENGTH = 2.0
_MOST_FOR_NARROWNESS = 3e-3  # Much more, and a network's factors never leave zero.
_TYPICAL_COUNT = 50  # A penalty that scales with frequency has that strength for an id seen this often.


def is_small(layout: FeatureLayout, rows: int) -> bool:
    return rows * int(np.clip(layout.num_slots, *_COUNTED_SLOTS)) <= SMALL_LOG


def numeric_encoding(rows: int) -> str:
    """Pieces learn a smooth curve from few rows. Bins need more rows, and a fraction of the slots."""
    return "piecewise" if rows <= _FEW_ROWS else "quantile"


def candidate_models(given: Settings, task: str, layout: FeatureLayout, accelerated: bool) -> list[str]:
    """The models that a search tries, the one to beat first. With few rows, FFM often beats a network."""
    for_network = given.head or given.batch_size or given.precision or "ffm" not in given.possible_models
    ffm_fits = task != "ranking" and given.solver != "graph" and layout.num_fields <= _MOST_FFM_FIELDS
    if given.model or "deepfm" not in given.possible_models:
        return [_default_model(given)]
    if for_network or accelerated or not ffm_fits:
        return ["deepfm"]
    return ["ffm", "deepfm"]


def _default_model(given: Settings) -> str:
    return given.model or ("deepfm" if "deepfm" in given.possible_models else "ffm")


def resolve(given: Settings, task: str, layout: FeatureLayout, rows: int, accelerated: bool) -> Settings:
    """`accelerated` means a GPU, or more than one worker."""
    model, order, small = _default_model(given), given.order or 2, is_small(layout, rows)
    fused_applies = model in ("linear", "fm", "ffm") and order == 2 and task != "ranking"
    if given.solver == "fused" and not fused_applies:
        raise InputError("--solver fused trains linear, ffm and fm of order 2, for clicks or regression.")
    suits = given.l2_scaling == "frequency" or not (accelerated or given.batch_size)
    fused = given.solver == "fused" or (given.solver is None and fused_applies and suits)
    scaling = given.l2_scaling or ("frequency" if fused and given.l2 is None else "uniform")
    if scaling == "frequency" and not fused:
        raise InputError("--l2-scaling frequency needs the fused solver.")
    copies = 1 + given.negatives * bool(given.item)
    chosen: dict[str, Any] = {
        "model": model,
        "order": order,
        "head": "sum",
        "dropout": 0.0,
        "solver": "fused" if fused else "graph",
        "embedding_dim": _embedding_dim(model, layout, small, fused),
        "hidden_units": (400,) * 3 if not small else (256,) * 3 if rows > _FEW_ROWS else (128, 64),
        "epochs": 100 if small else 20,
        "batch_size": int(np.clip(2 ** round(math.log2(rows * copies / 100)), 32, 4096)),
        "learning_rate": _fused_rate(model, task, layout) if fused else _adam_rate(model, layout),
        "l2": _l2(model, task, layout, rows, scaling),
        "l2_scaling": scaling,
        "linear_l2": _LINEAR_STRENGTH / rows if given.l2 is None else given.l2,
        "precision": "bfloat16" if not (small or accelerated) and has_bfloat16() else "float32",
    }
    return dataclasses.replace(given, **{k: v for k, v in chosen.items() if getattr(given, k) is None})


def _l2(model: str, task: str, layout: FeatureLayout, rows: int, scaling: str) -> float:
    strength = _RANKING_STRENGTH if task == "ranking" else _FACTOR_STRENGTH[model]
    l2 = strength / (math.sqrt(rows * _TYPICAL_COUNT) if scaling == "frequency" else rows)
    if model != "deepfm" or task == "ranking":
        return l2
    # With few fields, a network soon knows each combination by heart.
    narrowness = min(24 / layout.num_fields, 4)
    return max(l2, min(l2 * narrowness**2, _MOST_FOR_NARROWNESS))


def _embedding_dim(model: str, layout: FeatureLayout, small: bool, fused: bool) -> int:
    """With a good penalty, spare factors cost only time, which there is on a small log."""

    def to_fill(numbers: int, least: int, most: int) -> int:
        return int(np.clip(2 ** round(math.log2(numbers / layout.num_fields)), least, most))

    if model == "ffm":
        return to_fill(64, 4, 32)
    if model == "deepfm" and small:
        return to_fill(256, 16, 64)
    return 64 if model == "fm" and small and fused else 16


def _fused_rate(model: str, task: str, layout: FeatureLayout) -> float:
    """Every slot adds the noise of its steps to the score. A squared error's gradient is the larger."""
    rate = float(np.clip(1 / layout.num_slots, 0.025, 0.15 if task == "binary" else 0.05))
    return 3 * rate if model == "linear" else rate


def _adam_rate(model: str, layout: FeatureLayout) -> float:
    """Adam moves every weight by about the rate, so a score with more terms needs a lower one."""
    if model == "deepfm":
        return 0.002
    terms = layout.num_slots * (layout.num_slots / 2 if model == "poly2" else 1)
    return 0.01 * min(1.0, math.sqrt(32 / terms))
