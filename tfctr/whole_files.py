"""Writing a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from tfctr.errors import InputError
from tfctr.storage.paths import ObjectPath, as_path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` if the block ends without an error.

    It has the same suffix, and takes the old file's permissions. Absent folders are made. With `durable`
    it is on the disk first, so that a power cut too leaves the old file or the new one.
    """
    if isinstance(path := as_path(path), ObjectPath):
        with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
            yield (local := Path(folder, path.name))
            path.write(local)
        return
    try:
        partial = _create_partial(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    if partial is None:
        yield path
        return
    try:
        yield partial
        if durable:
            flush(partial)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path.resolve())  # A link stays a link.
    finally:
        partial.unlink(missing_ok=True)


def flush(*paths: Path) -> None:
    """Wait until these files and folder listings are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _create_partial(path: Path) -> Path | None:
    """None for a pipe or a device, which can only be written in place."""
    with contextlib.suppress(FileNotFoundError):
        path.stat()  # From Python 3.14, `exists` hides every error, such as a name that is too long.
    if path.is_dir():
        raise InputError(f"{path} cannot be written: it is a directory.")
    if path.exists() and not path.is_file():
        return None
    partial = path.resolve().with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch(0o600 if path.exists() else 0o666)  # The old file may be private.
    return partial
