"""Gibbs sampling for an FM. Each field has its own prior, which is sampled too, so nothing needs tuning.

The mean of the samples is one FM of high rank. The model keeps its strongest directions. Most of the rest is
between ids that always occur together, so the first-order weights can make up for it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfctr.chunks import Chunk, concatenate
from tfctr.errors import TrainingError
from tfctr.layout import FeatureLayout
from tfctr.native.sampling import (
    Entries,
    add_normal_chances,
    positive_normals,
    ridge_weights,
    score_rows,
    sweep,
)
from tfctr.solvers.fused import FusedSolver

SWEEPS_AN_EPOCH = 16
# At the start, the variance that the pairs and the weights add to a score. The priors lean weakly to it.
_PAIR_VARIANCE, _WEIGHT_VARIANCE = 0.02, 0.2
_LARGEST_SCORE = 1e6
_RIDGE, _RIDGE_PASSES = 5.0, 8  # for making up what the model's rank leaves out


def memory_needed(layout: FeatureLayout, rows: int, embedding_dim: int) -> int:
    """Bytes at the peak: all rows, by row and by column, and an epoch's samples in several copies."""
    size = sampled_rank(embedding_dim) + 1
    return rows * (48 * layout.num_slots + 4 * size + 64) + 20 * layout.num_rows * SWEEPS_AN_EPOCH * size


def sampled_rank(embedding_dim: int) -> int:
    """A quarter of the model's leaves room for their mean. With the weight, it fills whole vectors."""
    return max(min(embedding_dim, 3), embedding_dim // 4 - 1)


class GibbsSampler:
    """An engine for the training loop. Each call of `learn` takes all the rows, and an epoch's sweeps."""

    def __init__(self, model: Any, probit: bool, seed: int = 0) -> None:
        self.model, self.probit, self.seed = model, probit, seed
        self._scorer, layout = FusedSolver(model, probit, threads=1), model.layout
        self.rank, self._groups = sampled_rank(model.embedding_dim), _groups(layout)
        self.theta = np.zeros((layout.num_rows, self.rank + 1), np.float32)  # the factors, then the weight
        self.means = np.zeros((self._groups.max() + 1, self.rank + 1), np.float32)
        self.bias, self.epochs = np.zeros(()), np.zeros((), np.int64)

    @property
    def optimizer_state(self) -> dict[str, np.ndarray]:
        return {f"gibbs_{name}": getattr(self, name) for name in ("theta", "means", "bias", "epochs")}

    def loss(self, chunks: Iterable[Chunk]) -> float:
        return self._scorer.loss(chunks)

    def learn(self, chunks: Iterable[Chunk]) -> float:
        """Returns the rows' loss under the mean of all samples so far."""
        rows = concatenate(chunks)
        entries, random = (
            _entries(self.model.layout, rows),
            np.random.default_rng([self.seed, int(self.epochs)]),
        )
        weights = rows.get("weights", np.ones(len(rows["labels"]))).astype(np.float32)
        terms = max(np.square(entries.values).sum(dtype=float) / len(weights), 2)
        of_factor = np.sqrt(_PAIR_VARIANCE / (self.rank * terms * (terms - 1) / 2))
        self._variances = np.append(np.full(self.rank, of_factor), _WEIGHT_VARIANCE / terms)
        if not self.epochs:
            self.theta[:] = random.normal(0, np.sqrt(self._variances), self.theta.shape)
        sums = np.empty((len(weights), self.rank + 1), np.float32)
        samples, (scores, chances) = [], np.zeros((2, len(weights)))
        score_rows(entries, self.theta, sums)  # Anew, since the sweeps' rounding adds up.
        latest = sums[:, -1] + np.float32(self.bias)
        for _ in range(SWEEPS_AN_EPOCH):
            latest = self._sweep(entries, rows["labels"], weights, sums, latest, random)
            if not np.abs(latest).max() < _LARGEST_SCORE:
                raise TrainingError(
                    "Gibbs sampling diverged. Scale very large values down, or use --solver fused."
                )
            samples.append(self.theta.copy())
            scores += latest
            if self.probit:
                add_normal_chances(chances, latest)
        self.epochs += 1
        means = scores / SWEEPS_AN_EPOCH, chances / SWEEPS_AN_EPOCH
        self._add_to_model(np.stack(samples, axis=1), rows, entries, *means)
        return self.loss([rows])

    def _sweep(
        self,
        entries: Entries,
        labels: np.ndarray,
        weights: np.ndarray,
        sums: np.ndarray,
        scores: np.ndarray,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Draw every number anew, and return the rows' new scores."""
        if self.probit:
            signs = np.where(random.random(len(labels)) < labels, 1, -1).astype(np.float32)
            errors, precisions = signs * positive_normals(signs * scores, random) - scores, weights
        else:
            errors = labels - scores
            noise = random.gamma((1 + weights.sum()) / 2, 2 / (1 + weights @ np.square(errors)))
            precisions = weights * np.float32(noise)
        total = precisions.sum(dtype=float)
        change = precisions @ errors / total + random.standard_normal() / np.sqrt(total)
        self.bias += change
        sums[:, -1] = errors - change
        is_seen = np.diff(entries.starts) > 0
        priors = self._draw_priors(is_seen, random)
        noise = random.standard_normal(self.theta.shape, np.float32)
        sweep(self.rank)(entries, self.theta, noise, self._groups, self.means, priors, sums, precisions)
        self.theta[~is_seen] = self.means[self._groups[~is_seen]]

        return scores + errors - sums[:, -1]

    def _draw_priors(self, is_seen: np.ndarray, random: Any) -> np.ndarray:
        """Set each field's means, and return its precisions. Their own prior counts as one more id."""
        starts = np.searchsorted(self._groups, np.arange(len(self.means)))
        theta = self.theta * is_seen[:, None]
        counts = np.add.reduceat(is_seen, starts, dtype=float)[:, None] + 1
        sums, squares = (np.add.reduceat(x, starts, dtype=float) for x in (theta, np.square(theta)))
        priors = random.gamma(counts / 2, 2 / (self._variances + np.maximum(squares - sums**2 / counts, 0)))
        self.means[:] = random.normal(sums / counts, (counts * priors) ** -0.5)
        return priors.astype(np.float32)

    def _add_to_model(
        self, samples: np.ndarray, rows: Chunk, entries: Entries, scores: np.ndarray, chances: np.ndarray
    ) -> None:
        """Epoch n counts n times, so the first ones, before the chain has settled, fade."""
        model, share, old = self.model, 2 / (int(self.epochs) + 1), self._scorer.scores(rows)
        wanted, scale = (1 - share) * old + share * scores, 1.0
        if self.probit:  # The model's scores are logits.
            wanted = _logit((1 - share) * (1 + np.tanh(old / 2.0)) / 2 + share * chances)
            scale = _logit(chances).std() / max(scores.std(), 1e-9)
        new = samples[..., :-1].reshape(len(samples), -1) * np.float32(
            (scale * share / SWEEPS_AN_EPOCH) ** 0.5
        )
        factors = np.hstack([model.embedding.table.numpy() * np.float32((1 - share) ** 0.5), new])
        by_use = factors * np.sqrt(np.diff(entries.starts), dtype=np.float32)[:, None]
        directions = np.linalg.eigh(by_use.T @ by_use)[1][:, ::-1][:, : model.embedding_dim]
        model.embedding.table.assign(factors @ directions)
        linear = model.linear_embedding.table
        linear.assign((1 - share) * linear.numpy() + share * scale * samples[..., -1:].mean(axis=1))
        errors = wanted - self._scorer.scores(rows)
        model.bias.assign_add([errors.mean()])
        linear.assign_add(ridge_weights(entries, errors - errors.mean(), _RIDGE, _RIDGE_PASSES)[:, None])


def _logit(chances: np.ndarray) -> np.ndarray:
    chances = np.clip(chances, 1e-7, 1 - 1e-7)
    return np.log(chances / (1 - chances))


def _groups(layout: FeatureLayout) -> np.ndarray:
    """For each table row, the number of the field that owns it."""
    sizes = [field.size for field in layout.fields if not field.shares]
    return np.repeat(np.arange(len(sizes)), sizes)


def _entries(layout: FeatureLayout, rows: Chunk) -> Entries:
    """Copies of an id in one row add up. Left apart they would form a pair, which is not linear in the id."""
    ids, fields = rows["ids"], rows.get("fields", layout.slot_fields)
    values = rows.get("values", np.ones(ids.shape, np.float32))
    present = (ids >= 0) & (values != 0)
    columns = (ids + layout.offsets[fields])[present]
    order = np.argsort(columns, kind="stable")
    columns, places, values = columns[order], np.nonzero(present)[0][order], values[present][order]
    firsts = np.flatnonzero(np.diff(columns, prepend=-1) | np.diff(places, prepend=-1))
    starts = np.append(0, np.bincount(columns[firsts], minlength=layout.num_rows).cumsum())
    return Entries(starts, places[firsts].astype(np.int32), np.add.reduceat(values, firsts))
