"""Folders that a server does not see, in which a version is written or deleted."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX = ".staging-"


@contextlib.contextmanager
def staging_folder(directory: Path) -> Iterator[Path]:
    """An empty folder in `directory`, which is deleted on leaving unless it was renamed."""
    directory.mkdir(parents=True, exist_ok=True)
    for lock in directory.glob(f"{_PREFIX}*.lock"):
        # A run holds its lock for as long as it lives, so a free lock marks a dead run's folder.
        with contextlib.suppress(Timeout, OSError), FileLock(lock, blocking=False):
            _discard(lock)
    lock = directory / f"{_PREFIX}{uuid.uuid4().hex}.lock"
    with FileLock(lock):
        try:
            lock.with_suffix("").mkdir()
            yield lock.with_suffix("")
        finally:
            _discard(lock)


def _discard(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)
