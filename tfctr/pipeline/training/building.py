"""A model from settings, once it is known to fit in memory."""

from __future__ import annotations

from typing import Any

from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.machine import free_memory
from tfctr.models import FFM, FM, CTRModel, DeepFM, Linear, Poly2
from tfctr.settings import Settings
from tfctr.terminal import logger

MODEL_CLASSES: dict[str, Any] = {"linear": Linear, "poly2": Poly2, "fm": FM, "ffm": FFM, "deepfm": DeepFM}


def build_model(settings: Settings, layout: FeatureLayout, task: str, training: bool = False) -> CTRModel:
    kind = MODEL_CLASSES[str(settings.model)]
    mixed = training and kind is DeepFM and settings.precision == "bfloat16"
    return kind(
        layout,
        l2=settings.l2,
        linear_l2=settings.linear_l2,
        activation="sigmoid" if task == "binary" else None,
        seed=settings.seed,
        dtype="mixed_bfloat16" if mixed else "float32",
        **{name: getattr(settings, name) for name in kind.options if hasattr(settings, name)},
    )


def row_width(settings: Settings, layout: FeatureLayout) -> int:
    """The numbers that the model keeps for each id."""
    vectors = {"ffm": layout.num_fields, "fm": (settings.order or 2) - 1, "deepfm": 1}
    return 1 + vectors.get(str(settings.model), 0) * (settings.embedding_dim or 0)


def memory_needed(settings: Settings, layout: FeatureLayout, small: bool = False) -> int:
    """Bytes at the peak: the tables, Adam's two moments or the fused solver's state, and one copy to save.

    A `small` log's search also holds two earlier trials and an average of the weights.
    """
    width = row_width(settings, layout)
    trial = width + 4 if settings.solver == "fused" else 3 * width + 2
    return 4 * layout.num_rows * (3 * trial + 3 * width if small else trial + width)


def check_memory(
    settings: Settings, layout: FeatureLayout, small: bool = False, announce: bool = True
) -> None:
    needed, free = memory_needed(settings, layout, small), free_memory()
    model = f"{settings.model} on {layout.num_rows:,} ids in {layout.num_fields} fields"
    summary = f"{model} needs about {_size(needed)}"
    if needed > free:
        raise InputError(
            f"{summary} of memory, and {_size(free)} are free.\nTo need less, raise --min-count, set "
            "--max-vocabulary or --hash-buckets, or lower --embedding-dim"
            + ("; or use --model fm, which keeps one vector an id." if settings.model == "ffm" else ".")
        )
    if announce:
        logger.info(f"Memory: {summary}.")


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):,.0f} MB"
