"""Ranking: the order of the rows within each group, such as a query's results."""

import numpy as np

from tfctr import metrics
from tfctr.chunks import Chunk
from tfctr.lazy import tf
from tfctr.tasks.base import Task, Tensor

TOP_K = 10
_LARGEST_GROUP = 64  # For importance, larger groups are cut into random pieces: pairs grow with the square.


class Ranking(Task):
    name, loss_name = "ranking", f"1 − NDCG@{TOP_K}"
    training_loss_name = importance_name = "pairwise loss"
    charts = ("recall", "ndcg")
    shares = ("group_auc", f"ndcg@{TOP_K}", f"recall@{TOP_K}")
    predicts_mean = False
    by_group = takes_positive = True
    penalty_strength = 2.0

    def targets(self, chunk: Chunk) -> Tensor:
        """(label, group). The groups get small numbers, since a float32 cannot hold a fingerprint."""
        return tf.stack([chunk["labels"], tf.cast(tf.unique(chunk["groups"]).idx, tf.float32)], axis=1)

    def summed_loss(self, targets: Tensor, scores: Tensor, weights: Tensor | None) -> Tensor:
        from tfctr.losses import PairwiseLogistic  # It imports Keras.

        return tf.cast(tf.shape(targets)[0], tf.float32) * PairwiseLogistic(reduction="sum")(
            targets, scores, weights
        )

    def loss(self, scored: Chunk) -> float:
        """Unlike AUC, NDCG takes graded labels."""
        return 1 - metrics.ndcg(scored["labels"], scored["predictions"], scored["groups"], TOP_K)

    def importance_loss(self, scored: Chunk) -> float:
        groups, weights = scored["groups"], scored.get("weights")
        order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
        places = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        targets = np.column_stack([scored["labels"][order], np.cumsum(places % _LARGEST_GROUP == 0)])
        scores = scored["predictions"][order, None]
        return float(self.summed_loss(targets, scores, None if weights is None else weights[order])) / len(
            order
        )

    def measures(self, scored: Chunk) -> dict[str, float]:
        arrays = scored["labels"], scored["predictions"], scored["groups"]
        found = metrics.group_auc(*arrays), metrics.ndcg(*arrays, TOP_K), metrics.recall(*arrays, TOP_K)
        return dict(zip(self.shares, found, strict=True))

    def informative_rows(self, scored: Chunk) -> int:
        return len(np.unique(scored["groups"][scored["labels"] > 0]))
