"""MovieLens ratings (GroupLens; Harper and Konstan 2015), with the features of Rendle 2010.

A table of ratings has the columns userId, movieId, timestamp, rating, genres, title and year.
"""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.rows import LABEL, read
from tfctr.errors import InputError
from tfctr.schema import Categorical, Feature, MultiValued, Schema, Timestamp

HISTORY_LENGTH = 16
MOVIE_COLUMNS = ("movieId", "title", "genres", "year")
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


def from_folder(folder: str | os.PathLike[str]) -> pa.Table:
    """The ratings in a folder with ratings.csv and movies.csv, in the file's order."""
    ratings_file, movies_file = Path(folder, "ratings.csv"), Path(folder, "movies.csv")
    if not (ratings_file.is_file() and movies_file.is_file()):
        raise InputError(
            f"{folder} is not a folder with ratings.csv and movies.csv. Unpack ml-latest-small, ml-20m or "
            "a later set there. The older 100k and 1m sets can be read through TensorFlow Datasets."
        )
    ratings = _read(ratings_file, "rating", *map(Categorical, ["userId", "movieId"]), Timestamp("timestamp"))
    movies = _read(movies_file, None, *map(Categorical, ["movieId", "title", "genres"]))
    movie_of = pc.index_in(ratings["movieId"], movies["movieId"].combine_chunks())
    genres, titles = (movies[name].take(movie_of).fill_null("") for name in ("genres", "title"))
    return _ratings(*ratings.columns, genres, titles)


def from_tfds(size: str = "latest-small", **options: Any) -> pa.Table:
    """The ratings of TFDS's `movielens/<size>-ratings`, by user and movie as ratings.csv has them.

    The options are those of `tfctr.data.from_tfds`.
    """
    from tfctr.data import tfds

    name = f"movielens/{size}-ratings"
    ids = Categorical("user_id"), Categorical("movie_id")
    others = Timestamp("timestamp"), MultiValued("movie_genres"), Categorical("movie_title")
    rows = _read(tfds.from_tfds(name, **options), "user_rating", *ids, *others)
    rows = rows.take(np.lexsort([rows[key].cast(pa.int64()).to_numpy() for key in ("movie_id", "user_id")]))
    names = tfds.tfds.builder(name, data_dir=options.get("data_dir")).info.features["movie_genres"].names
    numbers = pc.split_pattern(rows["movie_genres"], "|").combine_chunks()
    named = pa.array(names).take(pc.index_in(numbers.values, pa.array(map(str, range(len(names))))))
    genres = pc.binary_join(pa.ListArray.from_arrays(numbers.offsets, named), "|").fill_null("")
    return _ratings(*rows.select([0, 1, 2, LABEL]).columns, genres, rows["movie_title"])


def synthetic(users: int = 300, movies: int = 200, ratings_a_user: int = 40) -> pa.Table:
    """Generated ratings. A planted taste decides both what a user watches and how it is rated."""
    random = np.random.default_rng(0)
    traits = random.normal(size=(movies, 3))
    liking = random.normal(size=(users, 3)) @ traits.T + random.normal(0, 0.7, movies)
    watched = np.argsort(-liking - random.gumbel(size=liking.shape))[:, :ratings_a_user]
    user, movie = np.repeat(np.arange(users), ratings_a_user), np.sort(watched).ravel()
    stars = np.round(5 + liking[user, movie] + random.normal(size=len(user))).clip(1, 10) / 2
    times = 1_500_000_000 + 86400 * user + random.integers(10 * 86400, size=len(user))
    genres = np.array(["Action", "Comedy", "Drama"])[traits.argmax(axis=1)]
    ids = (user + 1).astype(str), (movie + 1).astype(str)
    titles = np.array([f"Movie {number + 1} ({1990 + number % 20})" for number in range(movies)])
    return _ratings(*ids, times, stars.astype(np.float32), genres[movie], titles[movie])


def every_fifth(ratings: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Training and test ratings, where the first and every fifth after it are for the test."""
    held_out = np.arange(len(ratings)) % 5 == 0
    return ratings.filter(~held_out), ratings.filter(held_out)


def latest_fifth(ratings: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Training and test ratings, where the latest fifth of each user's is for the test.

    Ratings of one second are ordered at random, since the file orders them by movie.
    """
    users = pc.dictionary_encode(ratings["userId"].combine_chunks()).indices.to_numpy()
    ties = np.random.default_rng(0).random(len(users))
    order = np.lexsort((ties, -ratings["timestamp"].to_numpy(), users))
    later_ones = np.arange(len(users)) - np.searchsorted(users[order], users[order])
    held_out = np.empty(len(users), bool)
    held_out[order] = later_ones < np.bincount(users)[users[order]] // 5
    return ratings.filter(~held_out), ratings.filter(held_out)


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


def catalogue(ratings: pa.Table) -> pa.Table:
    """One row for each movie, with `MOVIE_COLUMNS`."""
    return ratings.group_by(MOVIE_COLUMNS, use_threads=False).aggregate([])


def next_visits(training: pa.Table) -> pa.Table:
    """A query for each user: the features of a rating that comes just after the user's latest."""
    latest = training.group_by("userId", use_threads=False).aggregate([("timestamp", "max")])
    now, no_movie = pc.add(latest["timestamp_max"], 1), pa.repeat("", len(latest))
    visits = pa.table({"userId": latest["userId"], "timestamp": now, "movieId": no_movie})
    return with_features(visits, training, past_only=True).drop_columns("movieId")


def rated_by(users: pa.Table, ratings: pa.Table, movies: pa.Table) -> list[np.ndarray]:
    """For each row of `users`, the positions in `movies` of what that user rated."""
    user_of, movie_of = _positions(ratings, users, "userId"), _positions(ratings, movies, "movieId")
    known = np.flatnonzero((user_of >= 0) & (movie_of >= 0))
    order = known[np.argsort(user_of[known], kind="stable")]
    return np.split(movie_of[order], np.searchsorted(user_of[order], np.arange(1, len(users))))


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
        keys = _positions(ratings, users, "userId") * (len(times) + 1) + places
        order = np.argsort(keys, kind="stable")
        return cls(users, times, keys[order], ratings["movieId"].take(order).combine_chunks())

    def features(self, rows: pa.Table, past_only: bool) -> tuple[pa.Array, pa.Array]:
        span, own = len(self.times) + 1, rows["movieId"].combine_chunks()
        base = _positions(rows, self.users, "userId") * span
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


def _positions(rows: pa.Table, among: pa.Table, column: str) -> np.ndarray:
    """Where each row's value is in `among`, or -1."""
    return pc.index_in(rows[column], among[column].combine_chunks()).fill_null(-1).to_numpy().astype(np.int64)


def _read(source: Any, label: str | None, *features: Feature) -> pa.Table:
    described = Schema(label=label, features=features, task="regression")
    tables = [pa.table(batch) for batch in read(source, described, labels=bool(label))]
    if not tables:
        raise InputError(f"{source} has no rows.")
    types = [(f.name, pa.int64() if isinstance(f, Timestamp) else pa.string()) for f in features]
    plain = pa.schema(types + [(LABEL, pa.float32())] * bool(label))
    joined = pa.concat_tables(table.cast(plain, safe=False) for table in tables)
    if label and any(pc.is_nan(table["timestamp"]).combine_chunks().true_count for table in tables):
        raise InputError(
            f'{source}, column "timestamp": a rating has no time. Fill it in, or delete the row.'
        )
    return joined


def _ratings(*columns: Any) -> pa.Table:
    table = pa.table(list(columns), names=["userId", "movieId", "timestamp", "rating", "genres", "title"])
    years = pc.struct_field(pc.extract_regex(table["title"], r"\((?P<year>\d{4})\)\s*$"), "year")
    return table.append_column("year", years.fill_null(""))
