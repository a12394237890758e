import numpy as np
import pandas as pd
import pytest

from tests.logs import log, saved
from tfctr.errors import InputError
from tfctr.pipeline.artifacts import Store
from tfctr.pipeline.components.example_gen import example_gen
from tfctr.pipeline.rows.keys import GATE, TOO_RECENT, TRAIN, VALIDATION
from tfctr.pipeline.runner import open_job
from tfctr.settings import Settings


@pytest.fixture
def split(tmp_path):
    def run(data, **options):
        settings, store = Settings(label="click", workdir=tmp_path, **options), Store(tmp_path)
        with store.locked():
            job = open_job(data, settings, store)
            examples = example_gen(job)
            run.schema = job.schema
            return np.concatenate([splits for _, splits in examples.split_batches()])

    return run


def test_the_gate_keeps_its_rows_whatever_the_seed_the_order_the_labels_and_the_other_rows(split):
    rows = log(8000).drop_duplicates(["site", "ad", "price"]).reset_index(drop=True)
    first = split(rows)
    others = rows.sample(6000, random_state=0).assign(click=lambda frame: 1 - frame.click)
    second = split(others[others.columns[::-1]], seed=7)
    assert np.array_equal(second == GATE, first[others.index] == GATE)
    assert 0.015 < np.mean(first == GATE) < 0.025
    assert not np.array_equal(second == VALIDATION, first[others.index] == VALIDATION)


def test_the_gate_keeps_the_rows_that_released_models_never_learnt(split):
    rows = pd.DataFrame(
        {"click": np.arange(1000) % 2, "ad": [f"a{i}" for i in range(1000)], "x": np.arange(1000) / 8}
    )
    chosen = split(rows, categorical="ad", numeric="x")
    assert np.flatnonzero(chosen == GATE)[:6].tolist() == [89, 113, 129, 149, 228, 330]


def test_identical_rows_fall_on_every_side(split):
    rows = pd.DataFrame({"click": [0, 1] * 1500, "ad": ["a", "b", "c"] * 1000})
    for _, splits in pd.Series(split(rows)).groupby(rows.ad):
        assert (splits == GATE).sum() == 20 and {TRAIN, VALIDATION} < set(splits)


def test_validation_is_the_latest_period_and_labels_too_recent_are_left_out(split):
    hours = np.random.default_rng(0).integers(0, 24 * 30, 5000)
    rows = log(5000).assign(when=pd.Timestamp("2026-01-01") + pd.to_timedelta(hours, "h"))
    splits = split(rows, time="when", label_delay="7d")
    assert np.array_equal(splits == TOO_RECENT, hours > hours.max() - 7 * 24)
    assert hours[splits == TRAIN].max() < hours[splits == VALIDATION].min()


def test_the_last_date_partition_validates_and_is_no_feature(split, tmp_path):
    for day in range(1, 4):
        saved(log(500, seed=day), tmp_path / "log" / f"date=2026-01-0{day}" / "part.csv")
    splits = split(tmp_path / "log")
    assert set(splits[:1000]) == {TRAIN, GATE} and set(splits[1000:]) == {VALIDATION, GATE}
    assert [feature.name for feature in split.schema.features] == ["site", "ad", "price"]


def test_groups_stay_whole(split):
    rows = log(6000).assign(request=[f"r{i % 600}" for i in range(6000)])
    splits = pd.Series(split(rows, group="request"))
    assert splits.groupby(rows.request).nunique().max() == 1 and set(splits) == {TRAIN, VALIDATION, GATE}


def test_the_gate_takes_no_user_whole(split):
    rows = log(6000).assign(user=[f"u{i % 200}" for i in range(6000)])
    splits = pd.Series(split(rows, group="user"))
    assert (splits == GATE).groupby(rows.user).mean().max() < 0.5
    assert splits[splits != GATE].groupby(rows.user).nunique().max() == 1


@pytest.mark.parametrize(
    ("requests", "task", "message"),
    [
        ("r", "binary", "the same value in every row"),
        ("", "ranking", "the same value in every row"),
        ([f"r{i}" for i in range(200)], "ranking", "nothing to rank"),
    ],
)
def test_a_column_that_makes_no_groups_is_refused(split, requests, task, message):
    with pytest.raises(InputError, match=f'"request" has .*{message}'):
        split(log(200).assign(request=requests), group="request", task=task)
