"""A dense click log from MovieLens: few ids, each seen often, so that a model gains for tens of epochs."""

from pathlib import Path

import numpy as np
import pandas as pd

LABEL = "watched"
COLUMNS = ("userId", "movieId", "genre", "decade", "year", "weekday", "daytime")
HISTORIES = ("earlier_movies", "earlier_genres")


def write(movielens: Path, folder: Path, negatives: int, history: int = 0) -> dict[str, Path]:
    """Each rating is a click. It has `negatives` rows with its user and time, and a movie that is unrated.

    A random fifth of the rows are the test rows. With `history`, a row also has that many of the movies
    that its user rated before its time, and their genres.
    """
    random = np.random.default_rng(0)
    ratings, movies = (pd.read_csv(movielens / name) for name in ("ratings.csv", "movies.csv"))
    sampled = pd.concat([ratings] * negatives, ignore_index=True)
    rated = pd.MultiIndex.from_frame(ratings[["userId", "movieId"]])
    while (clash := pd.MultiIndex.from_frame(sampled[["userId", "movieId"]]).isin(rated)).any():
        sampled.loc[clash, "movieId"] = random.choice(ratings["movieId"].unique(), clash.sum())
    rows = pd.concat([ratings.assign(**{LABEL: 1}), sampled.assign(**{LABEL: 0})]).merge(movies)
    times = pd.to_datetime(rows["timestamp"], unit="s").dt
    rows = rows.assign(
        genre=rows["genres"].str.partition("|")[0],
        decade=rows["title"].str.extract(r"\((\d{3})\d\)\s*$")[0] + "0s",
        year=times.year,
        weekday=times.day_name(),
        daytime=times.hour // 6,
    ).sample(frac=1, random_state=0)
    if history:
        rows = rows.merge(_histories(rows[rows[LABEL] == 1], history), how="left")
    rows = rows[[LABEL, *COLUMNS, *HISTORIES * bool(history)]]
    files = {"data": folder / "train.csv", "test": folder / "test.csv"}
    rows[len(rows) // 5 :].to_csv(files["data"], index=False)
    rows[: len(rows) // 5].to_csv(files["test"], index=False)
    return files


def _histories(clicks: pd.DataFrame, length: int) -> pd.DataFrame:
    """For each user and time. Ratings of the same second are in none of each other's histories."""
    found = []
    for user, own in clicks.sort_values("timestamp").groupby("userId"):
        columns = [own[name].astype(str).tolist() for name in ("movieId", "genre")]
        for time, end in zip(*np.unique(own["timestamp"], return_index=True), strict=True):
            found.append([user, time, *("|".join(x[max(end - length, 0) : end]) for x in columns)])
    return pd.DataFrame(found, columns=["userId", "timestamp", *HISTORIES])
