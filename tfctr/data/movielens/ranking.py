"""The queries, the items and the rated pairs for ranking a whole catalogue."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.movielens.features import positions, with_features

MOVIE_COLUMNS = ("movieId", "title", "genres", "year")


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
    user_of, movie_of = positions(ratings, users, "userId"), positions(ratings, movies, "movieId")
    known = np.flatnonzero((user_of >= 0) & (movie_of >= 0))
    order = known[np.argsort(user_of[known], kind="stable")]
    return np.split(movie_of[order], np.searchsorted(user_of[order], np.arange(1, len(users))))
