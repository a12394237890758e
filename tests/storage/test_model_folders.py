"""Model folders in a bucket."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import tfctr
from tests.logs import QUICK, log, saved, shuffled
from tests.storage.conftest import KEY, SECRET
from tfctr.cli import build_app
from tfctr.serving import bucket_versions, versions
from tfctr.serving.lineage import Part, SetAside, changing_lineage, read_lineage
from tfctr.storage.buckets import StorageError
from tfctr.storage.paths import as_path


def csv(rows):
    return rows.to_csv(index=False).encode()


def command(*words):
    result = CliRunner().invoke(build_app(), list(words), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_daily_job_runs_from_a_bucket_to_a_bucket(store, train, tmp_path):
    model, logs = f"{store.url}/models/ctr", f"{store.url}/logs"
    store.put("logs/1.csv", csv(log(3000)))
    first, local = train(logs, output=model, warm_start=model), train(saved(log(3000), tmp_path / "1.csv"))
    assert str(first.version) == f"{model}/1" and first.scores == local.scores

    store.put("logs/2.csv", csv(log(3000, 1)))
    store.requests.clear()
    assert train(logs, output=model, warm_start=model).version.name == "2"
    assert ("GET", f"/{store.bucket}/logs/1.csv") not in store.requests
    assert not train(logs, output=model, warm_start=model).is_new

    store.put("logs/3.csv", csv(shuffled(log(5000, 2))))
    with pytest.raises(tfctr.GateError):
        train(logs, output=model, warm_start=model)
    shown = json.loads(command("versions", model, "--rollback", "--keep", "2", "--json"))
    assert [entry["number"] for entry in shown["versions"]] == [2, 3] and not store.keys("models/ctr/1/")
    assert [aside["files"] for aside in shown["set_aside"]] == [["2.csv"], ["3.csv"]]
    np.testing.assert_array_equal(tfctr.load(model).predict(log(9)), local.predict(log(9)))
    with pytest.raises(tfctr.InputError, match="in a bucket"):
        command("versions", model, "--label", "stable=3")


def test_the_commands_take_addresses_and_no_credential_is_stored(store, tmp_path):
    model, data = f"{store.url}/ctr", f"{store.url}/a.csv"
    store.put("a.csv", csv(log(1500)))
    result = tfctr.train(data, label="click", output=model, **QUICK)
    command("predict", model, data, "--output", f"{store.url}/scores.parquet")
    with as_path(f"{store.url}/scores.parquet").open() as file:
        np.testing.assert_allclose(pd.read_parquet(file).prediction, result.predict(data))
    assert "AUC" in command("evaluate", f"{model}/1", data) and "site" in command("explain", model, data)
    assert "/v1/models/ctr" in command("request", model)
    assert command("export", model, "--quantize", "int8").strip() == f"{model}/2"
    written = [*as_path(model).files(), *filter(lambda path: path.is_file(), tmp_path.rglob("*"))]
    assert result.report in written
    assert not any(secret.encode() in file.read_bytes() for file in written for secret in (KEY, SECRET))


@pytest.fixture
def staged(tmp_path):
    for name in ("saved_model.pb", "variables/variables.index", "assets.extra/warmup"):
        saved(log(1), tmp_path / "staged" / name)
    return tmp_path / "staged"


def test_a_version_is_whole_or_none_wherever_the_store_fails(store, staged, monkeypatch):
    for allowed in range(20):
        folder, writes = f"ctr-{allowed}", []

        def fail(method, path, environ, respond, writes=writes, allowed=allowed):
            writes += [path] * (method == "PUT")
            if len(writes) > allowed:
                respond("503 Unavailable", [])
                return [b""]
            return None

        store.intercept = fail
        try:
            bucket_versions.publish(staged, as_path(f"{store.url}/{folder}"))
            break
        except StorageError:
            store.intercept = None
            assert f"{folder}/1/saved_model.pb" not in store.keys(folder)
    assert allowed == 7 and len(store.keys(f"{folder}/1/")) == 3

    store.intercept = None
    assert len(store.keys("ctr-6/1/")) == 2
    monkeypatch.setattr(bucket_versions, "COPYING_SECONDS", 0)
    monkeypatch.setattr(bucket_versions, "ABANDONED_SECONDS", -9)
    assert bucket_versions.publish(staged, as_path(f"{store.url}/ctr-6")).name == "2"
    assert not store.keys("ctr-6/1/") and not store.keys("ctr-6/tfctr-staging")


def test_runs_at_the_same_time_get_numbers_of_their_own(store, staged):
    def rival_claims_first(method, path, environ, respond):
        if method == "PUT" and path.endswith("tfctr-claims/1"):
            store.intercept = None
            bucket_versions.publish(staged, as_path(f"{store.url}/ctr"))

    store.intercept = rival_claims_first
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(bucket_versions.publish, staged, as_path(f"{store.url}/ctr")).result().name == "2"
    assert [version.name for version in versions.list_versions(f"{store.url}/ctr")] == ["1", "2"]


def test_changes_to_the_lineage_at_the_same_time_are_all_kept(store, train):
    train(log(500), output=(model := f"{store.url}/ctr"))

    def refuse(name):
        with changing_lineage(model) as lineage:
            lineage.refused.append(SetAside([Part(name, name)], "broken", "2024-01-01"))

    def rival_writes_first(method, path, environ, respond):
        if method == "PUT" and path.endswith("lineage.json"):
            store.intercept = None
            refuse("first")

    store.intercept = rival_writes_first
    refuse("second")
    assert [aside.parts[0].name for aside in read_lineage(model).refused] == ["first", "second"]


def test_a_run_is_checked_only_once_a_lower_number_is_published(store, staged, monkeypatch):
    store.put("ctr/tfctr-claims/1", b"")
    monkeypatch.setattr(bucket_versions.time, "sleep", lambda _: store.put("ctr/1/saved_model.pb", b""))
    seen = []
    bucket_versions.publish(staged, as_path(f"{store.url}/ctr"), lambda: seen.extend(store.keys("ctr/1/")))
    assert seen == ["ctr/1/saved_model.pb"]


def test_a_slow_run_is_not_taken_for_a_rollback(train, tmp_path):
    train(log(500))
    second = train(log(500, 1), force=True).version
    (lineage := tmp_path / "model" / "lineage.json").write_text(
        lineage.read_text().replace('"exported": "2', '"exported": "3')
    )
    tfctr.export(*tfctr.restore(second), tmp_path / "model", validate=False)
    assert not read_lineage(tmp_path / "model").rolled_back
