"""What a user rated around each rating, and the schema that reads it."""

from __future__ import annotations

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.features.base import Feature
from tfctr.features.categorical import Categorical
from tfctr.features.multi_valued import MultiValued
from tfctr.features.timestamp import Timestamp
from tfctr.schema import Schema

HISTORY_LENGTH = 16
_ROWS_AT_ONCE = 2**18


def schema(ranking: bool = False, ids_only: bool = False) -> Schema:
    """The schema for the rows of `with_features`. For `ranking` it has no label: every row is a positive."""
    # In a ranking, rare movies that shared one row would together look like one very popular movie.
    features: list[Feature] = [
        Categorical("userId"),
        Categorical("movieId", min_count=1 if ranking else None),
    ]
    if not ids_only:
        features += [
            MultiValued("genres"),
            Categorical("year"),
            MultiValued("history", max_length=HISTORY_LENGTH),
            Categorical("last_movie", min_count=50),
            Timestamp("timestamp", parts=["period"]),
        ]
    if ranking:
        return Schema(features=features, task="ranking", group="userId")
    # A day's ratings are mostly one sitting, whose mood says much about a rating and nothing of the future.
    return Schema(
        label="rating", features=features + [Categorical("day")] * (not ids_only), task="regression"
    )


def with_features(rows: pa.Table, training: pa.Table, past_only: bool = False) -> pa.Table:
    """`rows` with `history`, `last_movie` and `day`. Only `training` is consulted, and none of its ratings.

    `history` is the user's other movies that were rated nearest in time or, with `past_only`, last before
    the row. `last_movie` was rated strictly earlier. Neither is ever the row's own movie.
    """
    timeline = _Timeline.of(training)
    starts = range(0, max(len(rows), 1), _ROWS_AT_ONCE)
    parts = [timeline.features(rows.slice(start, _ROWS_AT_ONCE), past_only) for start in starts]
    for name, chunks in zip(("history", "last_movie"), zip(*parts, strict=True), strict=True):
        rows = rows.append_column(name, pa.chunked_array(chunks))
    return rows.append_column("day", pa.array(rows["timestamp"].to_numpy() // 86400))


@dataclasses.dataclass(frozen=True)
class _Timeline:
    """Ratings sorted by user, then by time."""

    users: pa.Table
    times: np.ndarray  # the distinct ones
    keys: np.ndarray  # user * (len(times) + 1) + the time's place in `times`
    movies: pa.Array

    @classmethod
    def of(cls, ratings: pa.Table) -> _Timeline:
        if not len(ratings):
            raise InputError("There are too few ratings: none is left to train on.")
        users = pa.table({"userId": pc.unique(ratings["userId"])})
        times, places = np.unique(ratings["timestamp"].to_numpy(), return_inverse=True)
        keys = positions(ratings, users, "userId") * (len(times) + 1) + places
        order = np.argsort(keys, kind="stable")
        return cls(users, times, keys[order], ratings["movieId"].take(order).combine_chunks())

    def features(self, rows: pa.Table, past_only: bool) -> tuple[pa.Array, pa.Array]:
        span, own = len(self.times) + 1, rows["movieId"].combine_chunks()
        base = positions(rows, self.users, "userId") * span
        offsets = 0, np.searchsorted(self.times, rows["timestamp"].to_numpy()), span
        first, now, end = (np.searchsorted(self.keys, base + offset) for offset in offsets)
        end = now if past_only else end
        start = np.maximum(np.minimum(now - HISTORY_LENGTH // 2, end - HISTORY_LENGTH), first)
        history = self._joined(start, np.minimum(start + HISTORY_LENGTH, end), own)
        return history, self._joined(np.maximum(now - 1, first), now, own)

    def _joined(self, starts: np.ndarray, ends: np.ndarray, own: pa.Array) -> pa.Array:
        """Each row's stretch of the timeline as `a|b|c`, without the row's own movie."""
        row_of, steps = np.nonzero(np.arange(HISTORY_LENGTH) < (ends - starts)[:, None])
        movies = self.movies.take(starts[row_of] + steps)
        other = pc.not_equal(movies, own.take(row_of))
        offsets = np.searchsorted(row_of[other.to_numpy(zero_copy_only=False)], np.arange(len(own) + 1))
        return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), movies.filter(other)), "|")


def positions(rows: pa.Table, among: pa.Table, column: str) -> np.ndarray:
    """Where each row's value is in `among`, or -1."""
    return pc.index_in(rows[column], among[column].combine_chunks()).fill_null(-1).to_numpy().astype(np.int64)
