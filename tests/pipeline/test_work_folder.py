"""The work folder, the output folder, and other people's files beside them."""

import errno
import shutil
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tfctr
from tests.logs import log, saved
from tfctr.pipeline import artifacts, runner
from tfctr.serving import versions
from tfctr.training import checkpoints
from tfctr.training.warm_start import WarmStart


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def test_the_work_folder_is_the_owners_alone(train, tmp_path):
    (work := tmp_path / ".tfctr" / "model").mkdir(parents=True, mode=0o755)
    train(log(100), epochs=1)
    assert stat.S_IMODE(work.stat().st_mode) == 0o700


def test_a_work_folder_with_other_files_is_left_as_it_is(train, tmp_path):
    mine = {
        name: tmp_path / "mine" / name for name in ("schema.toml", "artifacts/Trainer-1/x", "reports/a.html")
    }
    for name, file in mine.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    mode = (tmp_path / "mine").stat().st_mode
    train(log(100), epochs=1, workdir=tmp_path / "mine")
    assert (
        all(file.read_text() == name for name, file in mine.items())
        and (tmp_path / "mine").stat().st_mode == mode
    )
    assert {path.name for path in (tmp_path / "mine").iterdir()} == {
        "schema.toml",
        "artifacts",
        "reports",
        ".tfctr",
    }


@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_a_model_inside_the_data_folder_is_not_read_as_data(train, tmp_path, pattern):
    (data := tmp_path / "data").mkdir()
    log(300).to_parquet(data / "1.parquet")
    folders = {"output": data / "models" / "ctr", "workdir": data / "work"}
    first, second = (train(str(data / pattern), epochs=1, **folders) for _ in range(2))
    assert second.metrics == first.metrics
    with pytest.raises(tfctr.InputError, match="is the data's folder"):
        train(data, output=data)


def test_a_file_that_is_replaced_while_it_is_read_stops_the_run_and_is_not_cached(
    train, tmp_path, monkeypatch
):
    file, open_sources = saved(log(300), tmp_path / "log.csv"), runner.open_sources

    def open_and_replace(*given):
        sources = open_sources(*given)
        saved(log(300, 1), tmp_path / "other.csv").replace(file)
        return sources

    monkeypatch.setattr(runner, "open_sources", open_and_replace)
    with pytest.raises(tfctr.InputError, match=r"log\.csv changed while"):
        train(file)
    assert not list(tmp_path.glob(".tfctr/model/artifacts/ExampleGen*"))


def test_edited_code_trains_anew(train, tmp_path, monkeypatch):
    package = shutil.copytree(
        Path(tfctr.__file__).parent, tmp_path / "edited", ignore=lambda *_: ["__pycache__"]
    )
    with (package / "models" / "fm.py").open("a") as file:
        file.write("SCALE = 2\n")
    train(data := saved(log(100), tmp_path / "log.csv"), epochs=1)
    edited = artifacts.code_digest(package)
    monkeypatch.setattr(artifacts, "code_digest", lambda: edited)
    assert not any(timing.cached for timing in train(data, epochs=1).timings)


def test_a_damaged_artifact_is_made_again(train, tmp_path):
    data = saved(log(300), tmp_path / "log.csv")
    first = train(data, epochs=1)
    for name in ("data.arrow", "samples.npz", "train/ids", "weights"):
        (file,) = tmp_path.glob(f".tfctr/model/artifacts/*/{name}")
        cut_short(file)
    assert train(data, epochs=1).metrics == first.metrics
    cut_short(next(tmp_path.glob(".tfctr/model/artifacts/*/optimizer")))
    assert train(log(300, 1), warm_start=tmp_path / "model").is_new


def test_a_damaged_checkpoint_is_not_resumed_from(train, tmp_path, monkeypatch):
    data, checkpoint = saved(log(300), tmp_path / "log.csv"), checkpoints.Checkpoints.save

    def save_and_die(self, *state):
        checkpoint(self, *state)
        cut_short(self._file)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoints.Checkpoints, "save", save_and_die)
        train(data)
    assert train(data).version.name == "1"


def test_a_damaged_version_is_named_and_can_be_rolled_back(train, tmp_path):
    train(rows := log(100), epochs=1)
    version = train(rows, epochs=2).version
    read = [file for file in version.rglob("*.*") if file.is_file() and file.name != "fingerprint.pb"]
    for file in read:
        whole = file.read_bytes()
        cut_short(file)
        with pytest.raises(tfctr.InputError, match=r"model/2\b.*(damaged|cannot be read)"):
            train(rows, force=True)
        file.write_bytes(whole)
    cut_short(version / "assets.extra" / "tfctr.json")
    versions.rollback(version.parent)
    assert len(read) == 7 and train(rows, seed=1).version.name == "4"


def test_a_warm_start_from_int8_takes_the_true_weights(train, tmp_path, monkeypatch):
    rows, started, apply = log(600), [], WarmStart.apply
    exact = tfctr.restore(train(rows, output=tmp_path / "float32").version)[0].embedding.table.numpy()
    rounded = tfctr.restore(train(rows, quantize="int8").version)[0].embedding.table.numpy()

    def noting(self, engine, calibration):
        apply(self, engine, calibration)
        started.append(engine.model.embedding.table.numpy())

    monkeypatch.setattr(WarmStart, "apply", noting)
    train(log(600, 1), warm_start=tmp_path / "model")
    assert np.array_equal(started[0], exact) and not np.array_equal(exact, rounded)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_units": "64"}, 'hidden_units=64 needs model="deepfm" or .*, and the model is fm'),
        (
            {"model": "deepfm", "l2_scaling": "frequency"},
            'l2_scaling="frequency" needs model="fm" or ffm or linear',
        ),
        ({"model": None, "solver": "fused", "dropout": 0.5}, 'solver="fused" needs model'),
        ({"solver": "fused", "batch_size": 64}, 'batch_size needs solver="graph"'),
        ({"negatives": 9}, "negatives needs item"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused_before_the_data_is_opened(train, options, message):
    with pytest.raises(tfctr.InputError, match=message):
        train("no such file", **options)


def test_an_option_chooses_the_model_or_solver_that_has_it(train, tmp_path):
    assert train(log(100), model=None, l2_scaling="frequency", epochs=1).settings.model == "ffm"
    assert train(log(100), batch_size=16, epochs=1, output=tmp_path / "other").settings.solver == "graph"


def test_an_output_that_cannot_be_written_is_found_before_the_data_is_opened(train, monkeypatch):
    def read_only(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    with pytest.raises(tfctr.InputError, match="model cannot be written: Read-only"):
        train("no such file")
