"""Keep a model folder as a running TensorFlow Serving needs it, while versions and labels change."""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from filelock import FileLock

from tfctr.errors import InputError
from tfctr.serving import archive, deployment_files, mending, ownership
from tfctr.serving.deployment_files import Deployment, read_deployment
from tfctr.serving.folders import (
    ARCHIVE,
    PathLike,
    find_version,
    is_pruned,
    list_versions,
    model_folder,
    number_of,
    numbered,
    require_model_folder,
)
from tfctr.storage.paths import as_path, is_url

_LOCK_FILE = ".deployment.lock"


def model_name(path: PathLike) -> str:
    """The name that a model folder, or a version in it, is served under."""
    directory = model_folder(as_path(path))
    deployed = read_deployment(directory)
    return deployed.name if deployed else re.sub(r"[^A-Za-z0-9_-]", "_", directory.name)


def read_labels(directory: PathLike) -> dict[str, int]:
    deployed = read_deployment(as_path(directory))
    return deployed.labels if deployed else {}


def deploy(directory: PathLike, labels: Mapping[str, int | None] | None = None) -> None:
    """Write the deployment files into a model folder, with these labels set, or removed by None.

    Other labels stay. An existing `compose.yaml` is yours to edit, and is left alone.
    """
    directory, changes = as_path(directory), dict(labels or {})
    require_model_folder(directory)
    check_deployable(directory)
    for label in changes:
        if not re.fullmatch(r"\w+", label, re.ASCII):
            raise InputError(f'A label is made of letters, digits and "_", unlike "{label}".')
    with FileLock(directory / _LOCK_FILE):
        for number in changes.values():
            if number is not None:
                find_version(directory, number)
        _update(directory, changes)


def check_deployable(directory: Path) -> None:
    """Raise InputError unless the deployment files may be written, and the versions moved."""
    if is_url(directory):
        raise InputError(
            f"{directory} is in a bucket, where labels and deployment files are not kept. Point the server "
            "at it, or at a copy: see docs/storage.md."
        )
    ownership.require_writable(directory)
    deployment_files.require_own_files(directory)
    ownership.require_own_versions(directory)
    ownership.require_only_versions(directory)


@contextlib.contextmanager
def changing_versions(directory: Path) -> Iterator[None]:
    """Add or prune versions in this block. Afterwards the pruned ones go, and a deployment is up to date."""
    if read_deployment(directory):
        with FileLock(directory / _LOCK_FILE):
            yield
            _update(directory, {})
    else:
        yield
        _delete_pruned(directory)
        _delete_pruned(directory / ARCHIVE)


def _update(directory: Path, changes: Mapping[str, int | None]) -> None:
    old = read_deployment(directory) or Deployment(model_name(directory))
    require_model_folder(directory)
    versions = list_versions(directory)
    labels = {label: number for label, number in {**old.labels, **changes}.items() if number is not None}
    in_use = {number_of(versions[-1]), *labels.values()}
    listed = deployment_files.listed_versions(directory)
    stuck_at = mending.stuck_version(directory, old, listed) if listed else None
    just_used = _in_use_so_far(directory, old) | listed | ({stuck_at} if stuck_at else set())
    last_used = old.last_used | dict.fromkeys(just_used, time.time())

    for version in versions:
        if number_of(version) in in_use:
            archive.bring_back(version)
    # Before the config is written: under a new one, a server loads whatever is still in sight.
    archive.retire_unused(directory, in_use, last_used, labelled=bool(labels))
    _delete_pruned(directory / ARCHIVE)
    try:
        if listed:
            deployment_files.pin_image(directory, old.name)
        if stuck_at:
            mending.free_stuck_server(directory, old, stuck_at)
    finally:
        in_sight = set(map(number_of, numbered(directory)))
        last_used = {number: when for number, when in last_used.items() if number in in_sight}
        deployment_files.write_deployment(
            directory, Deployment(old.name, labels, number_of(versions[-1]), last_used)
        )
    archive.make_room(directory, in_use, last_used)


def _in_use_so_far(directory: Path, old: Deployment) -> set[int]:
    """The versions that have had a label, or been the newest, since the last update."""
    numbers = [number_of(version) for version in numbered(directory)]
    newest = numbers[-2:] if old.newest is None else [number for number in numbers if number >= old.newest]
    return {*old.labels.values(), *newest}


def _delete_pruned(folder: Path) -> None:
    for version in filter(is_pruned, numbered(folder)):
        archive.delete(version)
