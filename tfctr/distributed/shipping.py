"""Files that every worker needs, such as an encoder or an export."""

from __future__ import annotations

import functools
import tempfile
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tfctr.distributed.workers import Workers


class Shipped:
    """Called on a worker, it gives `load(folder)`. Each process fetches and loads the files once."""

    def __init__(
        self, workers: Workers, load: Callable[[Path], Any], folder: Path, files: Iterable[Path]
    ) -> None:
        self._name, self._load = uuid.uuid4().hex, load
        self._files = {
            file.relative_to(folder).as_posix(): workers.ray.put(file.read_bytes())
            for file in files
            if file.is_file()
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shipped) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __call__(self) -> Any:
        return _loaded(self)[0]


@functools.lru_cache(maxsize=1)
def _loaded(shipped: Shipped) -> tuple[Any, object]:
    import ray

    folder = tempfile.TemporaryDirectory(prefix="tfctr-")
    for name, content in shipped._files.items():
        (file := Path(folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(ray.get(content))
    return shipped._load(Path(folder.name)), folder  # The folder goes when the cache drops it.
