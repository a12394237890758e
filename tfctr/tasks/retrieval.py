"""Ranking from positives alone (`--item`): each is compared with the same row for other, random items."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfctr.chunks import Chunk
from tfctr.tasks.ranking import Ranking
from tfctr.terminal import SAMPLED

SAMPLED_NEGATIVES = 99  # for each positive that is scored
_POSITIVES_AT_ONCE = 1000


class Retrieval(Ranking):
    """It keeps ranking's name in a schema. An export of it is known by its catalogue."""

    loss_name = Ranking.loss_name.replace("NDCG", "sampled NDCG")
    positives_only, scored_copies = True, 1 + SAMPLED_NEGATIVES

    def __init__(self, catalogue: Any = None, negatives: int = 4) -> None:
        self.catalogue, self.copies = catalogue, 1 + negatives

    def for_steps(self) -> Ranking:
        return Ranking()

    def for_training(self, chunk: Chunk, random: np.random.Generator) -> Chunk:
        return self.catalogue.with_negatives(chunk, self.copies - 1, random)

    def for_scoring(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        random, groups = np.random.default_rng(0), 0
        for chunk in chunks:
            for start in range(0, len(chunk["ids"]), _POSITIVES_AT_ONCE):
                part = {key: array[start : start + _POSITIVES_AT_ONCE] for key, array in chunk.items()}
                rows = self.catalogue.with_negatives(part, SAMPLED_NEGATIVES, random)
                yield {**rows, "groups": rows["groups"] + groups}
                groups += _POSITIVES_AT_ONCE

    def measures(self, scored: Chunk) -> dict[str, float]:
        """Such top-k measures are far above those over the whole catalogue, so they say that they are."""
        return {**super().measures(scored), SAMPLED: SAMPLED_NEGATIVES}
