"""Down-sampled negatives: what they do to the odds, and how that is undone exactly once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfctr.chunks import Chunk
from tfctr.schema import Schema
from tfctr.terminal import logger


def uncorrected_rate(
    negative_rate: float, schema: Schema, summary: Mapping[str, Any], announce: bool = True
) -> float:
    """The share of negatives that DATA kept, or 1 if its weights already make up for those it lost."""
    if negative_rate == 1 or not schema.weight or summary["weighted_label_mean"] in (0, 1):
        return negative_rate
    negatives_weigh = _odds(summary["label_mean"]) / _odds(summary["weighted_label_mean"])  # times a positive
    if abs(math.log(negatives_weigh * negative_rate)) < abs(math.log(negatives_weigh)):
        if announce:
            logger.info(
                f"A negative weighs {negatives_weigh:.3g} times a positive, so the weights already undo "
                "--negative-rate, and it is not applied again."
            )
        return 1.0
    return negative_rate


def weigh_negatives(chunk: Chunk, weight: float) -> Chunk:
    if weight == 1:
        return chunk
    weights = chunk.get("weights", 1) * np.where(chunk["labels"] > 0, 1, weight)
    return {**chunk, "weights": weights.astype(np.float32)}


def _odds(share: float) -> float:
    return share / (1 - share)
