"""What a release stored opens, predicts the same and can be retrained from. `write.py` made the files."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.shortcuts import skip_signatures_and_report
from tfctr.saved_model.runtime_process import RuntimeProcess
from tfctr.serving import deployment, versions
from tfctr.serving.columns import read_columns

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/predictions.json"))


def stored(prefix):
    return [
        pytest.param(release, name, numbers, id=f"{release.name}/{name}")
        for release in RELEASES
        for name, numbers in json.loads((release / "predictions.json").read_text()).items()
        if name.startswith(prefix)
    ]


def log_for(name, day):
    return f"logs/{day}.ffm" if "sparse_row" in name or "libffm" in name else f"logs/{day}.csv.gz"


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def copied(request, tmp_path, monkeypatch):
    """Works in a copy of a release's files."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


@pytest.mark.parametrize(("release", "name", "expected"), stored("exports"))
def test_an_export_predicts_what_it_did(release, name, expected):
    predictor = tfctr.load(release / name)
    assert isinstance(predictor.model, keras.Model)
    assert predictor.predict(release / log_for(name, 2))[:20] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("release", "name", "expected"), stored("exports/binary"))
def test_an_export_that_is_exported_again_serves_what_it_did(release, name, expected, tmp_path):
    model, encoder = tfctr.restore(release / name)
    columns, runtime = read_columns(release / log_for(name, 2), encoder.schema, 20), RuntimeProcess()
    try:
        runtime.load(tfctr.export(model, encoder, tmp_path, validate=False))
        assert runtime.run("serving_default", columns)["prediction"] == pytest.approx(expected, abs=1e-5)
    finally:
        runtime.close()


@pytest.mark.parametrize(("release", "name", "expected"), stored("keras"))
def test_a_keras_file_predicts_what_it_did_and_trains_on(release, name, expected):
    encoder = tfctr.FeatureEncoder.load(release / "exports/binary/1/assets.extra")
    (rows,) = tfctr.data.read(release / "logs/2.csv.gz", encoder.schema)
    model, batch = keras.saving.load_model(release / name), encoder.encode(rows[:20])
    assert np.ravel(model(batch)) == pytest.approx(expected, abs=1e-5)
    model.train_on_batch(batch, rows[tfctr.data.LABEL].to_numpy()[:20])
    assert model.optimizer.iterations == 7 and np.ravel(model(batch)) != pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", ["binary", "regression", "ranking", "item", "int8", "sparse_row"])
def test_a_warm_start_continues_from_an_export(copied, name, monkeypatch):
    skip_signatures_and_report(monkeypatch)
    folder, item = f"exports/{name}", "ad" if name == "item" else None
    options = {"output": folder, "warm_start": folder, "item": item, "search": False, "epochs": 3}
    result = tfctr.train([log_for(name, 0), log_for(name, 1)], **options)
    before, after = (tfctr.load(f"{folder}/{number}") for number in (1, 2))
    assert result.version.name == "2" and after.schema == before.schema
    scores = [predictor.predict(log_for(name, 2)) for predictor in (before, after)]
    assert np.corrcoef(*scores)[0, 1] > 0.8


def test_a_deployed_folder_keeps_its_labels_and_takes_a_new_version(copied):
    folder = Path("exports/deployed")
    assert [version.name for version in versions.list_versions(folder)] == ["1", "2", "3"]
    result = tfctr.train("logs/2.csv.gz", output=folder, warm_start=folder, search=False)
    assert result.version.name == "4" and deployment.read_labels(folder) == {"stable": 1}
    assert 'key: "stable" value: 1' in (folder / "models.config").read_text()


def test_schema_and_settings_files_mean_what_they_did(copied):
    schema = tfctr.Schema.load("schema.toml")
    assert schema == tfctr.load("exports/binary").schema and len(schema.features) == 11
    assert schema["tags"] == tfctr.MultiValued("tags", separator="^", weighted=True)
    result = tfctr.train("logs/1.csv.gz", config="settings.toml", output="new")
    chosen = result.settings
    assert (chosen.model, chosen.hidden_units, chosen.label_delay) == ("deepfm", (8,), 7200)
    assert result.schema.training_only == {"position": "2"}


def test_a_retrain_inherits_a_released_models_options(copied):
    result = tfctr.train("logs/1.csv.gz", output="exports/int8", model="fm", search=False)
    assert (result.settings.quantize, result.settings.downsample) == ("int8", 0.5)


def test_a_released_rollback_still_keeps_its_day_out(copied):
    logs, folder = ["logs/0.csv.gz", "logs/1.csv.gz"], "exports/deployed"
    assert not tfctr.train(logs, output=folder, warm_start=folder).is_new
    with pytest.raises(tfctr.InputError, match="no earlier model"):
        versions.rollback(folder)


def test_training_into_the_folder_of_an_imported_libffm_model_works(copied):
    result = tfctr.train("logs/1.ffm", output="exports/libffm", model="ffm", search=False)
    assert result.version.name == "2" and result.metrics["auc"] > 0.7


def test_rows_whose_copies_a_released_model_trained_on_do_not_judge_it(copied):
    rows = pd.read_csv("logs/0.csv.gz")
    pd.concat([rows, rows]).to_csv("logs/0.csv.gz", index=False)
    result = tfctr.train("logs/0.csv.gz", output="exports/binary", model="fm", search=False)
    assert "logged more than once" in " ".join(result.warnings) and "on the same" not in result.verdict
