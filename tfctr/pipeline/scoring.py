"""Predictions beside their labels, and the measures of each task."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tfctr import metrics
from tfctr.chunks import Chunk, batch_of, concatenate
from tfctr.metrics.exact import are_probabilities
from tfctr.pipeline.negatives import Catalogue
from tfctr.terminal import SAMPLED

TOP_K = 10
SAMPLED_NEGATIVES = 99  # for each positive, where the rows have no negatives of their own
_POSITIVES_AT_ONCE = 1000


def score(predict: Callable[[Chunk], np.ndarray], chunks: Iterable[Chunk]) -> Chunk:
    """The rows' "predictions" and "labels", and "weights", "groups" and "sampled" if they have them."""
    kept = ("labels", "weights", "groups", "sampled")
    return concatenate(
        {"predictions": predict(batch_of(chunk)), **{key: chunk[key] for key in kept if key in chunk}}
        for chunk in chunks
    )


def with_negatives(chunks: Iterable[Chunk], catalogue: Catalogue | None) -> Iterable[Chunk]:
    """For a model of positives alone, each positive as a group with items drawn from its catalogue."""
    random, groups = np.random.default_rng(0), 0
    for chunk in chunks:
        if catalogue is None:
            yield chunk
            continue
        for start in range(0, len(chunk["ids"]), _POSITIVES_AT_ONCE):
            part = {key: array[start : start + _POSITIVES_AT_ONCE] for key, array in chunk.items()}
            rows = catalogue.with_negatives(part, SAMPLED_NEGATIVES, random)
            yield {**rows, "groups": rows["groups"] + groups, "sampled": rows["labels"] == 0}
            groups += _POSITIVES_AT_ONCE


def measure(task: str, scored: Chunk) -> dict[str, float]:
    pairs, weights = (scored["labels"], scored["predictions"]), scored.get("weights")
    found: dict[str, float] = {"rows": len(scored["labels"])}
    if task == "binary":
        found["auc"] = metrics.auc(*pairs, weights)
        defined = are_probabilities(scored["predictions"])  # A model exported by hand may give logits.
        for name in ("log_loss", "calibration"):
            found[name] = getattr(metrics, name)(*pairs, weights) if defined else float("nan")
    if task == "regression":
        return found | {"rmse": metrics.rmse(*pairs, weights), "mae": metrics.mae(*pairs, weights)}
    if "groups" in scored:
        found["group_auc"] = metrics.group_auc(*pairs, scored["groups"])
    if task == "ranking":
        found[f"ndcg@{TOP_K}"] = metrics.ndcg(*pairs, scored["groups"], TOP_K)
        found[f"recall@{TOP_K}"] = metrics.recall(*pairs, scored["groups"], TOP_K)
    if "sampled" in scored:  # Such top-k measures are far above those over the whole catalogue.
        found[SAMPLED] = SAMPLED_NEGATIVES
    return found
