"""The settings that were left open, chosen from the shape of the data alone."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.settings import Settings

SMALL_LOG = 300_000  # Up to this many rows an epoch takes about a second, and quality is all that counts.
# A penalty is strength / rows: a Gaussian prior on each weight, which more rows outweigh.
LINEAR_STRENGTH = 4.0
FACTOR_STRENGTH = {"fm": 16.0, "deepfm": 16.0, "ffm": 8.0, "poly2": 16.0, "linear": LINEAR_STRENGTH}


def numeric_encoding(rows: int) -> str:
    """Pieces learn a smooth curve from few rows. Bins need more rows, and a fraction of the slots."""
    return "piecewise" if rows <= SMALL_LOG else "quantile"


def fused_applies(settings: Settings, task: str) -> bool:
    return settings.model in ("linear", "fm", "ffm") and settings.order == 2 and task != "ranking"


def resolve(settings: Settings, task: str, layout: FeatureLayout, rows: int, accelerated: bool) -> Settings:
    """`rows` counts those of earlier runs too. `accelerated` means a GPU, or more than one worker."""
    shape = {
        "model": settings.model or "deepfm",
        "order": settings.order or 2,
        "head": settings.head or "sum",
    }
    settings = dataclasses.replace(settings, **shape)  # type: ignore[arg-type]
    if settings.solver == "fused" and not fused_applies(settings, task):
        raise InputError("--solver fused trains linear, ffm and fm of order 2, for clicks or regression.")
    solver = settings.solver or ("fused" if fused_applies(settings, task) and not accelerated else "graph")
    small = rows <= SMALL_LOG
    chosen: dict[str, Any] = {
        "solver": solver,
        "embedding_dim": 4 if settings.model == "ffm" and layout.num_fields > 4 else 16,
        "hidden_units": (128, 64) if small else (400, 400, 400),
        "epochs": 100 if small else 20,
        "batch_size": int(np.clip(2 ** round(np.log2(max(rows, 1) / 200)), 32, 4096)),
        "learning_rate": 0.05 if solver == "fused" else 0.001 if settings.model == "deepfm" else 0.005,
        "l2": FACTOR_STRENGTH[str(settings.model)] / rows,
        "linear_l2": LINEAR_STRENGTH / rows if settings.l2 is None else settings.l2,
        "precision": "bfloat16" if not (small or accelerated) and _has_bfloat16() else "float32",
    }
    return dataclasses.replace(settings, **{k: v for k, v in chosen.items() if getattr(settings, k) is None})


def _has_bfloat16() -> bool:
    import llvmlite.binding

    features = llvmlite.binding.get_host_cpu_features()
    return bool(features.get("avx512bf16") or features.get("amx-bf16"))
