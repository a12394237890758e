"""Generated click logs with a planted signal, for trying things out and for benchmarks.

A row's logit is a sum of main effects and of pair interactions ⟨v_i, v_j⟩. `world` seeds that truth and
`seed` the rows, so files with one world and different seeds are samples of the same log.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tfctr.data.presets import AVAZU, CRITEO
from tfctr.whole_files import replacing

_CHUNK_ROWS = 65_536
_RANK = 2
_HEAD = 4096  # Ids beyond the most frequent reuse their effects, which keeps the truth small.
# Of the same orders of magnitude as the real logs' columns, once rare ids are set aside.
_CRITEO_SIZES = (
    *(1400, 550, 200_000, 130_000, 300, 20, 12_000, 600, 3, 50_000, 5000, 190_000, 3000),
    *(26, 11_000, 170_000, 10, 4500, 2000, 4, 180_000, 17, 15, 55_000, 85, 45_000),
)
_CRITEO_MISSING_IDS = {2: 0.03, 3: 0.03, 5: 0.12, 11: 0.03, 15: 0.03, 18: 0.44, 19: 0.44, 21: 0.76, 24: 0.44}
_CRITEO_MISSING_COUNTS = (0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.77, 0.22)
_CRITEO_COUNT_SCALES = (0.7, 2, 2, 1.5, 7, 3.5, 1.5, 2, 3.5, 0.3, 0.8, 0.4, 1.5)
_AVAZU_SIZES = (
    *(7, 7, 4000, 6000, 26, 7000, 500, 36, 300_000, 900_000, 8000),
    *(5, 4, 2500, 8, 9, 430, 4, 68, 170, 60),
)
_HEX_PAIRS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


class _World:
    """Zipf ids, and the chance of a click given them."""

    def __init__(self, sizes: Sequence[int], world: int, click_rate: float) -> None:
        rng = np.random.default_rng([world, 0])
        self.sizes = sizes
        # The smallest fields interact, because a modest log shows each of their ids often enough.
        self._pairing = [f for f in np.argsort(sizes, kind="stable") if sizes[f] >= 8][:8]
        self._weights = [rng.normal(0, 0.8 / np.sqrt(len(sizes)), _HEAD).astype(np.float32) for _ in sizes]
        self._factors = [rng.normal(0, 0.5, (_HEAD, _RANK)).astype(np.float32) for _ in self._pairing]
        ids = self.draw_ids(rng, 20_000)
        for field, factors in zip(self._pairing, self._factors, strict=True):
            factors -= factors[ids[field] % _HEAD].mean(axis=0)  # Or a linear model could learn the pairs.
        self._bias, logits = 0.0, self._logits(ids)
        for _ in range(30):
            self._bias += np.log(click_rate / sigmoid(logits + self._bias).mean())

    def draw_ids(self, rng: np.random.Generator, rows: int) -> list[np.ndarray]:
        """One array a field, in which id i has a chance of about 1 / (i + 1)."""
        ranks = (np.exp(rng.random(rows, np.float32) * np.float32(np.log(size + 1))) for size in self.sizes)
        return [
            np.minimum(rank.astype(np.int32), size) - 1 for rank, size in zip(ranks, self.sizes, strict=True)
        ]

    def draw_clicks(
        self, rng: np.random.Generator, ids: list[np.ndarray], extra: np.ndarray | float = 0
    ) -> np.ndarray:
        return rng.random(len(ids[0])) < sigmoid(self._logits(ids) + self._bias + extra)

    def _logits(self, ids: list[np.ndarray]) -> np.ndarray:
        logits = np.zeros(len(ids[0]), np.float32)
        for weights, column in zip(self._weights, ids, strict=True):
            logits += weights.take(column & (_HEAD - 1))
        earlier = np.zeros((len(logits), _RANK), np.float32)
        for field, table in zip(self._pairing, self._factors, strict=True):
            factors = table.take(ids[field] & (_HEAD - 1), axis=0)
            logits += np.einsum("rk,rk->r", earlier, factors)
            earlier += factors
        return logits


def write_criteo(
    path: str | os.PathLike[str], rows: int, seed: int = 0, *, world: int = 0, vocabulary: float = 1.0
) -> Path:
    """Write a log in Criteo's format: tabs, no header, a label, 13 counts and 26 ids. About 25% are clicks.

    `vocabulary` scales the large fields, which hold about 1.06 million ids in all.
    """
    truth = _World(_scaled(_CRITEO_SIZES, vocabulary), world, click_rate=0.25)
    slopes = np.random.default_rng([world, 1]).normal(0, 0.15, 13).astype(np.float32)

    def draw(rng: np.random.Generator, start: int, count: int) -> list[pa.Array]:
        ids, levels = truth.draw_ids(rng, count), rng.standard_normal((13, count), np.float32)
        absent = rng.random((13, count), np.float32) < np.array(_CRITEO_MISSING_COUNTS)[:, None]
        counts = np.exp(1.2 * levels + np.array(_CRITEO_COUNT_SCALES, np.float32)[:, None]).astype(np.int32)
        clicks = truth.draw_clicks(rng, ids, np.einsum("f,fr->r", slopes, levels * ~absent))
        columns = [pa.array(clicks.astype(np.int8))]
        columns += [pa.array(values, mask=mask) for values, mask in zip(counts, absent, strict=True)]
        for field, values in enumerate(ids):
            share = _CRITEO_MISSING_IDS.get(field)
            columns.append(_hashed(values, field, rng.random(count, np.float32) < share if share else None))
        return columns

    return _write(path, rows, seed, draw, CRITEO.columns, header=False)


def write_avazu(
    path: str | os.PathLike[str], rows: int, seed: int = 0, *, world: int = 0, vocabulary: float = 1.0
) -> Path:
    """Write a log in Avazu's format: a headed CSV over ten days, in order. About 17% are clicks."""
    truth = _World(_scaled(_AVAZU_SIZES, vocabulary), world, click_rate=0.17)

    def draw(rng: np.random.Generator, start: int, count: int) -> list[pa.Array]:
        ids = truth.draw_ids(rng, count)
        day, hour = np.divmod(np.arange(start, start + count) * 240 // rows, 24)
        clicks = truth.draw_clicks(rng, ids, 0.3 * np.sin(hour * np.pi / 12))
        first = [
            rng.integers(2**64, size=count, dtype=np.uint64),
            clicks.astype(np.int8),
            14102100 + 100 * day + hour,
        ]
        rest = [_hashed(values, f) if 2 <= f <= 10 else pa.array(values) for f, values in enumerate(ids)]
        return [*map(pa.array, first), *rest]

    return _write(path, rows, seed, draw, AVAZU.columns, header=True)


def encoded(
    rows: int, num_fields: int = 39, num_ids: int = 1_100_000, seed: int = 0, *, world: int = 0
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Field sizes that sum to `num_ids`, int32 ids `[rows, fields]`, and float32 labels `[rows]`.

    >>> sizes, ids, labels = encoded(100, num_fields=5, num_ids=1000)
    >>> sum(sizes), ids.shape, labels.shape
    (1000, (100, 5), (100,))
    """
    # As in real logs, sizes run from a handful to most of the table.
    smallest = min(10, num_ids // num_fields)
    shares = np.geomspace(1, max(num_ids / 50, 1), num_fields)
    sizes = (smallest + shares / shares.sum() * (num_ids - smallest * num_fields)).astype(int).tolist()
    sizes[-1] += num_ids - sum(sizes)
    truth = _World(sizes, world, click_rate=0.25)
    ids, labels = np.empty((rows, num_fields), np.int32), np.empty(rows, np.float32)
    for rng, start, count in _chunks(rows, seed):
        drawn = truth.draw_ids(rng, count)
        ids[start : start + count] = np.transpose(drawn)
        labels[start : start + count] = truth.draw_clicks(rng, drawn)
    return sizes, ids, labels


def _chunks(rows: int, seed: int) -> Iterator[tuple[np.random.Generator, int, int]]:
    rng = np.random.default_rng([seed, 2])
    return ((rng, start, min(_CHUNK_ROWS, rows - start)) for start in range(0, rows, _CHUNK_ROWS))


def _write(
    path: str | os.PathLike[str],
    rows: int,
    seed: int,
    draw: Callable[[np.random.Generator, int, int], list[pa.Array]],
    names: Sequence[str],
    header: bool,
) -> Path:
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter="," if header else "\t", quoting_style="none"
    )
    with replacing(path, durable=False) as partial, pa.output_stream(partial) as stream:
        if header:
            stream.write(f"{','.join(names)}\n".encode())
        for chunk in _chunks(rows, seed):
            pyarrow.csv.write_csv(pa.table(draw(*chunk), names=list(names)), stream, options)
    return Path(path)


def _scaled(sizes: Sequence[int], vocabulary: float) -> list[int]:
    return [size if size <= 100 else max(100, int(size * vocabulary)) for size in sizes]


def _hashed(ids: np.ndarray, field: int, absent: np.ndarray | None = None) -> pa.Array:
    """Eight hexadecimal digits an id. An odd multiplier keeps different ids different."""
    scrambled = (ids.astype(np.uint32) + np.uint32((field + 1) << 26)) * np.uint32(2_654_435_761)
    digits = _HEX_PAIRS.take((scrambled if absent is None else scrambled[~absent]).view(np.uint8))
    lengths = np.full(len(ids), 8) if absent is None else 8 * ~absent
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.StringArray.from_buffers(len(ids), pa.py_buffer(offsets), pa.py_buffer(digits))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))
