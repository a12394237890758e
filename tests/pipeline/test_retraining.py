import errno
import logging
import os

import numpy as np
import pytest

import tfctr
from tests.logs import QUICK, clicks, log, saved
from tfctr.evaluation import gate
from tfctr.pipeline.components import trainer
from tfctr.registry import TASKS
from tfctr.serving.metadata import read_metadata
from tfctr.serving.versions import list_versions
from tfctr.training.arrays import read_arrays


def reused(result):
    return {timing.component for timing in result.timings if timing.cached}


def test_a_rerun_skips_what_is_unchanged_notices_a_changed_file_and_keeps_few_artifacts(train, tmp_path):
    data = saved(log(3000), tmp_path / "log.csv")
    assert not reused(train(data))
    assert reused(train(data)) == {"ExampleGen", "StatisticsGen", "Transform", "Trainer"}
    assert reused(train(data, epochs=3, force=True)) == {"ExampleGen", "StatisticsGen", "Transform"}
    before = data.stat()
    for site in "345":  # The same size and time, and other bytes.
        data.write_text(data.read_text().replace(f"s{site},", f"t{site},"))
        os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert not reused(train(data, force=True))
    artifacts = tmp_path / ".tfctr" / "model" / "artifacts"
    assert len(list(artifacts.glob("ExampleGen-*"))) == 2 and len(list(artifacts.glob("Trainer-*"))) <= 3


def test_shuffled_labels_do_not_replace_a_good_model_unless_forced(train, tmp_path):
    rows = log(12_000)
    good = train(rows).version
    shuffled = rows.assign(click=np.random.default_rng(0).permutation(rows.click))
    with pytest.raises(tfctr.GateError, match=r"(?s)no longer follow the features.*force=True") as refusal:
        train(shuffled)
    with pytest.raises(tfctr.GateError, match="worse than the published model"):
        train(rows, model="linear", test=log(3000, seed=1))
    assert refusal.value.exit_status == 3 and list_versions(tmp_path / "model") == [good]
    assert train(rows, seed=1).version.name == "2"  # Noise alone refuses nothing.
    assert train(shuffled, force=True).version.name == "3"


def test_a_log_that_was_cut_short_does_not_slip_past_the_gate(train):
    train(log(600))
    assert "too few rows to compare" in " ".join(train(log(200, seed=1)).warnings)
    train(log(3000), force=True)
    with pytest.raises(tfctr.GateError, match=r"too few rows to compare.*: 600, where"):
        train(log(600, seed=1))


def test_a_first_version_that_learnt_nothing_is_published_with_a_warning(train):
    rows = log(3000)
    result = train(rows.assign(click=np.random.default_rng(0).permutation(rows.click)))
    assert result.version.name == "1" and "not measurably better than a constant" in " ".join(result.warnings)


def test_a_retrain_keeps_the_schema_and_may_not_change_the_request(train):
    rows = log(3000)
    first = train(rows)
    assert not first.warnings
    assert train(rows.assign(added=rows.site), label=None).schema == first.schema
    with pytest.raises(tfctr.GateError, match='"price" is gone'):
        train(rows, ignore="price")
    with pytest.raises(tfctr.InputError, match='"price": "cheap" is not a number'):
        train(rows.assign(price="cheap"))


def test_a_test_file_that_was_trained_on_does_not_judge(train, tmp_path):
    data = saved(log(3000), tmp_path / "log.csv")
    result = train(data, test=data)
    assert "held out" in result.scores and "validated on" in " ".join(result.warnings)


def test_calibration_is_refused_only_beyond_noise():
    rows, chances = clicks(20_000)

    def verdict(factor, count):
        return gate.miscalibrated(
            {"labels": rows.click.to_numpy()[:count], "predictions": factor * chances[:count]}
        )

    assert "badly calibrated" in verdict(0.7, 20_000)
    assert verdict(1.0, 20_000) is None and verdict(0.7, 20) is None


def test_the_validator_says_what_changed(train):
    rows = log(3000).assign(shop_id=np.arange(3000) % 9)
    train(rows)
    today = log(3000, seed=1, base=-2.5).assign(site="", shop_id=[f"x{i % 9}" for i in range(3000)])
    today = today.assign(ad=today.ad + "-new", price=today.price * 100)
    said = "\n".join(train(today, force=True).warnings)
    for finding in ('"site" has gone empty', '"shop_id" has changed type', '100% of the values in "ad"'):
        assert finding in said
    assert '"price" has another scale' in said and "The label's rate is" in said


@pytest.mark.parametrize("options", [{}, {"model": "deepfm", "hidden_units": (8,), "epochs": 3}])
def test_a_warm_start_keeps_old_rows_adds_new_ones_and_learns_no_file_twice(train, tmp_path, caplog, options):
    monday = saved(log(6000, sites=10), tmp_path / "monday.csv")
    tuesday = log(6000, seed=1).query("site not in ['s0', 's1']")
    first = train(monday, **options)
    days = [saved(log(6000, sites=10), tmp_path / "copy.csv"), saved(tuesday, tmp_path / "tuesday.csv")]
    with caplog.at_level(logging.INFO, "tfctr"):
        second = train(days, warm_start=first.version, model=None, embedding_dim=None, epochs=3)
    assert "Left out 1 file" in caplog.text
    assert [file["name"] for file in read_metadata(second.version)["data"]["files"]] == [
        "monday.csv",
        "tuesday.csv",
    ]

    (old, old_encoder), (new, new_encoder) = tfctr.restore(first.version), tfctr.restore(second.version)
    old_sites, new_sites = (encoder.vocabulary("site").to_pylist() for encoder in (old_encoder, new_encoder))
    assert new_sites[:10] == old_sites and len(new_sites) == 20
    assert new_encoder.fitted["price"] == old_encoder.fitted["price"]
    absent = new.layout.rows("site").start + 2 + old_sites.index("s0")
    np.testing.assert_allclose(new.embedding.table[absent], old.embedding.table[absent], rtol=1e-5)
    artifact = read_metadata(second.version)["training"]["artifact"]
    state = dict(read_arrays(tmp_path / ".tfctr" / "model" / "artifacts" / artifact / "optimizer"))
    touches = (
        state["fused_by_row"][:, 3]
        if not options
        else next(x for x in state.values() if x.shape == (new.layout.num_rows,))
    )
    assert touches[absent] > 0  # Tuesday never touched it, so this is Monday's state.

    again = train(days, warm_start=tmp_path / "model", model=None, embedding_dim=None)
    assert again.version == second.version and second.is_new and not again.is_new


def test_a_warm_start_can_forget_old_values_and_keeps_the_shape(train, tmp_path):
    def day(number, rows):
        return rows.assign(when=np.datetime64("2026-03-01") + np.timedelta64(number, "D"))

    first = train(day(0, log(3000)), time="when", ignore="when")
    later = day(40, log(3000, seed=1, sites=5))
    second = train(later, warm_start=first.version, forget_after="30d", force=True)
    assert sorted(tfctr.restore(second.version)[1].vocabulary("site").to_pylist()) == [
        f"s{i}" for i in range(5)
    ]
    with pytest.raises(tfctr.InputError, match="keeps the model's shape"):
        train(later, warm_start=first.version, embedding_dim=3)


def test_a_full_disk_harms_no_version_and_the_rerun_completes(train, tmp_path, monkeypatch):
    first = train(log(2000)).version
    data = saved(log(2000, seed=1), tmp_path / "log.csv")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*model\. .*--workdir"):
        patch.setattr(trainer, "save_arrays", full)
        train(data)
    assert [path for path in (tmp_path / "model").iterdir() if path.is_dir()] == [first]
    assert train(data).version.name == "2"


def test_rows_that_were_too_recent_are_learnt_later_and_once(train, tmp_path):
    def day(number):  # 100 rows before noon and 100 after. Under 1,000 rows, none is held out.
        hours = 24 * number + np.repeat([6, 18], 100)
        rows = log(200, seed=number).assign(when=np.datetime64("2026-03-01") + hours.astype("m8[h]"))
        return saved(rows, tmp_path / f"{number}.csv")

    def rows_learnt(days, **options):
        given = {"time": "when", "ignore": "when", "label_delay": "36h", "force": True, "epochs": 1}
        result = train([*map(day, range(days)), tmp_path / "empty.csv"], **given | options)
        return result.version.name, read_metadata(result.version)["training"]["rows"]

    (tmp_path / "empty.csv").touch()
    warm = {"warm_start": tmp_path / "model"}
    assert rows_learnt(3) == ("1", 300)
    assert rows_learnt(3, **warm) == ("1", 300)
    assert rows_learnt(4, **warm) == ("2", 500)
    assert rows_learnt(4, **warm, label_delay=None, unset="label-delay") == ("3", 800)
    assert rows_learnt(4, **warm) == ("3", 800)


def test_a_daily_job_starts_afresh_and_later_learns_the_day_that_it_only_validated_on(
    train, tmp_path, caplog
):
    def day(number):
        saved(log(1500, seed=number), tmp_path / "log" / f"date=2026-01-0{number}" / "part.csv")

    for number in (1, 2, 3):
        day(number)
    options = {"warm_start": tmp_path / "model", "refit": False, "force": True}
    first = read_metadata(train(tmp_path / "log", **options).version)
    assert (len(first["data"]["files"]), len(first["data"]["unfinished"])) == (2, 1)
    assert first["settings"]["output"] == "model"
    day(4)
    with caplog.at_level(logging.INFO, "tfctr"):
        second = read_metadata(train(tmp_path / "log", **options).version)
    assert "Rows: 1,4" in caplog.text and len(second["data"]["files"]) == 3


def test_the_gate_judges_graded_ranking():
    labels = np.random.default_rng(0).integers(1, 6, 2000).astype(np.float32)
    good = {"labels": labels, "predictions": labels, "groups": np.arange(2000) // 10}
    ranking = TASKS["ranking"]()
    bad = {**good, "predictions": -labels}
    assert gate.Comparison.of(ranking, bad, good).is_worse
    assert not gate.Comparison.of(ranking, good, bad).is_worse
    assert gate.Skill.of(ranking, good).low > 0.5


def test_a_full_vocabulary_admits_a_more_frequent_new_value(train):
    first = train(log(2000, sites=2), max_vocabulary=2)
    second = train(log(6000, seed=1).assign(site="new"), warm_start=first.version, force=True)
    assert "new" in tfctr.load(second.version).encoder.vocabulary("site").to_pylist()


def test_a_run_leaves_the_programs_logging_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    tfctr.train(log(500), label="click", output=tmp_path / "model", **QUICK)
    assert logging.root.handlers == []


@pytest.mark.parametrize("options", [{"label_delay": "1d"}, {"refit": False}])
def test_a_log_that_is_learnt_in_part_is_parsed_once_and_not_at_all_by_a_rerun(
    train, tmp_path, monkeypatch, options
):
    for day in (1, 2, 3):
        saved(log(200, seed=day), tmp_path / "log" / f"date=2026-01-0{day}" / "part.csv")
    parsed, batches = [], tfctr.data.Rows.with_tables

    def counted(rows):
        for table, batch in batches(rows):
            parsed.append(len(batch) * (tfctr.data.TIME in batch.schema.names))
            yield table, batch

    schema = tfctr.Schema(label="click", time="date", features=[tfctr.Categorical("ad")])
    monkeypatch.setattr(tfctr.data.Rows, "with_tables", counted)
    for _ in range(2):
        version = train(tmp_path / "log", schema=schema, epochs=1, **options).version
        assert sum(parsed) == 600 and len(read_metadata(version)["data"]["unfinished"]) == 1


def test_late_rows_do_not_move_back_the_time_up_to_which_a_file_is_learnt(train, tmp_path):
    def hours(name, *times):
        when = np.datetime64("2026-03-01") + np.repeat(times, 100).astype("m8[h]")
        return saved(log(len(when)).assign(when=when), tmp_path / name)

    def learnt_until(files, **options):
        given = {"time": "when", "ignore": "when", "warm_start": tmp_path / "model", "epochs": 1}
        version = train(files, force=True, refit=False, **given, **options).version
        return read_metadata(version)["data"]["unfinished"]

    first = hours("first.csv", 10, 11, 12)
    ((digest, time),) = learnt_until([first]).items()
    assert learnt_until([first, hours("late.csv", 1, 2, 3, 4, 5, 6, 7, 8, 9)])[digest] == time


def test_runs_that_fail_do_not_pile_up_artifacts(train, tmp_path, monkeypatch):
    def fail(*_):
        raise tfctr.errors.TrainingError("The loss is NaN.")

    monkeypatch.setattr(trainer, "_train", fail)
    for seed in range(3):
        with pytest.raises(tfctr.errors.TrainingError):
            train(log(100, seed))
    assert len(list(tmp_path.glob(".tfctr/model/artifacts/ExampleGen-*"))) == 2


def test_a_length_of_time_is_not_measured_on_serial_dates(train):
    rows = log(300).assign(when=45_292 + np.arange(300) / 10)
    with pytest.raises(tfctr.InputError, match=r'"when" is ambiguous.*serial'):
        train(rows, time="when", ignore="when", label_delay="7d")


def test_a_warm_start_on_a_small_day_keeps_what_the_search_found(train, tmp_path):
    first = train(log(3000), search=True, l2_scaling="uniform", epochs=5).settings
    result = train(log(3000, seed=1), warm_start=tmp_path / "model", search=True)
    unsearched = train(log(3000), output=tmp_path / "other", l2_scaling="uniform", epochs=1).settings
    assert first.l2 != unsearched.l2 and result.settings.learning_rate == pytest.approx(first.learning_rate)
    assert result.settings.l2 == pytest.approx(first.l2 / 2, rel=0.02)


def test_a_few_groups_do_not_blind_the_gate():
    rows, chances = clicks(5000)
    good = {"labels": rows.click.to_numpy(np.float32), "predictions": chances, "groups": np.arange(5000) % 10}
    assert gate.Comparison.of(TASKS["binary"](), {**good, "predictions": chances[::-1]}, good).is_worse
