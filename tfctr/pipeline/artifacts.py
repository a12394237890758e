"""An artifact is a folder, keyed by its inputs, written under another name and then renamed.

That one rule gives caching, resuming and crash safety.
"""

from __future__ import annotations

import contextlib
import errno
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
from tfctr.registry import FEATURES, MODELS, TASKS
from tfctr.strict_json import code_digest, digest_of
from tfctr.terminal import logger
from tfctr.whole_files import flush

_SPARE = 1  # artifacts of each component that stay besides those in use
_SIZES_FILE = "sizes.json"


def key_of(inputs: Any) -> str:
    """The same, for this very code: another release, or an edited checkout, may make something else of it."""
    return digest_of([code_digest(), [kinds.added_source for kinds in (TASKS, MODELS, FEATURES)], inputs])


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

    @property
    def is_whole(self) -> bool:
        """Whether it is there, and no file of it has been cut short or lost since."""
        try:
            sizes = json.loads((self.path / _SIZES_FILE).read_bytes())
            return all((self.path / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False


@dataclass(frozen=True)
class Timing:
    component: str
    seconds: float
    cached: bool = False


class Store:
    def __init__(self, workdir: Path) -> None:
        self.work_folder, self.folder = workdir, workdir / "artifacts"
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
        with self.timed(component, cached := Artifact(path).is_whole):
            if cached:
                logger.info(f"{component}: unchanged, so reused.")
                path.touch()
            else:
                if path.exists():
                    logger.info(f"{component}: its files in the work folder are damaged, so it runs again.")
                    shutil.rmtree(path)
                self._build(path, build, resumable)
        return Artifact(path)

    def has(self, component: str, inputs: Any) -> bool:
        return Artifact(self._path(component, inputs)).is_whole

    def discard(self, component: str, inputs: Any) -> None:
        """The finished artifact only. What an interrupted build left can still be resumed."""
        shutil.rmtree(self._path(component, inputs), ignore_errors=True)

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
            files = (file for file in partial.rglob("*") if file.is_file() and file.name != _SIZES_FILE)
            sizes = {str(file.relative_to(partial)): file.stat().st_size for file in files}
            (partial / _SIZES_FILE).write_text(json.dumps(sizes), encoding="utf-8")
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
        artifact = Artifact(self.folder / Path(key).name)
        return artifact if artifact.is_whole else None

    def clean(self, pinned: Sequence[str] = ()) -> None:
        """Keep this run's artifacts, and one more of each component: a `pinned` one, or else the latest."""
        for component in {key.partition("-")[0] for key in self._used}:
            others = [
                path
                for path in self.folder.glob(f"{component}-*")
                if path.name not in {*self._used, *pinned} and not path.suffix
            ]
            is_pinned = any(key.startswith(f"{component}-") and key not in self._used for key in pinned)
            spare = _SPARE - is_pinned
            for path in sorted(others, key=lambda path: path.stat().st_mtime, reverse=True)[spare:]:
                # Renamed first, so that a run killed here leaves no half artifact under its key.
                shutil.rmtree(path.rename(path.with_name(f"{component}-{uuid.uuid4().hex}.partial")))
