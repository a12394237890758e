"""Publish and delete versions in a bucket, which has no rename and no lock.

A server takes any folder with a number for a version. It fails to load one that lacks saved_model.pb, and
tries again for five minutes. But with that file and no variables.index, it serves the graph with no weights.
So a version is uploaded elsewhere, copied within the store, and gets saved_model.pb last.
"""

from __future__ import annotations

import contextlib
import itertools
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tfctr.errors import TfctrError
from tfctr.serving.folders import GRAPH_FILE, all_numbered, is_version, number_of, numbered
from tfctr.storage.buckets import ConflictError
from tfctr.storage.paths import ObjectPath
from tfctr.storage.reading import local_file

CLAIMS, STAGING = "tfctr-claims", "tfctr-staging"
ABANDONED_SECONDS = 6 * 3600  # after which an unfinished version is taken for a killed run's
COPYING_SECONDS = 300  # the longest that a run waits for one with a lower number
_LARGEST_COPY = 5 * 2**30  # S3's limit


def publish(source: Any, directory: Any, check: Callable[[], object] = lambda: None) -> Any:
    """Make a local folder, or a version in the bucket, the next version.

    `check` may raise to prevent that. It sees every version with a lower number, such as a rollback.
    """
    _delete_abandoned(directory.fresh().list_all())
    staging, version = directory.fresh() / STAGING / uuid.uuid4().hex, None
    files = _files_of(source)
    try:
        for name, file in files.items():
            if isinstance(file, Path) and file.stat().st_size <= _LARGEST_COPY:
                (staging / name).write(file)
                files[name] = staging / name
        version = _claim(directory.fresh())
        _wait_for_earlier(version)
        check()
        for name in sorted(files, key=lambda name: name == GRAPH_FILE):
            _copy(files[name], version / name)
    except BaseException:
        with contextlib.suppress(TfctrError):
            if version and not is_version(version.fresh()):
                _delete(version.fresh().files())
                (directory / CLAIMS / version.name).write(b"released")
        raise
    finally:
        with contextlib.suppress(TfctrError):
            _delete(staging.fresh().files())
    return version.fresh()


def delete(version: Any) -> None:
    """saved_model.pb goes first, so that what is left is no version."""
    (version.parent / CLAIMS / version.name).write(b"released")
    _delete([version / GRAPH_FILE, *version.files()])


def check_writable(directory: Any) -> None:
    (probe := directory / STAGING / uuid.uuid4().hex).write(b"", "create")
    probe.delete()


def _claim(directory: Any) -> Any:
    """Of two runs that create the same object, the store lets one succeed. Claims are never deleted."""
    taken = max(map(number_of, [*all_numbered(directory), *numbered(directory / CLAIMS)]), default=0)
    for number in itertools.count(taken + 1):
        with contextlib.suppress(ConflictError):
            (directory / CLAIMS / number).write(b"", "create")
            break
    return directory / number


def _wait_for_earlier(version: Any) -> None:
    def is_copying(claim: Any) -> bool:
        is_open = not claim.stat().st_size and time.time() - claim.stat().st_ctime < COPYING_SECONDS
        return is_open and number_of(claim) < number_of(version) and not is_version(directory / claim.name)

    for _ in range(COPYING_SECONDS):
        if not any(map(is_copying, numbered((directory := version.fresh().parent) / CLAIMS))):
            return
        time.sleep(1)


def _files_of(source: Any) -> dict[str, Any]:
    files: Any = (
        source.files() if isinstance(source, ObjectPath) else (x for x in source.rglob("*") if x.is_file())
    )
    return {"/".join(file.parts[len(source.parts) :]): file for file in files}


def _copy(source: Any, target: ObjectPath) -> None:
    if isinstance(source, ObjectPath) and source.stat().st_size <= _LARGEST_COPY:
        target.copy_from(source)
    else:
        with local_file(source) as file:
            target.write(file)


def _delete_abandoned(directory: Any) -> None:
    claimed = [directory / claim.name for claim in numbered(directory / CLAIMS)]
    for folder in [*(directory / STAGING).iterdir(), *itertools.filterfalse(is_version, claimed)]:
        if folder.exists() and time.time() - folder.stat().st_ctime > ABANDONED_SECONDS:
            _delete([folder, *folder.files()])


def _delete(files: Iterable[ObjectPath]) -> None:
    for file in list(files):
        file.delete()
