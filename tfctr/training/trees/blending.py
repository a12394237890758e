"""Which trees to add to a trained model, if any, and in what proportion. The validation rows decide."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from scipy import optimize

from tfctr.chunks import Chunk, batch_of, take, thinned
from tfctr.data.ahead import begun
from tfctr.layers import Slots
from tfctr.layers.trees import COUNT, BoostedTrees
from tfctr.machine import available_cpus
from tfctr.models import CTRModel
from tfctr.settings import Settings
from tfctr.terminal import doing, logger
from tfctr.training.calibration import Calibrator
from tfctr.training.defaults import ONE_THREAD
from tfctr.training.downsampling import weigh_negatives
from tfctr.training.trees.growing import Shape, as_tensors, grow, new_layer
from tfctr.training.trees.inputs import Earlier, Inputs, RateCounter, is_count, useful_inputs

_REAL_GAIN = 5e-4  # of the loss, for each step up in what serving costs
_LARGE_GAIN = 6e-3  # Where small trees gain less than this, larger ones are not tried.
_DOUBT = 2  # times the luck of a choice
_MOST_PAIRED_FIELDS, _MOST_PAIRED_IDS = 10, 2**28  # A pair's key must fit in 63 bits.
_SMALL, _LARGE = 8, 32  # leaves
_ROWS_FOR_A_MEAN, _ROWS_IN_ALL_ORDERS, _MOST_ORDERS = 30_000, 120_000, 3
_FEWEST_TO_GROW_AGAIN = 8000  # validation rows, in a warm start
# The prior's standard deviations for the sum of the two shares, and for their difference.
_PRIOR = np.array([[1, 1], [1, -1]]) / np.array([[0.1], [0.3]])
_TREES_OWN = ("tested", "thresholds", "node_values", "paths", "turns", "leaf_values")


@dataclass
class _Trial:
    trees: BoostedTrees
    inputs: Inputs
    shape: Shape | None  # None for the previous model's trees
    totals: np.ndarray  # for the validation rows
    shares: np.ndarray  # of the model's score and of the trees'
    loss: float


class Blender:
    """`choose` takes the model before it is trained on the validation rows, and `finish` the final one."""

    def __init__(
        self, calibrator: Calibrator, settings: Settings, earlier: Earlier | None, refit: bool
    ) -> None:
        self._calibrator, self._data, self._earlier = calibrator, calibrator.data, earlier
        self._task, self._layout, self._seed = self._data.task, self._data.encoder.layout, settings.seed
        objective = "binary" if self._task.fused_loss == "logistic" else "l2"
        self._options, self._refit = {"objective": objective, "seed": settings.seed}, refit
        self._validation = (
            self._data.validation.read(self._data.scored_blocks) if len(self._data.validation) else {}
        )
        self._scores, self._loss, self._gap = np.empty(0), math.inf, 0.0
        self._best: _Trial | None = None
        # Growing needs no model, and on a short log the solver leaves the other cores idle.
        self._is_beside = (settings.threads or available_cpus()) > 1 and len(self._data.train) < ONE_THREAD
        self._counters = begun(lambda: self._count("train"), now=False)
        self._small_trees = begun(self._grow_small, self._is_beside and not earlier)
        self._final = begun(self._final_trees, now=False)

    def choose(self, model: CTRModel, calibration: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The validation rows' blended scores, from the model's raw ones."""
        # Platt's scale is applied to the blend, so the shares are fitted on that scale too.
        self._scores = scores * self._calibrator.scale
        self._loss = self._fit_shares(np.zeros(len(scores)), np.array([1.0, 0.0]))[1]
        with doing("Growing boosted trees"):
            self._best = self._continue() if self._earlier else self._search()
        if self._best is None:
            logger.info("Boosted trees do not validate better, so the model has none.")
            return scores
        logger.info(f"Blended with {describe(self._best.trees)}: validation loss {self._best.loss:.4f}.")
        blended = self._blended(scores, self._best.totals)
        shift = self._shift(scores, blended, self._validation, calibration)
        self._gap = shift - self._shift_in_training(model, calibration, self._best.trees, self._best.inputs)
        self._final = begun(self._final_trees, self._is_beside)
        return blended + shift

    def finish(self, model: CTRModel, calibration: np.ndarray) -> None:
        """Give the model its trees."""
        if self._best or self._earlier:
            with doing("Growing boosted trees"):
                trees, inputs = self._final()
            shift = self._shift_in_training(model, calibration, trees, inputs) + self._gap
            trees.mix.assign([*self._shares, shift])
            model.trees = trees

    def _final_trees(self) -> tuple[BoostedTrees, Inputs]:
        """With a refit, they know the validation rows too."""
        if (best := self._best) and not self._refit:
            return best.trees, best.inputs
        if self._refit:
            self._counters = begun(lambda: self._count("train", "validation"), now=False)
        if not (best and best.shape):
            return self._earlier_trees()
        inputs, shape = self._inputs(best.inputs.pairs), best.shape._replace(num_trees=best.trees.num_trees)
        return self._grown(inputs, shape, stop_early=False)[0], inputs

    def _count(self, *names: str) -> list[RateCounter]:
        """The order of the rows is noise in their rates, so a small log is counted in several."""
        sets = [(getattr(self._data, name), self._data.times(name)) for name in names]
        orders = range(np.clip(_ROWS_IN_ALL_ORDERS // len(self._data.train), 1, _MOST_ORDERS))
        return [RateCounter(self._data.encoder, sets, [self._seed, order], self._earlier) for order in orders]

    def _inputs(self, pairs: np.ndarray) -> Inputs:
        return Inputs.joined([counter.inputs(pairs) for counter in self._counters()])

    def _grow_small(self) -> list[tuple[BoostedTrees, Inputs]]:
        """Without pairs of ids, and then with those of the fields that gained most."""
        trees, gains = self._grown(
            inputs := self._inputs(np.empty((0, 2), np.int32)), self._shape(_SMALL), True
        )
        if not len(pairs := self._pairs(gains)):
            return [(trees, inputs)]
        paired = self._inputs(pairs)
        return [(trees, inputs), (self._grown(paired, self._shape(_SMALL), True)[0], paired)]

    def _shape(self, leaves: int) -> Shape:
        return Shape.for_rows(len(self._counters()[0].rows["labels"]), leaves)

    def _search(self) -> _Trial | None:
        small = [self._judged(*grown, self._shape(_SMALL)) for grown in self._small_trees()]
        best = functools.reduce(self._better, small)
        if best.loss < self._loss * (1 - _LARGE_GAIN):
            best = self._better(best, self._try(best.inputs, _LARGE))
        # The model was chosen on these rows. Where they are few, trees that learn anything get the benefit
        # of the doubt.
        luck, constant = self._data.luck, np.full_like(best.totals, best.totals.mean())
        learns = self._mean_loss(best.totals) < self._mean_loss(constant) * (1 - luck)
        return best if best.loss < self._loss * (1 - _REAL_GAIN + _DOUBT * luck * learns) else None

    def _better(self, best: _Trial, costlier: _Trial) -> _Trial:
        return costlier if costlier.loss < best.loss * (1 - max(_REAL_GAIN, self._data.luck)) else best

    def _continue(self) -> _Trial:
        """The previous trees stay, unless enough new rows grow better ones."""
        trees, inputs = self._earlier_trees()
        best = self._judged(trees, inputs, None, self._shares)
        if len(self._scores) >= _FEWEST_TO_GROW_AGAIN:
            return self._better(best, self._try(inputs, _SMALL if trees.num_leaves <= _SMALL else _LARGE))
        return best

    def _earlier_trees(self) -> tuple[BoostedTrees, Inputs]:
        assert self._earlier
        old, inputs = self._earlier.trees, self._inputs(self._earlier.trees.pairs)
        tensors = {name: getattr(old, name).numpy() for name in _TREES_OWN}
        # A count stands for a share of the rows, which have become more. Pairs count fewer rows than ids do.
        growths = [
            inputs.tables["by_pair"][:, -1].sum() / (old.by_pair.numpy()[:, -1].sum() or 1),
            inputs.tables["by_id"][known := self._earlier.old_rows >= 0, COUNT].sum()
            / (old.by_id.numpy()[self._earlier.old_rows[known], COUNT].sum() or 1),
        ]
        growth = np.where(tensors["tested"] < 2 * len(old.pairs), *growths)
        tensors["thresholds"] *= np.where(
            is_count(self._layout, len(old.pairs))[tensors["tested"]], growth, 1
        )
        return new_layer(self._layout, inputs, tensors), inputs

    def _pairs(self, gains: np.ndarray) -> np.ndarray:
        """All pairs of the fields of one slot that gained most."""
        if "fields" in self._validation or self._layout.num_rows >= _MOST_PAIRED_IDS:
            return np.empty((0, 2), np.int32)
        fields, by_field = self._layout.fields, gains.reshape(-1, 3).sum(axis=1)
        best = [
            fields[i].name
            for i in np.argsort(-by_field, kind="stable")
            if fields[i].slots == 1 and by_field[i]
        ]
        slots = sorted(self._layout.slots(name).start for name in best[:_MOST_PAIRED_FIELDS])
        return np.array(list(itertools.combinations(slots, 2)), np.int32).reshape(-1, 2)

    def _try(self, inputs: Inputs, leaves: int) -> _Trial:
        return self._judged(
            self._grown(inputs, self._shape(leaves), stop_early=True)[0], inputs, self._shape(leaves)
        )

    def _grown(self, inputs: Inputs, shape: Shape, stop_early: bool) -> tuple[BoostedTrees, np.ndarray]:
        columns, validation = useful_inputs(self._data.encoder, len(inputs.pairs)), None
        if stop_early:
            tables = new_layer(self._layout, inputs, {"paths": np.zeros((2, 1), np.int32)})
            validation = self._inputs_of(tables)[:, columns], self._validation
        booster = grow(shape, inputs, columns, self._options, validation)
        gains = np.bincount(columns, booster.feature_importance("gain"), inputs.numbers.shape[1])
        return new_layer(self._layout, inputs, as_tensors(booster, columns)), gains

    def _inputs_of(self, trees: BoostedTrees) -> np.ndarray:
        return np.asarray(trees.inputs(Slots.of(self._layout, batch_of(self._validation))))

    def _judged(
        self, trees: BoostedTrees, inputs: Inputs, shape: Shape | None, expected: ArrayLike = (0.5, 0.5)
    ) -> _Trial:
        totals = _totals(trees, self._inputs_of(trees))
        trial = _Trial(trees, inputs, shape, totals, *self._fit_shares(totals, np.asarray(expected)))
        logger.debug(f"Tried a blend with {describe(trees)}: validation loss {trial.loss:.4f}")
        return trial

    def _fit_shares(self, totals: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, float]:
        """The shares, drawn towards those `expected` as far as the rows are few, and the mean loss."""
        parts = np.column_stack([self._scores, totals, np.ones(len(totals))])
        noise = 1 if self._task.fused_loss == "logistic" else 2 * self._mean_loss(self._scores) + 1e-9

        def objective(fitted: np.ndarray) -> float:
            pull = np.sum((_PRIOR @ (fitted[:2] - expected)) ** 2) / 2
            return self._mean_loss(parts @ fitted) * len(totals) / noise + pull

        fitted = optimize.minimize(objective, [*expected, 0], bounds=[(0, None), (0, None), (None, None)]).x
        return fitted[:2] / [1, self._calibrator.scale], self._mean_loss(parts @ fitted)

    def _mean_loss(self, scores: np.ndarray) -> float:
        labels, is_logistic = self._validation["labels"], self._task.fused_loss == "logistic"
        losses = np.logaddexp(0, scores) - labels * scores if is_logistic else (scores - labels) ** 2
        return float(np.average(losses, weights=self._validation.get("weights")))

    @property
    def _shares(self) -> np.ndarray:
        return self._best.shares if self._best else self._earlier.trees.mix.numpy()[:2]  # type: ignore[union-attr]

    def _blended(self, scores: np.ndarray, totals: np.ndarray) -> np.ndarray:
        return np.column_stack([scores, totals]) @ self._shares

    def _shift(self, scores: np.ndarray, blended: np.ndarray, rows: Chunk, calibration: np.ndarray) -> float:
        """What keeps the model's own mean prediction for these rows, since that is calibrated."""
        (scale, shift), weights = calibration, weigh_negatives(rows, 1 / self._calibrator.kept).get("weights")
        mean = np.average(self._task.link(scale * scores + shift), weights=weights)
        return (self._task.shift_for_mean(scale * blended, weights, mean) - shift) / scale

    def _shift_in_training(
        self, model: CTRModel, calibration: np.ndarray, trees: BoostedTrees, inputs: Inputs
    ) -> float:
        places = thinned(len(inputs.numbers), _ROWS_FOR_A_MEAN)
        rows = take(inputs.rows, places)
        scores = self._calibrator.scored(model, rows)["scores"]
        return self._shift(
            scores, self._blended(scores, _totals(trees, inputs.numbers[places])), rows, calibration
        )


def describe(trees: BoostedTrees) -> str:
    pairs = f", on {len(trees.pairs)} pairs of fields too" if len(trees.pairs) else ""
    return f"{trees.num_trees} trees of {trees.num_leaves} leaves{pairs}"


def _totals(trees: BoostedTrees, inputs: np.ndarray) -> np.ndarray:
    total = tf.function(trees.total, autograph=False).get_concrete_function(
        tf.TensorSpec([None, inputs.shape[1]])
    )
    slices = np.array_split(inputs, len(inputs) // 128 + 1)  # They stay in the cache.
    return np.concatenate([total(tf.constant(part)).numpy()[:, 0] for part in slices]).astype(np.float64)
