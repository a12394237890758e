"""Publish, list, roll back and prune the versions in a model folder."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from tfctr.errors import InputError
from tfctr.serving import bucket_versions, deployment, deployment_files, ownership
from tfctr.serving.folders import (
    PRUNED_FILE,
    PathLike,
    all_numbered,
    find_version,
    list_versions,
    number_of,
    refuse_part_of_model_folder,
    resolve,
)
from tfctr.serving.lineage import Lineage, changing_lineage, read_lineage, record_lineage
from tfctr.serving.staging import staging_folder
from tfctr.storage.paths import ObjectPath, as_path
from tfctr.terminal import logger
from tfctr.whole_files import flush

__all__ = [
    "check_keep",
    "check_publishable",
    "list_versions",
    "prune",
    "publish",
    "publish_checked",
    "resolve",
    "rollback",
]


def check_publishable(directory: PathLike, keep: int | None = None) -> None:
    """Raise InputError if a new version, or the pruning after it, would be refused. Nothing is changed."""
    directory = as_path(directory)
    check_keep(keep)
    (bucket_versions.check_writable if isinstance(directory, ObjectPath) else ownership.require_writable)(
        directory
    )
    refuse_part_of_model_folder(directory)
    read_lineage(directory)
    if deployment_files.read_deployment(directory):
        deployment.check_deployable(directory)
    elif keep is not None:
        ownership.require_own_versions(directory)


def publish(staged: Path) -> Path:
    """Give a finished staging folder the next free number, in one step."""
    directory = staged.parent
    flush(*staged.rglob("*"), staged)
    with deployment.changing_versions(directory):
        while True:
            version = directory / str(_last_number(directory) + 1)
            try:
                staged.rename(version)
                break
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Else another run took the number.
                    raise
        flush(directory)
    return version


def publish_checked(staged: Path, directory: Path, check: Callable[[Lineage], None] | None) -> Path:
    """Publish unless `check` raises on the folder's lineage, and record the version."""
    if isinstance(directory, ObjectPath):
        version = bucket_versions.publish(
            staged, directory, lambda: check and check(read_lineage(directory.fresh()))
        )
        record_lineage(directory.fresh())
        return version
    with changing_lineage(directory) as lineage:
        if check:
            check(lineage)
        return publish(staged)


def rollback(directory: PathLike, to: int | None = None) -> Path:
    """Publish an earlier version again under a new number: `to`, or else the model before the current one.

    Nothing is deleted, and a running server switches over as it does for any new version.
    """
    check_publishable(directory)
    ownership.require_own_versions(folder := as_path(directory))
    replaced = int(resolve(folder).name)
    with changing_lineage(folder) as lineage:
        source = _previous(folder, lineage) if to is None else find_version(folder, to)
        if isinstance(folder, ObjectPath):
            version = bucket_versions.publish(source, folder)
        else:
            with staging_folder(folder) as staged:
                shutil.copytree(source, staged, copy_function=_link_or_copy, dirs_exist_ok=True)
                version = publish(staged)
    logger.info(f"Version {version.name} is version {source.name} again.")
    for label, number in deployment.read_labels(directory).items():
        if number == replaced:
            logger.warning(
                f'The label "{label}" still names version {number}. '
                f"To move it, pass --label {label}={version.name}."
            )
    return version


def prune(directory: PathLike, keep: int) -> list[Path]:
    """Delete all but the newest `keep` versions and those with a label. Returns what was deleted.

    In a deployed folder, the files of one that a server may still be using go at a later publish or prune.
    """
    check_publishable(directory, keep)
    record_lineage(directory)
    if isinstance(folder := as_path(directory), ObjectPath):
        for version in (old := list_versions(folder.fresh())[:-keep]):
            bucket_versions.delete(version)
        return old
    with deployment.changing_versions(Path(directory)):
        labelled = deployment.read_labels(directory).values()
        old = [version for version in list_versions(directory)[:-keep] if number_of(version) not in labelled]
        for version in old:
            with contextlib.suppress(FileNotFoundError):  # Another run may be faster.
                (version / PRUNED_FILE).touch()
    for version in filter(Path.exists, old):
        logger.info(
            f"A server may still be using version {version.name}, "
            "so its files stay until a later publish or --keep."
        )
    return old


def check_keep(keep: int | None) -> None:
    if keep is not None and keep < 1:
        raise InputError(f"The number of versions to keep is 1 or more, not {keep}.")


def _last_number(directory: Path) -> int:
    """A server may still hold a version that was deleted by hand, so a deployment remembers its number."""
    deployed = deployment_files.read_deployment(directory)
    return max([(deployed and deployed.newest) or 0, *map(number_of, all_numbered(directory))])


def _previous(directory: Path, lineage: Lineage) -> Path:
    """The model that the served one replaced, or the last before it that is still here."""
    entries = {version: lineage.entry_of(version) for version in list_versions(directory)}
    chain = lineage.ancestry
    for ancestor in chain[1:]:
        if ancestor.run and (ancestor.run, ancestor.tables) == (chain[0].run, chain[0].tables):
            continue  # A rerun with nothing new published the same model twice.
        for version, entry in entries.items():
            if entry and entry.export_id == ancestor.export_id:
                return version
    raise InputError(f"{directory} has no earlier model to roll back to.")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
