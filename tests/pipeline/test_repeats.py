"""Rows that come twice, or that stand for many."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import tfctr
from tests.logs import clicks, log, saved
from tfctr.serving.metadata import read_metadata


def wide(rows, seed=0):
    """Ids that say nothing, and by which a model can know each row by heart."""
    random = np.random.default_rng([seed, 1])
    return log(rows, seed).assign(
        **{name: [f"x{i}" for i in random.integers(0, 400, rows)] for name in "uvwxyz"}
    )


def fresh_loss(result, fresh):
    return log_loss(fresh.click, tfctr.load(result.version).predict(fresh))


def rows_trained(result):
    return read_metadata(result.version)["training"]["rows"]


def test_rows_that_are_logged_again_give_the_clean_logs_model_and_honest_scores(train, tmp_path):
    rows, fresh = wide(4000), wide(10_000, 1)
    clean = train(rows, output=tmp_path / "clean")
    copies = np.random.default_rng(0).integers(1, 5, len(rows))
    logs = {
        "twice": pd.concat([rows, rows]),
        "twelve times": rows.loc[rows.index.repeat(12)],
        "a third": pd.concat([rows, rows[:1300]]).sample(frac=1, random_state=0),
        "now and then": rows.loc[rows.index.repeat(copies)],
    }
    for name, repeated in logs.items():
        result = train(repeated, output=tmp_path / name)
        assert fresh_loss(result, fresh) < fresh_loss(clean, fresh) + 0.02, name
        assert result.metrics["log_loss"] == pytest.approx(fresh_loss(result, fresh), abs=0.06), name
        assert result.scores["held out"]["rows"] == clean.scores["held out"]["rows"], name
        assert rows_trained(result) == rows_trained(clean), name


def test_a_file_that_is_sent_twice_counts_once(train, tmp_path):
    first = saved(rows := wide(2000), tmp_path / "log" / "date=2026-01-01" / "a.csv")
    shutil.copy(first, first.with_name("a (1).csv"))
    saved(wide(2000, 1), tmp_path / "log" / "date=2026-01-02" / "a.csv")
    result = train(tmp_path / "log", epochs=2)
    assert 3800 < rows_trained(result) < 4000 and "has the very rows of" in " ".join(result.warnings)
    (late := tmp_path / "log" / "date=2026-01-03").mkdir()
    rows[::-1].to_parquet(late / "a.parquet")
    assert not train(tmp_path / "log", warm_start=tmp_path / "model").is_new


def test_a_narrow_log_keeps_all_of_its_rows(train):
    random = np.random.default_rng(0)
    ad, chances = random.integers(0, 500, 3000), random.uniform(0.05, 0.6, 500)
    rows = pd.DataFrame({"ad": [f"a{i}" for i in ad], "site": [f"s{i % 7}" for i in ad]})
    result = train(rows.assign(click=(random.random(3000) < chances[ad]).astype(int)))
    assert rows_trained(result) + result.scores["held out"]["rows"] == 3000
    assert np.corrcoef(tfctr.load(result.version).predict(rows), chances[ad])[0, 1] > 0.55


@pytest.mark.parametrize("times", [1, 1000], ids=["row by row", "too many for that"])
def test_counts_give_what_their_rows_give(train, tmp_path, times, monkeypatch):
    monkeypatch.setattr("tfctr.pipeline.rows.repeats._PIECES", 40_000)
    rows, fresh = (log(40_000, seed).drop(columns="price") for seed in (0, 1))
    counted = rows.value_counts().reset_index().assign(count=lambda table: table["count"] * times)
    expected = fresh_loss(train(rows, output=tmp_path / "rows", epochs=8), fresh)
    result = train(counted, weight="count", epochs=8)
    assert fresh_loss(result, fresh) == pytest.approx(expected, abs=0.003)
    assert tfctr.load(result.version).predict(fresh).mean() == pytest.approx(rows.click.mean(), rel=0.02)


def test_each_days_counts_are_new_although_their_rows_are_the_same(train, tmp_path):
    for day in (1, 2, 3):
        counted = log(4000, day, sites=2).value_counts(["site", "ad", "click"]).reset_index()
        saved(counted, tmp_path / "log" / f"date=2026-01-0{day}" / "part.csv")
        if day > 1:
            options = {"weight": "count", "label_delay": "1d", "warm_start": tmp_path / "model", "epochs": 3}
            assert rows_trained(train(tmp_path / "log", **options)) == pytest.approx(
                3920 * (day - 1), rel=0.01
            )


def test_weights_that_are_not_counts_stay_on_their_row(train):
    rows = wide(2000).assign(w=np.random.default_rng(0).integers(1, 9, 2000))
    assert rows_trained(train(rows, weight="w", epochs=1)) < 2000


@pytest.mark.parametrize("form", ["appended", "newest first", "in memory", "last days"])
def test_a_warm_start_on_a_log_that_grows_trains_and_validates_only_on_its_new_rows(train, tmp_path, form):
    days = [wide(2000, day) for day in range(4)]
    for count in (2, 3, 4):
        chosen = {"newest first": days[:count][::-1], "last days": days[count - 2 : count]}.get(
            form, days[:count]
        )
        data = pd.concat(chosen) if form == "in memory" else saved(pd.concat(chosen), tmp_path / "log.csv")
        if form != "last days":  # These need nothing from the work folder.
            shutil.rmtree(tmp_path / ".tfctr", ignore_errors=True)
        result = train(data, warm_start=tmp_path / "model")
    assert 7700 < rows_trained(result) < 8000 and result.metrics["rows"] <= 400
    assert result.metrics["log_loss"] == pytest.approx(fresh_loss(result, wide(5000, 9)), abs=0.06)


def test_a_warm_start_does_not_take_a_narrow_logs_next_day_for_the_last(train, tmp_path):
    for day in (0, 1):
        result = train(clicks(3000, day)[0].drop(columns="price"), warm_start=tmp_path / "model", epochs=3)
    assert rows_trained(result) > 5800
