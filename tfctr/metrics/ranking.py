"""Ranking metrics within groups, averaged over the groups where they are defined.

A label above 0 is relevant. Tied scores count as the mean over all their orders, so the order of the rows
does not affect the result.
"""

import numpy as np
from numpy.typing import ArrayLike

from tfctr.errors import InputError
from tfctr.metrics.exact import columns, ratio


def group_auc(labels: ArrayLike, scores: ArrayLike, groups: ArrayLike) -> float:
    """The mean AUC of the groups that have both classes, each weighted by its number of rows.

    Args:
        labels: Each row's label. One above 0 is positive.
        scores: Each row's score. A higher score ranks first.
        groups: Each row's group, such as a user or query id.

    Examples:
        >>> group_auc([1, 0, 1, 0], [0.9, 0.1, 0.2, 0.8], ["ann", "ann", "bo", "bo"])
        0.5
    """
    ranking = _Ranking(labels, scores, groups)
    positives = ranking.total(ranking.labels > 0)
    pairs = positives * (ranking.sizes - positives)
    above = ranking.total((ranking.labels > 0) * ranking.share_ties(ranking.ranks))
    wrong = above - positives * (positives - 1) / 2  # Of the rows above the positives, the negatives.
    return ranking.mean(pairs - wrong, pairs, ranking.sizes)


def ndcg(labels: ArrayLike, scores: ArrayLike, groups: ArrayLike, k: int = 10) -> float:
    """Normalised discounted cumulative gain, averaged over the groups with a relevant row.

    A group's gain is Σ label / log2(1 + rank) over its top `k`, divided by that of the best order.

    Args:
        labels: Each row's relevance.
        scores: Each row's score. A higher score ranks first.
        groups: Each row's group, such as a user or query id.
        k: How many of each group's top rows count.

    Examples:
        >>> ndcg([0, 0, 1], [0.9, 0.5, 0.1], ["ann", "ann", "ann"])
        0.5
    """

    def gain(ranking: _Ranking) -> np.ndarray:
        discounts = ranking.top(k) / np.log2(2 + ranking.ranks)
        return ranking.total(np.maximum(ranking.labels, 0) * ranking.share_ties(discounts))

    ranking = _Ranking(labels, scores, groups)
    return ranking.mean(gain(ranking), gain(_Ranking(labels, labels, groups)))


def recall(labels: ArrayLike, scores: ArrayLike, groups: ArrayLike, k: int = 10) -> float:
    """The share of a group's relevant rows that are in its top `k`, averaged over the groups with any.

    Args:
        labels: Each row's label. One above 0 is relevant.
        scores: Each row's score. A higher score ranks first.
        groups: Each row's group, such as a user or query id.
        k: How many of each group's top rows count.

    Examples:
        >>> recall([1, 0, 1], [0.9, 0.5, 0.1], ["ann", "ann", "ann"], k=2)
        0.5
    """
    ranking = _Ranking(labels, scores, groups)
    relevant = ranking.labels > 0
    return ranking.mean(ranking.total(relevant * ranking.share_ties(ranking.top(k))), ranking.total(relevant))


class _Ranking:
    """Rows sorted by group and then by falling score."""

    def __init__(self, labels: ArrayLike, scores: ArrayLike, groups: ArrayLike) -> None:
        _, numbers, self.sizes = np.unique(np.ravel(groups), return_inverse=True, return_counts=True)
        y, score, _ = columns(labels, scores, numbers)
        order = np.lexsort((-score, numbers))
        self.labels, self.groups, self.scores = y[order], numbers[order], score[order]
        self.ranks = np.arange(len(y)) - (np.cumsum(self.sizes) - self.sizes)[self.groups]  # From 0.
        self.ties = np.cumsum((self.ranks == 0) | (self.scores != np.roll(self.scores, 1))) - 1

    def top(self, k: int) -> np.ndarray:
        if k < 1:
            raise InputError(f"k must be 1 or more, not {k}.")
        return self.ranks < k

    def share_ties(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self.ties, values) / np.bincount(self.ties))[self.ties]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, values)

    def mean(self, achieved: np.ndarray, possible: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
        if np.isnan(self.scores).any():
            return float("nan")
        weights = weights * (possible > 0)
        return ratio(np.sum(weights * achieved / np.where(possible > 0, possible, 1)), np.sum(weights))
