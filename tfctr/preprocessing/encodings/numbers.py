"""Numeric columns: as bins, as a piecewise-linear function, or as a value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfctr.layout import PADDING, Field
from tfctr.preprocessing.encodings.base import Encoding, Fitted, Slots
from tfctr.preprocessing.statistics import Statistics
from tfctr.preprocessing.vocabulary import MISSING
from tfctr.schema import Numeric, Vector

BOUND = 5.0  # a normalised value stays within ±BOUND
PIECES = 12
_PRESENT = 1
_LARGEST = float(np.finfo(np.float32).max)
_DIVISORS = 1e-30, 1e30  # Between these, a float32 and its reciprocal are neither 0 nor infinite.


def fit_number(feature: Numeric, statistics: Statistics, encoding: str) -> Fitted:
    sample = statistics.sample(feature)
    if encoding == "quantile":
        return {
            "encoding": "bins",
            "edges": quantile_edges(sample, feature.bins or default_bins(statistics.rows)),
        }
    if encoding == "log_square":
        return {"encoding": "bins", "edges": _log_square_edges(sample)}
    if not len(sample):
        sample = np.zeros(1)
    if encoding == "piecewise":
        shares = np.linspace(0, 1, (feature.bins or PIECES) + 1).clip(0.005, 0.995)
        knots = np.unique(np.quantile(sample, shares, method="nearest"))
        # A rare flag has all of its quantiles in one place.
        knots = knots if len(knots) > 1 else np.unique(sample[[0, -1]])
        return {"encoding": encoding, "knots": knots.tolist()}
    # Outliers would otherwise squeeze every usual value to zero.
    usual = sample.clip(*np.quantile(sample, [0.01, 0.99], method="nearest"))
    deviation = np.clip(usual.std() or sample.std() or 1.0, *_DIVISORS)
    return {"encoding": encoding, "mean": usual.mean(), "deviation": deviation}


def default_bins(rows: int) -> int:
    return int(np.clip(rows ** (1 / 3) / 2, 4, 100))


def quantile_edges(sample: np.ndarray, bins: int) -> list[float]:
    """The lowest value of each bin but the first. A frequent value gets a bin of its own."""
    distinct = np.unique(sample)
    if len(distinct) <= bins:
        return distinct[1:].tolist()
    edges, repeats = np.unique(sample[len(sample) * np.arange(bins) // bins], return_counts=True)
    after_frequent = np.searchsorted(distinct, edges[repeats > 1]) + 1
    return np.union1d(edges[1:], distinct[after_frequent[after_frequent < len(distinct)]]).tolist()


def _log_square_edges(sample: np.ndarray) -> list[float]:
    """Criteo's bins: floor(x) from -2 to 2, and floor((ln |x|)²) beyond. An empty one joins the one below."""
    exact = np.exp(np.sqrt(np.arange(1, np.log(_LARGEST) ** 2)))
    # Rounded up: the nearest float32 may belong to the bin below.
    large = exact.astype(np.float32)
    large = np.r_[
        np.nextafter(np.float32(2), np.inf), np.where(large < exact, np.nextafter(large, np.inf), large)
    ]
    lowest = np.r_[-np.inf, np.nextafter(-large[::-1], np.inf), -1:3, large]
    return np.unique(lowest[np.searchsorted(lowest, sample, "right") - 1])[1:].tolist()


def bin_ids(numbers: tf.Tensor, edges: Sequence[Sequence[float]]) -> tf.Tensor:
    """The id of each number's bin. `numbers` is `[columns, batch]`, with a list of edges a column."""
    padded = np.full((len(edges), max(map(len, edges)) + 1), np.inf, numbers.dtype.as_numpy_dtype)
    for row, column_edges in zip(padded, edges, strict=True):
        row[: len(column_edges)] = column_edges
    bins = tf.raw_ops.UpperBound(sorted_inputs=padded, values=tf.minimum(numbers, _LARGEST))
    return tf.where(tf.math.is_nan(numbers), MISSING, bins + _PRESENT)


class Bins(Encoding):
    def __init__(self, fitted: Mapping[str, Fitted]) -> None:
        self._edges = [column["edges"] for column in fitted.values()]
        super().__init__({name: [Field(name, len(f["edges"]) + 2, reserved=1)] for name, f in fitted.items()})

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        return Slots(tf.transpose(bin_ids(tf.stack(columns), self._edges)))


class Values(Encoding):
    def __init__(self, fitted: Mapping[str, Fitted]) -> None:
        super().__init__({name: [Field(name, 2, reserved=1)] for name in fitted})
        self._mean, self._deviation = np.array(
            [(f["mean"], f["deviation"]) for f in fitted.values()], np.float32
        ).T

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        numbers = tf.stack(columns, axis=1)
        missing = tf.math.is_nan(numbers)
        values = tf.clip_by_value((numbers - self._mean) / self._deviation, -BOUND, BOUND)
        return Slots(tf.where(missing, MISSING, _PRESENT), tf.where(missing, 1.0, values))


class Pieces(Encoding):
    """A piecewise-linear function of each number, in which a weight is one piece's rise.

    A field's first slot says whether the number is there. The others are the pieces that lie between
    the middle knot and the number, valued by how much of each is covered. L2 on such weights penalises
    differences between neighbours, so a small log learns a smooth curve.
    """

    def __init__(self, fitted: Mapping[str, Fitted]) -> None:
        fields, slots = {}, []
        for index, (name, column) in enumerate(fitted.items()):
            knots = column["knots"]
            middle = (len(knots) - 1) // 2
            steps = range(len(knots) - 1 - middle)
            fields[name] = [Field(name, len(knots) + 1, slots=1 + len(steps), reserved=1)]
            slots.append((index, True, *_NO_PIECE, *_NO_PIECE))
            for step in steps:
                slots.append(
                    (index, False, *_piece(knots, middle + step, 1), *_piece(knots, middle - step, -1))
                )
        super().__init__(fields)
        types = [np.int32, bool, *[np.int32, np.float32, np.float32] * 2]
        self._column, self._first, *pieces = map(np.array, zip(*slots, strict=True), types)
        self._sides = pieces[:3], pieces[3:]

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        numbers = tf.gather(tf.stack(columns, axis=1), self._column, axis=1)  # [batch, slots]
        missing = tf.math.is_nan(numbers)
        ids = tf.where(self._first, tf.where(missing, MISSING, _PRESENT), PADDING)
        values = self._first.astype(np.float32)
        for piece_ids, starts, widths in self._sides:
            covered = (numbers - starts) / widths  # NaN for no piece or no number
            reached = covered > 0
            ids, values = (
                tf.where(reached, piece_ids, ids),
                tf.where(reached, tf.minimum(covered, 1.0), values),
            )
        return Slots(ids, values)


_NO_PIECE = (PADDING, np.nan, 1.0)


def _piece(knots: Sequence[float], start: int, direction: int) -> tuple[int, float, float]:
    """The id, start and signed width of the piece that leaves a knot in a direction."""
    end = start + direction
    if end < 0:
        return _NO_PIECE
    return _PRESENT + max(start, end), knots[start], np.clip(knots[end] - knots[start], -_LARGEST, _LARGEST)


def fit_vector(feature: Vector, statistics: Statistics) -> Fitted:
    norms = statistics.sample(feature)
    return {"norm": float(np.median(norms[norms > 0]).clip(*_DIVISORS)) if norms.any() else 1.0}


class Vectors(Encoding):
    """One slot a dimension, scaled so that a typical vector has length 1."""

    def __init__(self, feature: Vector, fitted: Fitted) -> None:
        super().__init__({feature.name: [Field(feature.name, feature.dim + 1, feature.dim, reserved=1)]})
        self._norm, self._ids = fitted["norm"], np.arange(1, feature.dim + 1, dtype=np.int32)

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        absent = tf.math.is_nan(columns[0])
        missing = tf.reduce_all(absent, axis=1, keepdims=True) & (self._ids == 1)
        values = tf.where(absent, 0.0, tf.clip_by_value(columns[0] / self._norm, -BOUND, BOUND))
        return Slots(
            tf.where(missing, MISSING, tf.where(absent, PADDING, self._ids)), tf.where(missing, 1.0, values)
        )
