"""What the gate makes of a day's data, and of a first version."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import tfctr
from tests.logs import clicks, log, saved, shuffled
from tfctr.evaluation.evidence import Signal
from tfctr.registry import TASKS
from tfctr.serving.metadata import read_metadata
from tfctr.training.calibration import Calibrator


def without_clicks(share):
    return lambda rows: rows.assign(click=rows.click * (np.random.default_rng(0).random(len(rows)) > share))


def half_shuffled(rows):
    return pd.concat([shuffled(rows[:3000]), rows[3000:]])


BROKEN = {
    "no longer follow": half_shuffled,
    "rate is 12.*predicts 2": without_clicks(0.6),
    "rate is 0.000%": without_clicks(1),
    "rate is 6": lambda rows: pd.concat([rows[rows.click == 1], rows[rows.click == 0][:1000]]),
    '"price" has another scale: .* 7[0-9] times': lambda rows: rows.assign(price=rows.price * 95),
    '"price" has another scale: .* 0.07[0-9] times': lambda rows: rows.assign(price=rows.price / 10),
    '"price" has gone empty': lambda rows: rows.assign(price=np.nan),
    '"site" is missing in 80%': lambda rows: rows.assign(site=rows.site.where(rows.index % 5 == 0)),
    '"price" has the same value': lambda rows: rows.assign(price=0),
}


def test_broken_data_is_refused_and_ordinary_movement_passes(train, tmp_path):
    warm = {"warm_start": tmp_path / "model"}
    train(log(5000), epochs=10, **warm)
    moved = log(5000, 1, base=-1.25).assign(price=lambda rows: (rows.price * 1.3).round(2))
    second = train(moved, **warm)
    assert second.verdict.startswith("passed. The 5,000 new rows are as version 1 expects. It is no worse")
    for day, (message, change) in enumerate(BROKEN.items(), 2):
        with pytest.raises(tfctr.GateError, match=f"new data looks broken.*{message}"):
            train(change(log(5000, day)), epochs=1, **warm)
    assert train(log(5000, 20), **warm).version.name == "3"


def test_a_regression_whose_labels_changed_scale_is_refused(train):
    def rated(seed, top):
        rows, chances = clicks(3000, seed)
        return rows.assign(click=top * chances + np.random.default_rng(seed).normal(0, 0.1 * top, 3000))

    train(rated(0, 5), task="regression", epochs=10)
    with pytest.raises(tfctr.GateError, match="label's mean is"):
        train(rated(1, 10))


def test_the_gate_says_when_it_cannot_tell(train, tmp_path):
    train(log(5000), epochs=10)
    result = train(log(40, 1), warm_start=tmp_path / "model")
    assert result.verdict.startswith("cannot tell.") and "labels of the 40 new rows" in " ".join(
        result.warnings
    )


def test_the_signal_is_a_correlation_with_an_honest_error():
    found = []
    for seed in range(200):
        rows, chances = clicks(500, seed)
        labels = np.random.default_rng(seed).permutation(rows.click)
        found.append(Signal.of(TASKS["binary"](), {"labels": labels, "predictions": chances}))
    assert found[-1].value == pytest.approx(np.corrcoef(labels, logit(chances))[0, 1])
    assert np.std([signal.value / signal.error for signal in found]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("min_count", [1, 2])
def test_the_same_users_raise_no_alarm(train, min_count):
    def day(seed):
        return log(3000, seed).assign(
            user=[f"u{i}" for i in np.random.default_rng(seed).integers(0, 3500, 3000)]
        )

    train(day(0), min_count=min_count, categorical="user", epochs=3)
    assert "unseen" not in " ".join(train(day(1)).warnings)


def test_a_first_version_that_is_badly_calibrated_is_refused(train, monkeypatch):
    monkeypatch.setattr(Calibrator, "calibration", lambda *_, **__: np.array([1.0, 1.0]))
    with pytest.raises(tfctr.GateError, match="badly calibrated"):
        train(log(20_000), epochs=2)


def test_a_first_version_that_is_worse_than_a_constant_is_refused(train):
    test = log(3000, 1)
    with pytest.raises(tfctr.GateError, match="worse than a constant"):
        train(log(3000), test=shuffled(test))


@pytest.mark.parametrize(
    ("column", "value", "options"),
    [("click", 1e9, {"task": "regression"}), ("w", 1e6, {"weight": "w"}), ("w", 1e12, {"weight": "w"})],
)
def test_one_huge_label_or_weight_is_named_or_skipped(train, tmp_path, column, value, options):
    rows = log(3000).assign(w=np.random.default_rng(0).lognormal(0, 1, 3000)).astype({"click": float})
    rows.loc[1233, column] = value
    file, options = saved(rows, tmp_path / "log.csv"), {"ignore": "w" if column == "click" else (), **options}
    with pytest.raises(tfctr.InputError, match=f'log.csv, row 1,234, column "{column}"'):
        train(file, **options)
    skipped = train(file, skip_bad_rows=True, **options)
    clean = train(rows.drop(1233), output=tmp_path / "clean", **options)
    ours, theirs = (tfctr.load(result.version).predict(log(1000, 1)) for result in (skipped, clean))
    assert np.abs(ours - theirs).mean() < 0.05


def test_heavy_tails_are_no_outliers(train):
    random = np.random.default_rng(0)
    rows = log(3000).assign(
        click=lambda rows: rows.click * random.lognormal(0, 2, 3000), w=random.pareto(1, 3000)
    )
    assert train(rows, task="regression", weight="w", epochs=1, force=True).is_new


def test_no_weight_on_any_click_is_an_error(train):
    with pytest.raises(tfctr.InputError, match="every training row with a weight above 0 has the label 0"):
        train(log(500).assign(w=lambda rows: 1 - rows.click), weight="w")


def test_a_stray_time_moves_neither_the_label_delay_nor_what_is_forgotten(train, tmp_path):
    def dated(rows, first, days):
        when = pd.Timestamp("2026-03-01") + pd.to_timedelta(first + np.linspace(0, days, len(rows)), "D")
        return rows.assign(when=when.where(rows.index != 5, pd.Timestamp("2037-01-01")))

    options = {"time": "when", "ignore": "when", "epochs": 2, "warm_start": tmp_path / "model"}
    first = train(dated(log(900), 0, 28), label_delay="7d", **options)
    assert read_metadata(first.version)["training"]["rows"] == pytest.approx(900 * 21 / 28, abs=2)
    second = train(dated(log(900, 1, sites=5), 28, 10), forget_after="30d", force=True, **options)
    assert len(tfctr.load(second.version).encoder.vocabulary("site")) == 20


def timed(rows, day, hours=24):
    return rows.assign(
        when=1_700_006_400 + 86_400 * day + np.linspace(0, 3600 * hours - 1, len(rows)).astype(int)
    )


def test_a_tiny_day_does_not_become_the_baseline(train, tmp_path):
    warm = {"warm_start": tmp_path / "model", "epochs": 8}
    train(log(5000), **warm)
    train(log(45, 1).assign(price=lambda rows: rows.price * 100), **warm)
    assert not train(log(45, 2).assign(click=0)[:3], **warm).is_new
    with pytest.raises(tfctr.GateError, match="no longer follow"):
        train(shuffled(log(5000, 3)), **warm)
    assert train(log(5000, 4), **warm).verdict.startswith("passed")


def test_revenue_that_lost_most_purchases_is_refused(train):
    def revenue(seed):
        rows = log(10_000, seed, base=-3.0)
        return rows.assign(click=rows.click * np.random.default_rng(seed).lognormal(3, 0.5, len(rows)))

    train(revenue(0), task="regression", epochs=3)
    with pytest.raises(tfctr.GateError, match="label's mean is"):
        train(without_clicks(0.6)(revenue(1)))


def test_files_by_segment_and_a_column_with_one_value_a_day_are_not_broken(train, tmp_path):
    def arrive(day):
        for seed, (segment, base) in enumerate({"banner": -3.5, "feed": -1.5, "search": 1.0}.items()):
            random = np.random.default_rng([day, seed])
            ad = random.integers(0, 20, 600)
            clicked = random.random(600) < 1 / (1 + np.exp(-base - ad / 60))
            rows = pd.DataFrame(
                {"click": clicked.astype(int), "segment": segment, "ad": ad, "num_days": day + 1}
            )
            saved(rows, tmp_path / "log" / f"{day:02}-{segment}.csv")

    for day in range(15):
        arrive(day)
        if day >= 12:
            assert train(tmp_path / "log", warm_start=tmp_path / "model", epochs=3).is_new


@pytest.mark.parametrize("has_time", [True, False], ids=["one file", "a file a day"])
def test_after_skipped_days_only_the_broken_one_is_set_aside(train, tmp_path, has_time):
    def daily(days):
        for name, rows in ({"all": pd.concat(days)} if has_time else dict(enumerate(days))).items():
            saved(rows, tmp_path / "log" / f"{name}.csv")
        options = {"ignore": "when", "time": "when" if has_time else None, "epochs": 5}
        return train(tmp_path / "log", warm_start=tmp_path / "model", **options)

    days = [timed(log(3000, day), day) for day in range(4)]
    days[2]["price"] *= 100
    daily(days[:1])
    with pytest.raises(tfctr.GateError, match="another scale"):
        daily(days)
    assert read_metadata(daily(days).version)["training"]["rows"] == pytest.approx(3 * 2940, rel=0.01)


def test_a_bad_file_that_the_label_delay_cuts_in_two_does_not_freeze_the_job(train, tmp_path):
    outcomes = []
    for day in range(6):
        rows = timed(log(4000, day), day)
        saved(without_clicks(0.9)(rows) if day == 2 else rows, tmp_path / "log" / f"{day}.csv")
        options = {"time": "when", "ignore": "when", "label_delay": "12h", "epochs": 5}
        try:
            outcomes.append(train(tmp_path / "log", warm_start=tmp_path / "model", **options).is_new)
        except tfctr.GateError:
            outcomes.append(False)
    assert outcomes == [True, True, False, False, True, True]


def test_a_test_file_that_was_trained_on_in_another_format_does_not_judge(train, tmp_path):
    (rows := log(1500)).to_parquet(tmp_path / "test.parquet")
    result = train(saved(rows, tmp_path / "log.csv"), test=tmp_path / "test.parquet", epochs=1)
    assert "the gate ignores it" in " ".join(result.warnings)


def test_a_validation_file_does_not_set_the_served_rate(train):
    rows = log(5000)
    result = train(rows, validation=log(5000, 1, base=-2.0), epochs=5)
    assert tfctr.load(result.version).predict(rows).mean() == pytest.approx(rows.click.mean(), rel=0.02)
