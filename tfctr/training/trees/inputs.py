"""The trees' inputs for training rows, none of which has its own label, its duplicates' or a later row's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfctr.chunks import BATCH_KEYS, Chunk, concatenate, take
from tfctr.layers.trees import COUNT, POSITION, RATE, BoostedTrees, pair_keys
from tfctr.layout import FeatureLayout
from tfctr.native.rates import SMOOTHING, SUM, TOTAL, WEIGHT, add_rows, rates_before
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.preprocessing.encoder import FeatureEncoder

# Trees are grown on so many. The other rows still count in the rates.
_MOST_ROWS, _MOST_SLOTS = 250_000, 25_000_000
_MOST_KEYS, _BLOCK = 4_000_000, 2**20


class Earlier(NamedTuple):
    """For a warm start: the previous model's trees, and the old place of each table row, or -1."""

    trees: BoostedTrees
    old_rows: np.ndarray
    has_these_rows: bool  # Its sums are then dropped, or the rows would count twice.


class Inputs(NamedTuple):
    """The rows' inputs as `BoostedTrees.inputs` orders them, and the tables that give later rows theirs."""

    pairs: np.ndarray
    numbers: np.ndarray
    tables: dict[str, np.ndarray]
    rows: Chunk
    copies: int = 1  # of each row, each from another order

    @classmethod
    def joined(cls, parts: Sequence[Inputs]) -> Inputs:
        numbers, rows = np.vstack([part.numbers for part in parts]), concatenate(part.rows for part in parts)
        return parts[0]._replace(numbers=numbers, rows=rows, copies=len(parts))


class Slotted(NamedTuple):
    rows: np.ndarray
    values: np.ndarray
    fields: np.ndarray
    is_counted: np.ndarray  # by field


class RateCounter:
    """`rows` are the latest rows, oldest first. With no times they are a random sample, in random order:
    the file's own order could be by label.
    """

    def __init__(
        self,
        encoder: FeatureEncoder,
        sets: Sequence[tuple[EncodedRows, np.ndarray | None]],
        seed: Sequence[int],
        earlier: Earlier | None = None,
    ) -> None:
        """`sets` are rows with their times."""
        self.layout, self._earlier = encoder.layout, earlier
        most = min(_MOST_ROWS, _MOST_SLOTS // self.layout.num_slots)
        places = _latest([(len(rows), times) for rows, times in sets], most, np.random.default_rng(seed))
        ascending = np.sort(places)
        chosen = concatenate(take(chunk, own) for chunk, own in _chunks_with(sets, ascending))
        self.rows = take(chosen, np.searchsorted(ascending, places))
        self._mean = np.average(self.rows["labels"], weights=self.rows.get("weights")) if len(places) else 0
        self._additions = self._additions_of(self.rows)
        hashes, self._groups = np.unique(_hashes(self.rows), return_inverse=True)
        by_id, by_group = np.zeros((self.layout.num_rows, 3)), np.zeros((len(hashes), 3))
        if earlier and not earlier.has_these_rows:
            known = earlier.old_rows >= 0
            by_id[known] = _as_sums(earlier.trees.by_id.numpy()[earlier.old_rows[known], RATE:])
        for chunk, own in _chunks_with(sets, ascending):
            additions = self._additions_of(chunk)
            additions[own, :TOTAL] = 0  # Their labels come in turn.
            add_rows(*self._slotted(chunk), additions, by_id)
            groups = np.searchsorted(hashes, found := _hashes(chunk)).clip(max=len(hashes) - 1)
            np.add.at(by_group, groups[same := hashes[groups] == found], additions[same])
        slotted, positions = self._slotted(self.rows), positions_of(encoder)
        self._by_field = np.zeros((len(places), self.layout.num_fields, 3), np.float32)
        self._by_field[..., RATE:] = self._in_turn(slotted, by_group, by_id)
        for rows, values, fields in zip(slotted.rows.T, slotted.values.T, slotted.fields.T, strict=True):
            self._by_field[np.arange(len(rows)), fields, POSITION] += np.where(
                rows < 0, 0, positions[rows] * values
            )
        # A new id is served with no position, so one that no other row has must train and validate without.
        for feature in encoder.schema.with_vocabulary:
            for field in encoder.fields_of[feature.name]:
                ids, inputs = self.layout.rows(field.name), self._by_field[:, self.layout.index(field.name)]
                inputs[inputs[:, COUNT] == 0, POSITION] = unknown = positions[ids][0]
                positions[ids][by_id[ids, TOTAL] == 0] = unknown
        self._by_id = np.column_stack([positions, _as_rates(by_id)])

    def inputs(self, pairs: np.ndarray) -> Inputs:
        """A pair's rate counts only `rows`, so that the table of pairs has a bound."""
        size, old_keys, old_sums = len(self._groups), *self._earlier_pairs(pairs)
        found = np.asarray(pair_keys(self._slotted(self.rows).rows, pairs, self.layout.num_rows))
        keys, places = np.unique(np.concatenate([found.ravel(), old_keys]), return_inverse=True)
        by_key, by_group = np.zeros((len(keys), 3)), np.zeros((len(np.unique(self._groups)), 3))
        by_key[places[found.size :]] = old_sums
        slotted = Slotted(
            places[: found.size].reshape(found.shape).astype(np.int32),
            np.ones(found.shape, np.float32),
            np.tile(np.arange(len(pairs), dtype=np.int32), (size, 1)),
            np.ones(len(pairs), bool),
        )
        add_rows(*slotted, totals := self._additions * [0, 0, 1], by_key)
        np.add.at(by_group, self._groups, totals)
        parts = self._in_turn(slotted, by_group, by_key), self._by_field
        kept = (
            np.sort(np.argsort(-by_key[:, TOTAL], kind="stable")[:_MOST_KEYS])
            if len(keys) > _MOST_KEYS
            else slice(None)
        )
        tables = {
            "by_id": self._by_id,
            "keys": np.append(keys[kept], np.iinfo(np.int64).max),
            "by_pair": np.pad(_as_rates(by_key[kept]), [(0, 1), (0, 0)]),
        }
        numbers = np.hstack([part.reshape(size, part.shape[1] * part.shape[2]) for part in parts])
        return Inputs(pairs, numbers, tables, self.rows)

    def _in_turn(self, slotted: Slotted, by_group: np.ndarray, by_id: np.ndarray) -> np.ndarray:
        out = np.zeros((len(self._groups), len(slotted.is_counted), 2), np.float32)
        rates_before(*slotted, self._additions, self._groups, by_group, by_id, out)
        return out

    def _earlier_pairs(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The previous model's keys for the present table rows, and their sums."""
        if not (self._earlier and len(pairs)) or self._earlier.has_these_rows:
            return np.empty(0, np.int64), np.empty((0, 3))
        trees, old_rows, _ = self._earlier
        new_rows, old_size, size = (
            np.full(trees.layout.num_rows, -1),
            trees.layout.num_rows,
            self.layout.num_rows,
        )
        new_rows[old_rows[old_rows >= 0]] = np.flatnonzero(old_rows >= 0)
        pair, left, right = np.unravel_index(trees.keys.numpy()[:-1], (len(pairs), old_size, old_size))
        kept = (new_rows[left] >= 0) & (new_rows[right] >= 0)
        keys = (pair * size + new_rows[left]) * size + new_rows[right]
        return keys[kept], _as_sums(trees.by_pair.numpy()[:-1][kept])

    def _additions_of(self, chunk: Chunk) -> np.ndarray:
        weights = chunk.get("weights", np.ones(len(chunk["labels"]))).astype(np.float64)
        return np.column_stack([weights * (chunk["labels"] - self._mean), weights, weights])

    def _slotted(self, chunk: Chunk) -> Slotted:
        ids, layout = chunk["ids"], self.layout
        fields = chunk.get("fields", np.tile(layout.slot_fields, (len(ids), 1)))
        rows = np.where(ids < 0, ids, ids + layout.offsets[fields])
        # An item in a history reads what is known of it as a candidate, and adds nothing to that.
        is_counted = np.array([not field.shares for field in layout.fields])
        return Slotted(rows, chunk.get("values", np.ones(ids.shape, np.float32)), fields, is_counted)


def positions_of(encoder: FeatureEncoder) -> np.ndarray:
    positions = np.zeros(encoder.layout.num_rows, np.float32)
    for feature in encoder.schema.features:
        values = encoder.vocabulary(feature.name) if feature.vocabulary == feature.name else None
        fields = encoder.fields_of[feature.name]
        for field, own in zip(
            fields, feature.positions(encoder.fitted[feature.name], fields, values), strict=False
        ):
            positions[encoder.layout.rows(field.name)] = own
    return positions


def useful_inputs(encoder: FeatureEncoder, num_pairs: int) -> np.ndarray:
    """Which of the inputs trees may test. A number's position says more than its bins' rates."""
    amounts = [
        field.name for f in encoder.schema.features if f.is_amount for field in encoder.fields_of[f.name]
    ]
    by_field = np.ones((encoder.layout.num_fields, 3), bool)
    by_field[np.isin(encoder.layout.names, amounts), RATE:] = False
    return np.flatnonzero(np.append(np.ones(2 * num_pairs, bool), by_field))


def is_count(layout: FeatureLayout, num_pairs: int) -> np.ndarray:
    return np.append(np.tile([RATE, COUNT], num_pairs), np.tile(range(3), layout.num_fields)) == COUNT


def _as_rates(sums: np.ndarray) -> np.ndarray:
    return np.column_stack([sums[:, SUM] / (sums[:, WEIGHT] + SMOOTHING), sums[:, TOTAL]]).astype(np.float32)


def _as_sums(rates: np.ndarray) -> np.ndarray:
    rate, count = rates.T.astype(np.float64)
    return np.column_stack([rate * (count + SMOOTHING), count, count])


def _latest(
    sets: Sequence[tuple[int, np.ndarray | None]], most: int, random: np.random.Generator
) -> np.ndarray:
    """Places among the rows of all sets, oldest first. Rows of one time are in random order."""
    best, first = np.empty((3, 0)), 0  # a draw, the time and the place of each
    for size, times in sets:
        for start in range(0, size, _BLOCK):
            own = np.arange(start, min(start + _BLOCK, size))
            block = [
                random.random(len(own)),
                np.zeros(len(own)) if times is None else times[own],
                first + own,
            ]
            best = np.hstack([best, block])
            best = best[:, np.lexsort(best[:2])[-most:]]
        first += size
    return best[2].astype(np.int64)


def _chunks_with(
    sets: Sequence[tuple[EncodedRows, object]], places: np.ndarray
) -> Iterator[tuple[Chunk, np.ndarray]]:
    """All rows, and which of each chunk's are at these ascending places."""
    first = 0
    for chunk in itertools.chain(*(rows for rows, _ in sets)):
        start, stop = np.searchsorted(places, [first, first + len(chunk["ids"])])
        yield chunk, places[start:stop] - first
        first += len(chunk["ids"])


def _hashes(chunk: Chunk) -> np.ndarray:
    """The same for rows with the same features."""
    words = np.hstack([chunk[key].view(np.uint32) for key in BATCH_KEYS if key in chunk])
    return words @ (np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1)
