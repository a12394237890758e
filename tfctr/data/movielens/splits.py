"""Ratings to train on and ratings to test on."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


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
