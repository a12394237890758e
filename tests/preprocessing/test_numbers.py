import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.preprocessing.fitting import fitted, from_rows, ids_of, requested
from tfctr import Numeric, Timestamp, Vector
from tfctr.registry import NUMERIC_ENCODINGS

NAN, INF, HUGE = np.nan, np.inf, float(np.finfo(np.float32).max)


def test_quantile_bins_hold_equal_shares_in_order():
    numbers = np.sort(np.random.default_rng(0).normal(size=1000).astype(np.float32))
    encoder = fitted([Numeric("x", bins=10)], {"x": numbers})
    assert ids_of(encoder, numbers) == np.repeat(np.arange(1, 11), 100).tolist()
    assert ids_of(encoder, [NAN, -INF, -1e18, 1e18, INF]) == [0, 1, 1, 10, 10]


def test_a_frequent_value_gets_a_bin_of_its_own():
    numbers = np.r_[np.zeros(600), np.arange(-200, 201)].astype(np.float32)
    ids = np.array(ids_of(fitted([Numeric("x", bins=8)], {"x": numbers}), numbers))
    assert not numbers[ids == ids[0]].any()


def test_log_square_bins_change_exactly_where_the_formula_does():
    edges = np.exp(np.sqrt(np.r_[1:500, 7000:7010])).astype(np.float32)
    numbers = np.unique(
        np.r_[2.5, edges, np.nextafter(edges, 0), np.nextafter(edges, INF)].astype(np.float32)
    )
    bins = [math.floor(math.log(x) ** 2) for x in numbers.tolist()]
    numbers = np.r_[-2, -1, 0, 1, 2, numbers].astype(np.float32)
    ids = ids_of(fitted([Numeric("x", "log_square")], {"x": numbers}), numbers)
    assert ids == [1, 2, 3, 4, 5, *(6 + np.unique(bins, return_inverse=True)[1])]


def test_log_square_bins_negative_numbers_as_it_does_positive_ones():
    numbers = -np.arange(3, 20_000, dtype=np.float32)
    bins = np.floor(np.log(-numbers.astype(float)) ** 2)
    ids = ids_of(fitted([Numeric("x", "log_square")], {"x": numbers}), numbers)
    assert ids == (1 + np.unique(-bins, return_inverse=True)[1]).tolist()


@pytest.mark.parametrize("pieces", [1, 2, 5, 12])
def test_piecewise_spans_exactly_the_piecewise_linear_functions(pieces):
    random = np.random.default_rng(pieces)
    encoder = fitted([Numeric("x", "piecewise", pieces)], {"x": random.normal(size=500)})
    knots = encoder.fitted["x"]["knots"]
    numbers = np.r_[knots, random.normal(0, 2, 200), -INF, INF].astype(np.float32)
    batch = requested(encoder, {"x": numbers})
    design = (
        (batch["ids"][..., None] == np.arange(encoder.layout.num_rows)) * batch["values"][..., None]
    ).sum(1)
    hats = np.column_stack([np.interp(numbers, knots, heights) for heights in np.eye(pieces + 1)])
    assert not design[:, 0].any()
    assert design[:, 1:].shape == hats.shape
    assert_allclose(design @ np.linalg.lstsq(design, hats)[0], hats, atol=1e-5)
    assert ids_of(encoder, [NAN]) == [0] + [-1] * (encoder.layout.num_slots - 1)


def test_a_value_is_standardised_and_an_outlier_does_not_flatten_it():
    usual = np.random.default_rng(0).normal(100, 10, 1000)
    encoder = fitted([Numeric("x", "value")], {"x": np.r_[usual, 1e18]})
    batch = requested(encoder, {"x": [usual.mean(), usual.mean() + usual.std(), 1e18, -INF, NAN]})
    assert batch["ids"].ravel().tolist() == [1, 1, 1, 1, 0]
    assert_allclose(batch["values"].ravel(), [0, 1, 5, -5, 1], atol=0.05)


def test_no_column_gives_a_nan_or_an_id_outside_its_field():
    training = {
        "constant": [7.0] * 4,
        "empty": [NAN] * 4,
        "infinite": [INF, -INF, INF, NAN],
        "huge": [-HUGE, HUGE, -HUGE, HUGE],
        "tiny": [0, 1e-45, 1e-40, 0],
        "negative": [-1e9, -5, -3, -0.5],
    }
    columns = {f"{name} {kind}": np.float32(x) for name, x in training.items() for kind in NUMERIC_ENCODINGS}
    features = [Numeric(name, name.split()[1]) for name in columns]
    vectors = {name: np.tile(np.float32(x)[:, None], 2) for name, x in training.items()}
    encoder = fitted([*features, *(Vector(name, 2) for name in vectors)], columns | vectors)
    probe = np.float32([NAN, 0, 7, -1, 1e-45, 1e18, HUGE, -HUGE, INF, -INF])
    request = dict.fromkeys(columns, probe) | dict.fromkeys(vectors, np.tile(probe[:, None], 2))
    layout = encoder.layout
    for batch in (requested(encoder, request), from_rows(encoder, request)):
        assert (np.abs(batch["values"]) <= 5).all()
        assert ((batch["ids"] >= -1) & (batch["ids"] < layout.sizes[layout.slot_fields])).all()
        assert (batch["ids"][0] == 0).sum() == layout.num_fields
        assert not (batch["ids"][1:] == 0).any()


def test_a_vector_is_one_field_scaled_to_a_typical_length_of_one():
    encoder = fitted([Vector("v", 2)], {"v": [[3, 4], [0, 5], [30, 40], None]})
    batch = requested(encoder, {"v": [[3, -4], [NAN, NAN], [NAN, 10], [1e9, 0]]})
    assert batch["ids"].tolist() == [[1, 2], [0, -1], [-1, 2], [1, 2]]
    assert_allclose(batch["values"], [[0.6, -0.8], [1, 0], [0, 2], [5, 0]])


def test_hour_and_weekday_are_the_calendars():
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    encoder = fitted([Timestamp("t")], {"t": [epoch - timedelta(hours=hour) for hour in range(168)]})
    seconds = [-1, 0, 3599.999, 3600, -3600.001, *np.random.default_rng(0).uniform(-4e9, 4e9, 300).round()]
    times = [epoch + timedelta(seconds=second) for second in seconds]
    expected = [[2 + time.hour, 2 + time.weekday()] for time in times]
    for column in (seconds, times, pd.Series(times), pd.Series(times).dt.tz_localize(None).to_numpy()):
        assert requested(encoder, {"t": column})["ids"].tolist() == expected
    assert from_rows(encoder, {"t": times})["ids"].tolist() == expected


def test_a_time_outside_the_training_days_is_unseen_and_in_the_nearest_period():
    monday = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
    encoder = fitted([Timestamp("t", parts=["weekday", "period"])], {"t": monday + 60.0 * np.arange(100)})
    ids = requested(encoder, {"t": [monday, monday + 86_400, monday - 7 * 86_400, NAN]})["ids"]
    assert ids.tolist() == [[2, 1], [1, 4], [2, 1], [0, 0]]
    assert encoder.layout.names == ("t.weekday", "t.period")
