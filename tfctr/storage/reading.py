"""An object as a file that can seek, and a folder of objects as a local one."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tfctr.storage.buckets import RETRIES, StorageError, reaching

_EDGE, _LARGEST_READ = 2**17, 2**24  # bytes
_edge_folder = contextvars.ContextVar[Path | None]("edge_folder", default=None)


@contextlib.contextmanager
def keeping_edges(folder: Path) -> Iterator[None]:
    """Keep the first and the last bytes of each object that is opened, which tell its format and columns.

    The next run then opens an unchanged object with no request. Those that it does not open are dropped.
    """
    (kept := folder / "last").mkdir(parents=True, exist_ok=True)
    (opened := folder / "opened").mkdir(exist_ok=True)
    token = _edge_folder.set(folder)
    try:
        yield
    finally:
        _edge_folder.reset(token)
    shutil.rmtree(kept)
    opened.rename(kept)


class _Object(io.RawIOBase):
    """Every request names the version that was listed, so a file that is replaced meanwhile is an error."""

    def __init__(self, path: Any) -> None:
        self._path, self._size, self._etag = path, path.stat().st_size, path.stat().etag
        self._position, self._start, self._held = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._held):
            self._start, self._held = self._fetch(len(buffer))
        part = memoryview(self._held)[self._position - self._start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _fetch(self, wanted: int) -> tuple[int, bytes]:
        start = self._position
        if start < _EDGE or start >= self._size - _EDGE:
            start = 0 if start < _EDGE else self._size - _EDGE
            return start, self._edge(start)
        reads_on = start == self._start + len(self._held)  # Then each request is longer than the last.
        return start, self._range(
            start, min(max(wanted, 2 * len(self._held) if reads_on else _EDGE), _LARGEST_READ)
        )

    def _edge(self, start: int) -> bytes:
        if (folder := _edge_folder.get()) is None:
            return self._range(start, _EDGE)
        name = hashlib.sha256(f"{self._path} {self._etag} {start}".encode()).hexdigest()
        file = folder / "opened" / name
        with contextlib.suppress(FileNotFoundError):
            (folder / "last" / name).replace(file)
        if not file.exists() or file.stat().st_size != min(_EDGE, self._size):
            file.write_bytes(self._range(start, _EDGE))
        return file.read_bytes()

    def _range(self, start: int, length: int) -> bytes:
        return _get(self._path, {"range": (start, min(start + length, self._size)), "if_match": self._etag})


def _get(path: Any, options: dict[str, Any]) -> bytes:
    """The library retries a request, but not every reply that is cut off."""
    for _ in range(RETRIES["max_retries"]):
        with reaching(path):
            reply = path.store.get(path.key, options=options)
        with contextlib.suppress(StorageError), reaching(path):
            return bytes(reply.bytes())
    raise StorageError(f"{path}: the connection was dropped {RETRIES['max_retries']} times. Run again later.")


def open_object(path: Any) -> IO[bytes]:
    return io.BufferedReader(_Object(path))


@functools.lru_cache(maxsize=1024)
def read_whole(path: Any, etag: str) -> bytes:
    """For small objects, such as each version's metadata, which a run reads several times."""
    return _get(path, {"if_match": etag})


def local_copy(path: Any) -> Path:
    """A local path as it is. An object, or all below a prefix, is downloaded once for this process."""
    if isinstance(path, Path):
        return path
    files = [path] if path.is_file() else list(path.files())
    return _downloaded(path, tuple((file, file.stat().etag) for file in files))


@functools.cache
def _downloaded(path: Any, files: tuple[tuple[Any, str], ...]) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="tfctr-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file, _ in files:
        target = folder.joinpath(path.name, *file.parts[len(path.parts) :])
        target.parent.mkdir(parents=True, exist_ok=True)
        with file.open() as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy, _LARGEST_READ)
    return folder / path.name


@contextlib.contextmanager
def local_file(path: Any) -> Iterator[Path]:
    """For a library that reads only local files. An object's copy is deleted on leaving."""
    if isinstance(path, Path):
        yield path.absolute()
        return
    with tempfile.NamedTemporaryFile(prefix="tfctr-") as copy, path.open() as source:
        shutil.copyfileobj(source, copy, _LARGEST_READ)
        copy.flush()
        yield Path(copy.name)
