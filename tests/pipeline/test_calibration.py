import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.logs import clicks, log
from tfctr.training import defaults


def mean_prediction(result, rows):
    return tfctr.load(result.version).predict(rows).mean()


@pytest.mark.parametrize("large", [False, True], ids=["small", "large"])
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.5},
        {"model": "ffm", "embedding_dim": 4, "refit": False},
        {"model": "deepfm", "hidden_units": (8,), "epochs": 1, "learning_rate": 0.02},
    ],
    ids=["fm", "ffm", "deepfm"],
)
def test_the_mean_prediction_on_fresh_rows_is_the_logs_rate(train, monkeypatch, options, large):
    monkeypatch.setattr(defaults, "SMALL_LOG", 0 if large else defaults.SMALL_LOG)
    rows = log(30_000, base=-2.0)
    result = train(rows, **{"epochs": 3, **options})
    assert mean_prediction(result, log(50_000, 1)) == pytest.approx(rows.click.mean(), rel=0.02)


@pytest.mark.parametrize("options", [{}, {"time": "when"}], ids=["random split", "by time"])
def test_a_model_that_knows_its_sampled_rows_by_heart_serves_the_true_rate(train, options):
    def wide(rows, seed):
        random = np.random.default_rng([seed, 1])
        return log(rows, seed).assign(**{name: random.integers(0, 1000, rows).astype(str) for name in "xyz"})

    rows = wide(60_000, 0).assign(when=np.arange(60_000))
    result = train(rows, downsample=0.1, ignore="when", categorical="x,y,z", epochs=3, force=True, **options)
    assert mean_prediction(result, wide(30_000, 1)) == pytest.approx(rows.click.mean(), rel=0.03)


def test_platt_scaling_on_a_few_clicks_keeps_the_rate(train):
    rows = log(150_000, base=-8.0)
    result = train(rows, platt=True, epochs=2)
    assert rows.click.mean() < 0.001
    assert mean_prediction(result, log(50_000, 1)) == pytest.approx(rows.click.mean(), rel=0.03)


def test_a_rate_that_has_moved_is_that_of_the_last_week(train):
    weeks = [clicks(8000, week, base=-0.5 - week / 2) for week in range(3)]
    rows = pd.concat(rows for rows, _ in weeks).assign(
        when=1_800_000_000 + np.linspace(0, 21 * 86_400, 24_000).astype(int)
    )
    result = train(rows, time="when", ignore="when", epochs=5)
    assert mean_prediction(result, weeks[-1][0]) == pytest.approx(weeks[-1][1].mean(), rel=0.05)


def test_ratings_stay_within_their_scale(train, tmp_path):
    rows, chances = clicks(3000)
    rows["click"] = np.clip(np.round(chances * 12), 1, 5)
    first = train(rows, task="regression", epochs=10)
    second = train(
        rows[rows.click < 5].assign(price=lambda r: r.price + 0.001), warm_start=first.version, force=True
    )
    for result in (first, second):
        predictions = tfctr.load(result.version).predict(log(3000, 1))
        assert predictions.min() == 1 and 4 < predictions.max() <= 5
