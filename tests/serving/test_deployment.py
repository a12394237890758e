"""Publishing, labelling, rolling back and pruning under steady requests give no error and no step back."""

import contextlib
import json
import random
import shutil
from pathlib import Path

import pytest

from tests.serving.stand_in_versions import server_config
from tests.serving.traffic import RealTraffic, needs_real_server
from tfctr.serving import archive, deployment, versions
from tfctr.serving.folders import numbered
from tfctr.serving.metadata import ASSETS, read_metadata, write_metadata
from tfctr.serving.staging import staging_folder

RELEASED = Path(__file__).parents[1] / "released/fcba2b3/exports/deployed"


@pytest.fixture(params=["stand-in", "slow stand-in", pytest.param("real", marks=needs_real_server)])
def traffic(request, monkeypatch):
    if request.param == "real":
        monkeypatch.setattr(archive, "GRACE_SECONDS", 0)  # So that versions do leave within a test.
        with contextlib.closing(RealTraffic()) as real:
            yield real
    else:
        simulated = request.getfixturevalue("clock")
        simulated.load_seconds = 4 if request.param == "slow stand-in" else 0.5
        yield simulated


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "deployed"


def publish(folder, keep=None):
    """A model that a server can load, with an identity of its own."""
    with staging_folder(folder) as staged:
        shutil.copytree(RELEASED / "1", staged, dirs_exist_ok=True)
        write_metadata(staged / ASSETS, read_metadata(staged) | {"export_id": staged.name})
        number = int(versions.publish(staged).name)
    if keep:
        versions.prune(folder, keep)
    return number


def start(traffic, folder, count=1, **labels):
    for _ in range(count):
        publish(folder)
    deployment.deploy(folder, labels)
    traffic.start(folder, *labels)


def assert_unbroken(traffic, newest, **labels):
    """`labels` has the versions that each label was given, in order. A server may skip some."""
    traffic.settle({None: newest} | {label: given[-1] for label, given in labels.items()})
    for label, given in {None: range(1, newest + 1), **labels}.items():
        seen, remaining = traffic.seen(label), iter(given)
        assert all(answer in remaining for answer in seen) and seen[-1] == given[-1], (label, seen)


def in_sight(folder):
    return [int(path.name) for path in numbered(folder)]


@pytest.mark.parametrize("keep", [None, 1])
def test_a_label_moved_right_after_publishing(traffic, folder, keep):
    start(traffic, folder, stable=1)
    for _ in range(2):
        deployment.deploy(folder, {"stable": publish(folder, keep)})
        if keep:
            versions.prune(folder, keep)
        traffic.sleep(6)
    assert_unbroken(traffic, publish(folder, keep), stable=[1, 2, 3])


@pytest.mark.parametrize("keep", [None, 1])
def test_requests_never_fall_back_to_an_older_labelled_version(traffic, folder, keep):
    start(traffic, folder, 2, stable=1)
    assert_unbroken(traffic, publish(folder, keep), stable=[1])


@pytest.mark.parametrize("deployed", [True, False], ids=["models.config", "model_base_path"])
def test_keeping_one_version_drops_no_request(traffic, folder, deployed):
    publish(folder)
    if deployed:
        deployment.deploy(folder)
    traffic.start(folder)
    for _ in range(4):
        newest = publish(folder, keep=1)
        assert versions.list_versions(folder) == [folder / str(newest)]
        traffic.sleep(6)
    assert_unbroken(traffic, newest)
    assert len(in_sight(folder)) <= (4 if deployed else 1)


def test_a_burst_of_publishes_is_followed_with_few_versions_in_memory(traffic, folder):
    start(traffic, folder, 2, stable=1)
    for _ in range(8):
        newest = publish(folder)
        assert len(in_sight(folder)) <= 5
        traffic.sleep(0.3)
    assert_unbroken(traffic, newest, stable=[1])
    assert len(versions.list_versions(folder)) == 10


def test_a_rollback_a_label_on_an_archived_version_and_a_prune(traffic, folder):
    start(traffic, folder, 5, stable=5)
    assert in_sight(folder) == [4, 5]
    versions.rollback(folder)
    deployment.deploy(folder, {"stable": 2, "canary": 6})
    versions.prune(folder, keep=1)
    assert_unbroken(traffic, 6, stable=[5, 2])
    deployment.deploy(folder, {"stable": 6, "canary": None})
    versions.prune(folder, keep=1)
    assert_unbroken(traffic, publish(folder, keep=1), stable=[5, 2, 6])


def test_a_model_that_takes_minutes_to_load(clock, folder):
    clock.load_seconds = 200
    start(clock, folder, 2, stable=1, old=1)
    for _ in range(2):
        deployment.deploy(folder, {"stable": publish(folder, keep=1)})
        clock.sleep(100)
        versions.prune(folder, keep=1)
    assert_unbroken(clock, 4, stable=[1, 3, 4], old=[1])


def test_a_label_removed_while_a_large_model_loads(clock, folder):
    clock.load_seconds = 100
    start(clock, folder, 2, stable=1)
    publish(folder)
    clock.sleep(30)
    deployment.deploy(folder, {"stable": None})
    versions.prune(folder, keep=1)
    assert_unbroken(clock, 3)


@pytest.mark.parametrize("seed", range(6))
def test_any_order_at_any_timing(clock, folder, seed, monkeypatch):
    draw, rename, given = random.Random(seed), Path.rename, [1]
    clock.load_seconds = draw.choice([0.2, 1])
    start(clock, folder, 2, stable=1)

    def rename_and_pause(source, target):  # So that the server also meets a command that is half done.
        rename(source, target)
        clock.sleep(draw.choice([0, 0, 0.5]))

    monkeypatch.setattr(Path, "rename", rename_and_pause)
    for action in draw.choices(["publish", "label", "roll back", "prune"], [3, 3, 1, 1], k=25):
        some = int(draw.choice(versions.list_versions(folder)).name)
        if action == "publish":
            publish(folder, keep=draw.choice([None, None, 1, 3]))
        elif action == "label":
            deployment.deploy(folder, {"stable": some})
            given.append(some)
        elif action == "roll back":
            versions.rollback(folder, some)
        else:
            versions.prune(folder, draw.choice([1, 2]))
        clock.sleep(draw.choices([0, 1, 4, 12, 700], [4, 4, 4, 4, 1])[0])
    assert_unbroken(clock, int(versions.resolve(folder).name), stable=given)
    assert clock.most_loaded <= 6


def test_a_daily_job_holds_two_versions_in_memory_and_deletes_none(clock, folder):
    start(clock, folder)
    for _ in range(5):
        publish(folder)
        clock.sleep(60)
    assert (clock.most_loaded, in_sight(folder), len(versions.list_versions(folder))) == (2, [5, 6], 6)


def as_the_first_release(folder, newest, stable):
    """Add versions up to `newest`, and write the deployment files as tfctr 0.1 did."""
    for number in range(max(in_sight(folder), default=0) + 1, newest + 1):
        shutil.copytree(RELEASED / "1", folder / ".new").rename(folder / str(number))
    listed = " ".join(f"versions: {number}" for number in sorted({stable, newest}))
    config = (RELEASED / "models.config").read_text().replace("versions: 1 versions: 3", listed)
    (folder / "models.config").write_text(config.replace("value: 1", f"value: {stable}"))
    state = json.loads((RELEASED / "labels.json").read_text()) | {"labels": {"stable": stable}}
    (folder / "labels.json").write_text(json.dumps(state))
    shutil.copy(RELEASED / "compose.yaml", folder)


def test_the_first_releases_files_make_a_server_step_back(traffic, folder):
    as_the_first_release(folder, newest=2, stable=1)
    traffic.start(folder)
    as_the_first_release(folder, newest=3, stable=1)
    traffic.settle({None: 3})
    assert traffic.seen() == [2, 1, 3]


def test_the_first_releases_pruning_fails_requests(clock, folder):
    as_the_first_release(folder, newest=1, stable=1)
    clock.start(folder)
    as_the_first_release(folder, newest=2, stable=2)
    shutil.rmtree(folder / "1")
    clock.sleep(60)
    assert clock.seen() == [1, "Servable not found for request"]


@pytest.mark.parametrize("stable", [1, 5])
def test_a_folder_of_the_first_release_is_mended_under_its_server(traffic, folder, stable):
    as_the_first_release(folder, newest=8, stable=stable)
    traffic.start(folder, "stable")
    assert_unbroken(traffic, publish(folder), stable=[stable])
    assert server_config(folder).model_version_policy.HasField("all")
    assert len(in_sight(folder)) <= 4 and len(versions.list_versions(folder)) == 9


def test_a_server_that_the_first_release_left_stuck_is_freed(traffic, folder):
    as_the_first_release(folder, newest=1, stable=1)
    traffic.start(folder, "stable")
    as_the_first_release(folder, newest=2, stable=2)
    as_the_first_release(folder, newest=4, stable=2)
    traffic.sleep(12)
    assert traffic.seen() == [1]
    assert_unbroken(traffic, publish(folder), stable=[1, 2])


@pytest.mark.parametrize("edit", ["", "# mine\n"])
def test_the_first_releases_compose_file_is_pinned_unless_it_was_edited(folder, edit):
    shutil.copytree(RELEASED, folder)
    (folder / "compose.yaml").write_text(before := (RELEASED / "compose.yaml").read_text() + edit)
    publish(folder)
    expected = before if edit else before.replace("tensorflow/serving", "tensorflow/serving:2.20.0")
    assert (folder / "compose.yaml").read_text() == expected
