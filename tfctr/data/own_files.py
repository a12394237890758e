"""What tfctr itself writes, which is never data, even inside a folder of logs."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path

WORK_MARKER = ".tfctr-work"
_MARKERS = (WORK_MARKER, ".lineage.lock", "saved_model.pb", "[0-9]*/saved_model.pb")


def without_own_files(files: Iterable[Path], source: Path) -> list[Path]:
    """The files that are in no model folder or work folder below `source`, and are no TensorBoard log."""

    @functools.cache
    def is_ours(folder: Path) -> bool:
        if folder == source or folder in source.parents or folder == folder.parent:
            return False
        return any(any(folder.glob(marker)) for marker in _MARKERS) or is_ours(folder.parent)

    return [
        file for file in files if not (is_ours(file.parent) or file.name.startswith("events.out.tfevents."))
    ]
