import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serving.stand_in_versions import server_config
from tfctr.errors import InputError
from tfctr.serving import deployment, folders, versions
from tfctr.serving.metadata import read_metadata, write_metadata
from tfctr.serving.staging import staging_folder

EXPORTED = {"exported": "2026-01-01T00:00:00+00:00", "model_class": "FM", "quantize": None}


def publish(directory, model):
    with staging_folder(directory) as staged:
        (staged / "saved_model.pb").write_text(model)
        (staged / "assets.extra").mkdir()
        write_metadata(staged / "assets.extra", {**EXPORTED, "export_id": model})
        return versions.publish(staged)


def listing(directory):
    return sorted(path.name for path in directory.iterdir() if "lineage" not in path.name)


def held(directory):
    return {int(v.name): (v / "saved_model.pb").read_text() for v in versions.list_versions(directory)}


@pytest.fixture
def folder(tmp_path):
    for model in "abc":
        publish(tmp_path / "my ctr", model)
    return tmp_path / "my ctr"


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
    assert config.model_version_policy.HasField("all")
    assert dict(config.version_labels) == {"stable": 2}


def test_a_rollback_leaves_a_label_and_says_how_to_move_it(folder, caplog):
    deployment.deploy(folder, {"stable": 3})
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
    assert re.fullmatch(r"tensorflow/serving:\d+\.\d+\.\d+", service["image"])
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


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_an_archived_version_is_found_by_its_number_and_by_its_old_path(folder, clock):
    deployment.deploy(folder)
    archived = folder / folders.ARCHIVE / "1"
    assert not (folder / "1").exists() and held(folder) == {1: "a", 2: "b", 3: "c"}
    assert versions.resolve(folder / "1") == folders.find_version(folder, 1) == archived
    assert deployment.model_name(folder / "1") == deployment.model_name(archived) == "my_ctr"
    for path in (folder / "1", archived, archived.parent):
        with pytest.raises(InputError, match="Give the model folder that holds it"):
            versions.check_publishable(path)
    assert read_metadata(versions.rollback(folder, to=1))["export_id"] == "a"
    deployment.deploy(folder, {"old": 1})
    assert versions.resolve(archived) == folder / "1"


def test_a_deployed_folder_uses_no_number_twice_even_after_deleting_by_hand(folder, clock):
    deployment.deploy(folder)
    for name in "23":
        shutil.rmtree(folder / name)
    assert publish(folder, "d").name == "4" and held(folder) == {1: "a", 4: "d"}


def test_a_pruned_version_that_a_server_may_be_using_is_deleted_later(folder, clock):
    deployment.deploy(folder)
    versions.prune(folder, keep=1)
    assert held(folder) == {3: "c"} and (folder / "2").exists()
    with pytest.raises(InputError, match="no version 2"):
        deployment.deploy(folder, {"stable": 2})
    clock.sleep(60)
    publish(folder, "d")
    assert [path.name for path in folders.all_numbered(folder)] == ["3", "4"]


def test_a_larger_model_gets_more_time_to_load(folder, clock):
    deployment.deploy(folder)
    with (publish(folder, "d") / "variables").open("wb") as file:
        file.truncate(2 * 10**9)  # A sparse file, which takes no room.
    clock.sleep(60)
    deployment.deploy(folder)
    assert (folder / "3").exists()
    clock.sleep(120)
    deployment.deploy(folder)
    assert not (folder / "3").exists()


def test_runs_that_publish_and_prune_at_once_in_a_deployed_folder_lose_nothing(folder, clock):
    deployment.deploy(folder, {"stable": 1})

    def run(model):
        return publish(folder, str(model)), versions.prune(folder, keep=20)

    with ThreadPoolExecutor(8) as pool:
        published = {int(version.name): str(n) for n, (version, _) in enumerate(pool.map(run, range(20)))}
    assert held(folder) == {1: "a"} | published and len(published) == 20


def test_the_labels_outlive_a_lost_labels_file(folder):
    deployment.deploy(folder, {"stable": 2})
    (folder / "labels.json").unlink()
    publish(folder, "d")
    assert deployment.read_labels(folder) == dict(server_config(folder).version_labels) == {"stable": 2}


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: versions.prune(folder, keep=1),
        lambda folder: versions.check_publishable(folder, keep=1),
        lambda folder: versions.rollback(folder, to=1),
        deployment.deploy,
    ],
)
def test_a_folder_with_someone_elses_model_is_refused_before_any_change(folder, change):
    shutil.rmtree(folder / "2" / "assets.extra")
    before = contents(folder)
    with pytest.raises(InputError, match=r"did not export .*2,"):
        change(folder)
    assert contents(folder) == before
    versions.check_publishable(folder)  # A new version beside them harms none.


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("models.config", b'model_config_list { config { name: "theirs" } }'),
        ("models.config", b""),
        ("labels.json", b'["cat", "dog"]'),
        ("labels.json", b'{"labels": ["cat"], "name": "pets", "format_version": 1}'),
        ("labels.json", b"{}"),
        ("labels.json", b"\xff\xfe"),
    ],
)
def test_someone_elses_deployment_files_are_never_changed(folder, name, text):
    (folder / name).write_bytes(text)
    before = contents(folder)
    with pytest.raises(InputError, match=f"{name} was not written by tfctr"):
        deployment.deploy(folder)
    assert contents(folder) == before and deployment.read_labels(folder) == {}
    versions.rollback(folder)
    assert (folder / name).read_bytes() == text and not (folder / "compose.yaml").exists()


def test_a_numbered_folder_that_a_server_would_fail_to_load_is_named(folder):
    deployment.deploy(folder)
    (folder / "2024").mkdir()
    with pytest.raises(InputError, match="2024 is not a version"):
        versions.check_publishable(folder)


def test_a_place_that_cannot_hold_a_model_is_found_without_making_it(tmp_path, monkeypatch):
    def read_only(**options):
        raise OSError(30, "Read-only file system")

    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    versions.check_publishable(tmp_path / "new" / "ctr", keep=1)
    for name in ("file", "file/ctr", "link"):
        with pytest.raises(InputError, match="is not a folder"):
            versions.check_publishable(tmp_path / name)
    monkeypatch.setattr("tempfile.TemporaryFile", read_only)  # Permissions would not stop root.
    with pytest.raises(InputError, match="cannot be written: Read-only"):
        versions.check_publishable(tmp_path / "new")
    assert listing(tmp_path) == ["file", "link"]
