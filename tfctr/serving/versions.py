"""Publish, list, roll back and prune the versions in a model folder."""

import contextlib
import errno
import os
import shutil
from pathlib import Path

from tfctr.errors import InputError
from tfctr.serving import deployment
from tfctr.serving.folders import PathLike, find_version, list_versions, numbered, resolve
from tfctr.serving.lineage import Lineage, changing_lineage, record_lineage
from tfctr.serving.staging import staging_folder
from tfctr.terminal import logger
from tfctr.whole_files import flush

__all__ = ["check_keep", "list_versions", "prune", "publish", "resolve", "rollback"]


def publish(staged: Path) -> Path:
    """Give a finished staging folder the next free number, in one step."""
    directory = staged.parent
    flush(*staged.rglob("*"), staged)
    while True:
        version = directory / str(max((int(path.name) for path in numbered(directory)), default=0) + 1)
        try:
            staged.rename(version)
            break
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Else another run took the number.
                raise
    flush(directory)
    deployment.refresh(directory)
    return version


def rollback(directory: PathLike, to: int | None = None) -> Path:
    """Publish an earlier version again under a new number: `to`, or else the model before the current one.

    Nothing is deleted, and a running server switches over as it does for any new version.
    """
    replaced = int(resolve(directory).name)
    with changing_lineage(directory) as lineage, staging_folder(Path(directory)) as staged:
        source = _previous(Path(directory), lineage) if to is None else find_version(directory, to)
        shutil.copytree(source, staged, copy_function=_link_or_copy, dirs_exist_ok=True)
        version = publish(staged)
    logger.info(f"Version {version.name} is version {source.name} again.")
    for label, number in deployment.read_labels(directory).items():
        if number == replaced:
            logger.warning(
                f'The label "{label}" still names version {number}. '
                f"Once the server has loaded version {version.name}, pass --label {label}={version.name}."
            )
    return version


def prune(directory: PathLike, keep: int) -> list[Path]:
    """Delete all but the newest `keep` versions and those with a label. Returns what was deleted."""
    check_keep(keep)
    record_lineage(directory)
    labelled = deployment.read_labels(directory).values()
    old = [version for version in list_versions(directory)[:-keep] if int(version.name) not in labelled]
    for version in old:
        # Out of the server's sight first, so that it never meets half a version. Another run may be faster.
        with staging_folder(Path(directory)) as trash, contextlib.suppress(FileNotFoundError):
            version.rename(trash / version.name)
    deployment.refresh(directory)
    return old


def check_keep(keep: int | None) -> None:
    if keep is not None and keep < 1:
        raise InputError(f"The number of versions to keep is 1 or more, not {keep}.")


def _previous(directory: Path, lineage: Lineage) -> Path:
    """The model that the served one replaced, or the last before it that is still here."""
    entries = {version: lineage.entry_of(version) for version in list_versions(directory)}
    for ancestor in lineage.ancestry[1:]:
        for version, entry in entries.items():
            if entry and entry.export_id == ancestor.export_id:
                return version
    raise InputError(f"{directory} has no earlier model to roll back to.")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
