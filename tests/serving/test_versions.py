import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfctr.errors import InputError
from tfctr.serving import deployment, versions
from tfctr.serving.metadata import read_metadata, write_metadata
from tfctr.serving.staging import staging_folder


def publish(directory, model):
    with staging_folder(directory) as staged:
        (staged / "saved_model.pb").write_text(model)
        (staged / "assets.extra").mkdir()
        write_metadata(staged / "assets.extra", {"export_id": model})
        return versions.publish(staged)


def listing(directory):
    return sorted(path.name for path in directory.iterdir())


def held(directory):
    return {int(v.name): (v / "saved_model.pb").read_text() for v in versions.list_versions(directory)}


@pytest.fixture
def folder(tmp_path):
    for model in "abc":
        publish(tmp_path / "my ctr", model)
    return tmp_path / "my ctr"


def server_config(folder):
    from google.protobuf import text_format
    from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

    (config,) = text_format.Parse(
        (folder / "models.config").read_text(), ModelServerConfig()
    ).model_config_list.config
    return config


def test_versions_are_ordered_as_numbers_and_other_folders_are_ignored(folder):
    (folder / "3").rename(folder / "10")
    (folder / "11").mkdir()
    (folder / "notes").mkdir()
    assert list(held(folder)) == [1, 2, 10]
    assert versions.resolve(folder) == folder / "10"
    assert versions.resolve(folder / "2") == folder / "2"
    assert publish(folder, "d").name == "12"


@pytest.mark.parametrize(("name", "cause"), [("absent", "does not exist"), (".", "holds no exported model")])
def test_a_folder_without_a_model_is_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        versions.resolve(tmp_path / name)


def test_runs_that_publish_at_once_get_different_versions(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        published = list(pool.map(lambda run: publish(tmp_path, str(run)), range(24)))
    assert held(tmp_path) == {int(version.name): str(run) for run, version in enumerate(published)}
    assert sorted(map(int, listing(tmp_path))) == list(range(1, 25))


def test_a_killed_run_leaves_no_version_and_is_cleaned_up_but_a_live_one_is_not(folder):
    code = (
        "import pathlib, sys; from tfctr.serving.staging import staging_folder\n"
        "with staging_folder(pathlib.Path(sys.argv[1])) as staged:\n"
        "    (staged / 'saved_model.pb').write_text('half'); print(staged.name, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, folder], stdin=-1, stdout=-1, text=True) as run:
        staged = folder / run.stdout.readline().strip()
        publish(folder, "d")
        assert (staged / "saved_model.pb").exists()
        run.kill()
    assert "".join(held(folder).values()) == "abcd"
    publish(folder, "e")
    assert listing(folder) == ["1", "2", "3", "4", "5"]


def test_each_rollback_goes_one_model_further_back_and_deletes_nothing(folder):
    assert versions.rollback(folder) == folder / "4"
    versions.rollback(folder)
    assert "".join(held(folder).values()) == "abcba"
    with pytest.raises(InputError, match="no earlier model"):
        versions.rollback(folder)
    versions.rollback(folder, to=3)
    versions.prune(folder, keep=1)
    assert held(folder) == {6: "c"}
    with pytest.raises(InputError, match=r"no version 2. Its versions are \[6\]"):
        versions.rollback(folder, to=2)


def test_pruning_keeps_the_newest_and_the_labelled(folder):
    deployment.deploy(folder, {"stable": 1})
    assert versions.prune(folder, keep=1) == [folder / "2"]
    with pytest.raises(InputError, match="1 or more"):
        versions.prune(folder, keep=0)
    assert held(folder) == {1: "a", 3: "c"}


def test_models_config_follows_new_versions_and_keeps_its_labels(folder):
    deployment.deploy(folder, {"stable": 2, "old": 1})
    deployment.deploy(folder, {"old": None})
    publish(folder, "d")
    config = server_config(folder)
    assert (config.name, config.base_path, config.model_platform) == (
        "my_ctr",
        "/models/my_ctr",
        "tensorflow",
    )
    assert list(config.model_version_policy.specific.versions) == [2, 4]
    assert dict(config.version_labels) == {"stable": 2}


def test_a_label_moves_only_to_a_version_that_the_server_has_loaded(folder, caplog):
    deployment.deploy(folder, {"stable": 3})
    with pytest.raises(InputError, match="has not loaded"):
        deployment.deploy(folder, {"stable": 1})
    versions.rollback(folder)
    assert "--label stable=4" in caplog.text
    deployment.deploy(folder, {"stable": 4})
    assert dict(server_config(folder).version_labels) == {"stable": 4}
    with pytest.raises(InputError, match="letters, digits"):
        deployment.deploy(folder, {'x" value: 1': 1})


def test_the_compose_file_serves_the_folder_without_batching_and_keeps_edits(folder):
    import yaml

    deployment.deploy(folder)
    service = yaml.safe_load((folder / "compose.yaml").read_text())["services"]["serving"]
    assert service["volumes"] == [f".:{server_config(folder).base_path}:ro"]
    assert {"--enable_batching=false", "--model_config_file=/models/my_ctr/models.config"} <= {
        *service["command"]
    }
    (folder / "compose.yaml").write_text("edited")
    moved = shutil.move(folder, folder.with_name("elsewhere"))
    publish(moved, "d")
    assert (moved / "compose.yaml").read_text() == "edited"
    assert server_config(moved).name == "my_ctr"


def test_metadata_of_a_later_format_is_refused(folder):
    (folder / "3/assets.extra/tfctr.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="format version 99"):
        read_metadata(folder)
