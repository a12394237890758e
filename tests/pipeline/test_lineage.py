"""A daily job: what it inherits, what it sets aside, and what a rollback keeps out."""

import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.logs import clicks, log, saved, shuffled
from tfctr.cli.lineage import print_lineage, readmit_files
from tfctr.pipeline import flow
from tfctr.serving import versions
from tfctr.serving.lineage import read_lineage
from tfctr.serving.metadata import read_metadata


@pytest.fixture
def arrive(tmp_path):
    def write(day, change=lambda rows: rows, rows=5000, **world):
        return saved(change(log(rows, seed=day, **world)), tmp_path / "logs" / f"{day}.csv")

    return write


@pytest.fixture(params=[True, False], ids=["warm", "afresh"])
def daily(train, tmp_path, request):
    start = {"warm_start": tmp_path / "model"} if request.param else {}
    return lambda **options: train(tmp_path / "logs", **{"epochs": 8, **start, **options})


def trained_on(result):
    return sorted(file["name"] for file in read_metadata(result.version)["data"]["files"])


def test_a_retrain_inherits_the_sampling_rate_until_it_is_overridden(train, caplog):
    def sampled(seed):
        rows = log(40_000, seed, base=-3.0)
        return rows[(rows.click == 1) | (np.random.default_rng(0).random(len(rows)) < 0.1)]

    fresh, chances = clicks(5000, 9, base=-3.0)
    train(sampled(0), negative_rate=0.1, epochs=5)
    with caplog.at_level(logging.INFO, "tfctr"):
        second = train(sampled(1))
    assert "--epochs 5 --negative-rate 0.1" in caplog.text
    third = train(log(40_000, 2, base=-3.0), negative_rate=1, force=True)
    assert "looks broken" not in third.verdict
    for result in (second, third):
        assert tfctr.load(result.version).predict(fresh).mean() == pytest.approx(chances.mean(), rel=0.06)
    assert "negative_rate" not in read_lineage(third.version.parent).served.options


def test_only_given_options_are_inherited_and_none_about_one_run(train, tmp_path):
    once = {"force": True, "test": log(200, 8), "validation": log(200, 9), "keep_versions": 1}
    rows = log(600).assign(w=1.0, note="x")
    first = train(rows, l2=0.01, weight="w", min_count=3, ignore="ad", quantize="int8", **once)
    second = train(rows, label=None, model=None, embedding_dim=None, search=None)
    kept = second.settings
    assert (kept.model, kept.l2, kept.quantize, second.schema) == ("fm", 0.01, "int8", first.schema)
    assert not kept.force and kept.test is kept.validation is kept.keep_versions is None
    assert "learning_rate" not in read_lineage(tmp_path / "model").served.options

    third = train(rows, unset="l2,weight,min-count,--quantize,ignore", force=True)
    assert third.settings.l2 != 0.01 and third.settings.quantize is third.schema.weight is None
    assert third.schema["site"].min_count is None and third.schema["ad"].kind == "categorical"
    with pytest.raises(tfctr.InputError, match='no option "l3" to unset'):
        train(rows, unset="l3")


def test_an_inherited_option_gives_way_to_another_model(train):
    train(log(300), model="deepfm", hidden_units=(4,), epochs=1)
    assert train(log(300), force=True).settings.model == "fm"


def test_a_rolled_back_day_stays_out_until_a_person_says_otherwise(arrive, daily, tmp_path):
    for day in (1, 2):
        arrive(day)
        daily()
    restored = versions.rollback(tmp_path / "model")
    again = daily()
    assert (again.version, again.is_new) == (restored, False) and "2.csv" in " ".join(again.warnings)
    arrive(3)
    assert trained_on(daily()) == ["1.csv", "3.csv"]
    readmit_files(tmp_path / "model", [str(tmp_path / "logs" / "2.csv")])
    assert trained_on(daily()) == ["1.csv", "2.csv", "3.csv"]


def test_force_undoes_the_last_rollback(arrive, daily, tmp_path):
    for day in (1, 2):
        arrive(day, rows=600)
        daily()
    versions.rollback(tmp_path / "model")
    assert trained_on(daily(force=True)) == ["1.csv", "2.csv"]
    assert not read_lineage(tmp_path / "model").set_aside


def test_a_model_that_was_rolled_back_for_its_options_is_not_made_again(train, tmp_path):
    rows = log(600)
    train(rows)
    train(rows, epochs=1, force=True)
    versions.rollback(tmp_path / "model")
    assert "version 2, which was rolled back" in train(rows, epochs=1).verdict
    assert train(rows, seed=1).is_new


def test_a_rollback_during_a_run_stops_it_from_publishing(train, tmp_path, monkeypatch):
    folder, judge = tmp_path / "model", flow.evaluator
    for day in (1, 2):
        train(log(600, day), warm_start=folder)
    monkeypatch.setattr(flow, "evaluator", lambda *given: versions.rollback(folder) and judge(*given))
    with pytest.raises(tfctr.GateError, match="Version 2 was rolled back during this run"):
        train(log(600, 3), warm_start=folder, force=True)
    assert versions.resolve(folder).name == "3"


@pytest.mark.parametrize("has_record", [True, False])
def test_a_second_rollback_never_brings_the_bad_model_back(train, tmp_path, has_record):
    folder = tmp_path / "model"
    for day in (1, 2):
        train(log(300, day), epochs=1)
    first = folder / "1" / "assets.extra" / "tfctr.json"  # The two may be of the same second.
    first.write_text(json.dumps({**json.loads(first.read_text()), "exported": "2020-01-01T00:00:00+00:00"}))
    versions.rollback(folder)
    versions.prune(folder, 2)
    if not has_record:
        (folder / "lineage.json").unlink()
    with pytest.raises(tfctr.InputError, match="no earlier model"):
        versions.rollback(folder)


def test_a_refused_day_is_set_aside_and_the_job_carries_on(arrive, daily):
    arrive(1)
    daily()
    arrive(2, shuffled)
    for _ in range(3):  # Retries are refused too, and are no lasting change.
        with pytest.raises(tfctr.GateError, match=r"(?s)2\.csv.*no longer follow.*minute.* old") as refusal:
            daily()
    assert "lasting" not in str(refusal.value)
    arrive(3)
    third = daily()
    assert trained_on(third) == ["1.csv", "3.csv"] and "set aside: 2.csv" in " ".join(third.warnings)
    assert not daily().is_new
    arrive(2)
    assert trained_on(daily()) == ["1.csv", "2.csv", "3.csv"]


def test_of_several_new_files_only_the_broken_one_is_set_aside(arrive, daily, tmp_path):
    arrive(1)
    daily()
    for day in (2, 3, 4, 5):
        arrive(day, shuffled if day == 3 else lambda rows: rows)
    with pytest.raises(tfctr.GateError, match=r"broken \(3\.csv\)"):
        daily()
    assert trained_on(daily()) == ["1.csv", "2.csv", "4.csv", "5.csv"]


def test_a_refused_day_stays_out_of_a_file_that_grows(daily, tmp_path):
    def grown(rows):
        (tmp_path / "logs").mkdir(exist_ok=True)
        rows.to_csv(file := tmp_path / "logs" / "all.csv", mode="a", header=not file.exists(), index=False)

    grown(log(5000, 1))
    daily()
    grown(shuffled(log(5000, 2)))
    with pytest.raises(tfctr.GateError, match="no longer follow"):
        daily()
    grown(log(5000, 3))
    assert 9500 < read_metadata(daily().version)["training"]["rows"] <= 10_000


def reversed_labels(rows):
    return rows.assign(click=1 - rows.click.where(np.arange(len(rows)) % 2 == 0, 1))


@pytest.mark.parametrize(
    ("change", "world"),
    [
        (lambda rows: rows, {"base": -2.3}),
        (lambda rows: rows.assign(price=rows.price * 100), {}),
        (reversed_labels, {}),
    ],
    ids=["fewer clicks", "cents", "other tastes"],
)
def test_one_force_accepts_a_lasting_change_with_its_files(arrive, daily, change, world):
    def refusal():
        with pytest.raises(tfctr.GateError) as error:
            daily()
        return str(error.value)

    arrive(1)
    daily()
    arrive(2, shuffled)
    said = [refusal()]
    for day in (3, 4, 5):
        arrive(day, change, **world)
        said.append(refusal())
    assert ["lasting change" in text for text in said] == [False, False, False, True]
    accepted = daily(force=True)
    assert trained_on(accepted) == ["1.csv", "3.csv", "4.csv", "5.csv"]
    fresh = change(log(20_000, 9, **world))
    assert tfctr.load(accepted.version).predict(fresh).mean() == pytest.approx(fresh.click.mean(), rel=0.1)
    arrive(6, change, **world)
    assert daily().is_new


def test_days_of_shuffled_labels_are_no_lasting_change(arrive, train, tmp_path):
    train(arrive(1))
    for day in (2, 3, 4):
        with pytest.raises(tfctr.GateError) as refusal:
            train(arrive(day, shuffled), epochs=1)
    assert "lasting" not in str(refusal.value) and len(read_lineage(tmp_path / "model").refused) == 3


def test_versions_shows_enough_to_choose_a_rollback(arrive, train, tmp_path, capsys):
    folder = tmp_path / "model"
    results = [train(arrive(day), warm_start=folder, epochs=3) for day in (1, 2)]
    versions.rollback(folder)
    print_lineage(folder, json=False)
    _, _, first, second, third, *rest = capsys.readouterr().out.splitlines()
    assert f"AUC {results[1].metrics['auc']:.4f}" in second and "passed" in second and "2.csv" in second
    assert read_metadata(folder / "1")["exported"][:10] in first and "rolled back" in second
    assert "served, rollback of 2 to 1" in third
    assert "--epochs 3" in rest[1] and "2.csv: Version 2 trained on it, and was rolled back" in rest[-1]


def test_a_folder_that_was_emptied_has_no_history(train, tmp_path):
    train(log(300, 1), epochs=1)
    shutil.rmtree(tmp_path / "model" / "1")
    train(log(300, 2), epochs=1)
    assert not read_lineage(tmp_path / "model").rolled_back and train(log(300, 1), epochs=1).is_new


def test_someone_elses_lineage_file_is_left_alone(train, tmp_path):
    (tmp_path / "model").mkdir()
    (file := tmp_path / "model" / "lineage.json").write_text("[1]")
    with pytest.raises(tfctr.InputError, match=r"lineage\.json is damaged, or tfctr did not write it"):
        train(log(300))
    assert file.read_text() == "[1]"


def test_a_refused_day_stays_out_of_a_file_of_the_last_days(train, tmp_path):
    days = [log(3000, day).assign(user=np.arange(3000) % 997) for day in range(5)]
    days[2] = shuffled(days[2])

    def daily(last):
        file = saved(pd.concat(days[max(last - 2, 0) : last + 1]), tmp_path / "recent.csv")
        return train(file, warm_start=tmp_path / "model", categorical="user", epochs=5)

    daily(1)
    with pytest.raises(tfctr.GateError, match="no longer follow"):
        daily(2)
    daily(3)
    assert read_metadata(daily(4).version)["training"]["rows"] == pytest.approx(4 * 2940, rel=0.01)


def test_a_rollback_passes_over_a_rerun_of_the_same_model(arrive, train, tmp_path):
    for day in (1, 2, 2):
        arrive(day, rows=300)
        train(tmp_path / "logs", epochs=1)
    restored = versions.rollback(tmp_path / "model")
    assert read_metadata(restored)["export_id"] == read_metadata(tmp_path / "model" / "1")["export_id"]


def test_options_that_change_with_no_new_rows_are_said_to_be_lost(arrive, train, tmp_path):
    train(arrive(1, rows=300), negative_rate=0.5, epochs=1)
    result = train(arrive(1, rows=300), warm_start=tmp_path / "model", unset="negative_rate")
    assert not result.is_new and "were not recorded" in " ".join(result.warnings)
