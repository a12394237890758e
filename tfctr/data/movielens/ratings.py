"""A table of ratings from a folder, from TensorFlow Datasets, or generated."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data import LABEL, read
from tfctr.errors import InputError
from tfctr.features.base import Feature
from tfctr.features.categorical import Categorical
from tfctr.features.multi_valued import MultiValued
from tfctr.features.timestamp import Timestamp
from tfctr.schema import Schema


def from_folder(folder: str | os.PathLike[str], skip_bad_rows: bool = False) -> pa.Table:
    """The ratings in a folder with ratings.csv and movies.csv, in the file's order."""
    ratings_file, movies_file = Path(folder, "ratings.csv"), Path(folder, "movies.csv")
    if not (ratings_file.is_file() and movies_file.is_file()):
        raise InputError(
            f"{folder} is not a folder with ratings.csv and movies.csv. Unpack ml-latest-small, ml-20m or "
            "a later set there. The older 100k and 1m sets can be read through TensorFlow Datasets."
        )
    user, movie, *about = map(Categorical, ["userId", "movieId", "title", "genres"])
    ratings = _read(ratings_file, "rating", [user, movie, Timestamp("timestamp")], skip_bad_rows)
    movies = _read(movies_file, None, [movie, *about], skip_bad_rows)
    users, rated = _ids(ratings["userId"]), _ids(ratings["movieId"])
    movie_of = pc.index_in(rated, _ids(movies["movieId"]))
    genres, titles = (movies[name].take(movie_of).fill_null("") for name in ("genres", "title"))
    return _ratings(users, rated, ratings["timestamp"], ratings[LABEL], genres, titles)


def from_tfds(size: str = "latest-small", **options: Any) -> pa.Table:
    """The ratings of TFDS's `movielens/<size>-ratings`, by user and movie as ratings.csv has them.

    The options are those of `tfctr.data.from_tfds`.
    """
    from tfctr.data import tfds

    name = f"movielens/{size}-ratings"
    ids = Categorical("user_id"), Categorical("movie_id")
    others = Timestamp("timestamp"), MultiValued("movie_genres"), Categorical("movie_title")
    rows = _read(tfds.from_tfds(name, **options), "user_rating", [*ids, *others])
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


def _read(source: Any, label: str | None, features: list[Feature], skip_bad_rows: bool = False) -> pa.Table:
    described = Schema(label=label, features=features, task="regression")
    tables = [
        pa.table(batch) for batch in read(source, described, labels=bool(label), skip_bad_rows=skip_bad_rows)
    ]
    if not tables:
        raise InputError(f"{source} has no rows.")
    types = [(f.name, pa.string() if f.is_text else pa.int64()) for f in features]
    plain = pa.schema(types + [(LABEL, pa.float32())] * bool(label))
    joined = pa.concat_tables(table.cast(plain, safe=False) for table in tables)
    if label and any(pc.is_nan(table["timestamp"]).combine_chunks().true_count for table in tables):
        raise InputError(
            f'{source}, column "timestamp": a rating has no time. Fill it in, or delete the row.'
        )
    return joined


def _ids(column: pa.ChunkedArray) -> pa.Array:
    """Whole numbers, which pandas may have saved as 7.0 in one file and as 7 in the other."""
    return pc.replace_substring_regex(column.combine_chunks(), r"\.0+$", "")


def _ratings(*columns: Any) -> pa.Table:
    table = pa.table(list(columns), names=["userId", "movieId", "timestamp", "rating", "genres", "title"])
    years = pc.struct_field(pc.extract_regex(table["title"], r"\((?P<year>\d{4})\)\s*$"), "year")
    return table.append_column("year", years.fill_null(""))
