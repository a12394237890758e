"""An artifact is a folder, keyed by its inputs, written under another name and then renamed.

That one rule gives caching, resuming and crash safety.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import importlib.metadata
import json
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tfctr.errors import InputError
from tfctr.terminal import logger
from tfctr.whole_files import flush

FORMAT_VERSION = 3  # Part of every key, so an artifact of another format is just made again.
_SPARE = 1  # artifacts of each component that stay besides those in use


def key_of(inputs: Any) -> str:
    """A short name for some JSON data, in this release."""
    text = json.dumps([FORMAT_VERSION, importlib.metadata.version("tfctr"), inputs], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Artifact:
    path: Path

    @property
    def key(self) -> str:
        return self.path.name

    @property
    def about(self) -> dict[str, Any]:
        """What the component returned."""
        return json.loads((self.path / "about.json").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Timing:
    component: str
    seconds: float
    cached: bool = False


class Store:
    def __init__(self, workdir: Path) -> None:
        self.folder = workdir / "artifacts"
        self.timings: list[Timing] = []
        self._used: set[str] = set()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(
                f"{self.folder} cannot be made: {error.strerror}. Pass another --workdir."
            ) from None
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.info(f"Waiting for another run that uses {self.folder.parent}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def timed(self, component: str, cached: bool = False) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.timings.append(Timing(component, time.perf_counter() - start, cached))

    def get(
        self, component: str, inputs: Any, build: Callable[[Path], dict[str, Any]], resumable: bool = False
    ) -> Artifact:
        """The artifact for these inputs, from `build(folder)` if there is none yet.

        A `resumable` build finds what an interrupted one left in its folder.
        """
        path = self._path(component, inputs)
        self._used.add(path.name)
        with self.timed(component, cached := path.exists()):
            if cached:
                logger.info(f"{component}: unchanged, so reused.")
                path.touch()
            else:
                self._build(path, build, resumable)
        return Artifact(path)

    def has(self, component: str, inputs: Any) -> bool:
        return self._path(component, inputs).exists()

    def _path(self, component: str, inputs: Any) -> Path:
        return self.folder / f"{component}-{key_of(inputs)}"

    def _build(self, path: Path, build: Callable[[Path], dict[str, Any]], resumable: bool) -> None:
        partial, component = path.with_suffix(".partial"), path.name.partition("-")[0]
        for stale in self.folder.glob(f"{component}-*.partial"):
            if stale != partial or not resumable:
                shutil.rmtree(stale)
        partial.mkdir(exist_ok=True)
        try:
            (partial / "about.json").write_text(json.dumps(build(partial)), encoding="utf-8")
            flush(*partial.rglob("*"), partial)
        except BaseException as error:
            if not resumable:
                shutil.rmtree(partial, ignore_errors=True)
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                advice = "Free some, or pass another --workdir, and run again."
                raise OSError(error.errno, f"No space is left in {self.folder.parent}. {advice}") from error
            raise
        partial.rename(path)

    def find(self, key: str) -> Artifact | None:
        path = self.folder / Path(key).name
        return Artifact(path) if key and path.is_dir() else None

    def clean(self, pinned: Sequence[str] = ()) -> None:
        """Delete all but this run's artifacts, the `pinned` ones, and the latest other of each component."""
        for component in {key.partition("-")[0] for key in self._used}:
            others = [
                path
                for path in self.folder.glob(f"{component}-*")
                if path.name not in {*self._used, *pinned} and not path.suffix
            ]
            for path in sorted(others, key=lambda path: path.stat().st_mtime, reverse=True)[_SPARE:]:
                # Renamed first, so that a run killed here leaves no half artifact under its key.
                shutil.rmtree(path.rename(path.with_name(f"{component}-{uuid.uuid4().hex}.partial")))
