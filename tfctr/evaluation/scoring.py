"""Predictions beside their labels."""

from collections.abc import Callable, Iterable

import numpy as np

from tfctr.chunks import Chunk, batch_of, concatenate
from tfctr.tasks.base import Task


def score(task: Task, predict: Callable[[Chunk], np.ndarray], chunks: Iterable[Chunk]) -> Chunk:
    """The rows' "predictions" and "labels", and "weights" and "groups" if they have them."""
    kept = ("labels", "weights", "groups")
    return concatenate(
        {"predictions": predict(batch_of(chunk)), **{key: chunk[key] for key in kept if key in chunk}}
        for chunk in task.for_scoring(chunks)
    )


def measure(task: Task, scored: Chunk) -> dict[str, float]:
    return {"rows": len(scored["labels"]), **task.measures(scored)}
