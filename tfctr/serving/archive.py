"""Take old versions out of a server's sight, once it can no longer be using them.

A server loads every version at the top of a deployed folder, and drops one within a second of its leaving.
It reports nothing back, so the time since a version was last needed decides when that is safe.
"""

import contextlib
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from tfctr.serving.folders import ARCHIVE, is_pruned, number_of, numbered
from tfctr.serving.staging import staging_folder
from tfctr.terminal import logger

MOST_SPARE = 3  # Versions that stay in sight besides the newest and the labelled ones.
POLL_SECONDS = 10.0  # Twice the time between a server's polls of its config.
GRACE_SECONDS = 600.0
_SECONDS_A_VERSION, _BYTES_A_SECOND = 2.0, 20e6  # To load a version, from a slow network disk.


def bring_back(version: Path) -> None:
    if version.parent.name == ARCHIVE:
        version.rename(version.parent.parent / version.name)


def retire(version: Path) -> None:
    """Move a version into the archive, or delete it if it was pruned."""
    if is_pruned(version):
        delete(version)
    else:
        (version.parent / ARCHIVE).mkdir(exist_ok=True)
        version.rename(version.parent / ARCHIVE / version.name)


def delete(version: Path) -> None:
    directory = version.parent.parent if version.parent.name == ARCHIVE else version.parent
    # Out of the server's sight first, so that it never meets half a version. Another run may be faster.
    with staging_folder(directory) as trash, contextlib.suppress(FileNotFoundError):
        version.rename(trash / version.name)


def retire_unused(
    directory: Path, in_use: Collection[int], last_used: Mapping[int, float], labelled: bool
) -> None:
    """Retire the versions that are not `in_use` and have not been for long enough.

    One that leaves before its successor has loaded fails the requests for its label, or sends requests to an
    older version that is still in sight. Where either could happen, a slow server gets far more time.
    """
    loading, careful = _seconds_to_load(directory), labelled
    for version in _spare(directory, in_use):
        if time.time() - last_used.get(number_of(version), 0) >= loading + (GRACE_SECONDS if careful else 0):
            retire(version)
        else:
            careful = True


def make_room(directory: Path, in_use: Collection[int], last_used: Mapping[int, float]) -> None:
    """Bound the server's memory after a burst of changes, by waiting until it has had time to follow."""
    loading = _seconds_to_load(directory)
    spare = sorted(_spare(directory, in_use), key=lambda version: last_used.get(number_of(version), 0))
    for version in spare[:-MOST_SPARE]:
        # A clock that was set back must not make the wait longer.
        seconds = min(last_used.get(number_of(version), 0) + loading - time.time(), loading)
        if seconds > 0:
            logger.info(f"Waiting {seconds:.0f} s, for a server to move on from version {version.name}.")
            time.sleep(seconds)
        retire(version)


def _spare(directory: Path, in_use: Collection[int]) -> list[Path]:
    return [version for version in numbered(directory) if number_of(version) not in in_use]


def _seconds_to_load(directory: Path) -> float:
    """A server loads one version at a time, so it may first have to load all the others that are recent."""
    recent = numbered(directory)[-1 - MOST_SPARE :]
    size = sum(file.stat().st_size for version in recent for file in version.rglob("*"))
    return POLL_SECONDS + len(recent) * _SECONDS_A_VERSION + size / _BYTES_A_SECOND
