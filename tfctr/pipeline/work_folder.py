"""The folder for a run's artifacts and reports. They hold the user's rows, so it is the owner's alone."""

from __future__ import annotations

from pathlib import Path

from tfctr.data.own_files import WORK_MARKER
from tfctr.errors import InputError
from tfctr.settings import Settings
from tfctr.storage.paths import as_path, is_url

_OF_FIRST_RELEASE = {
    "artifacts",
    "reports",
    "schema.toml",
    "suspects",
    "trial",
    "trials.log",
}  # It left no marker.


def claim_work_folder(settings: Settings) -> Path:
    """--workdir or, if other things are there or will be, a folder inside it."""
    folder = settings.work_folder
    try:
        if settings.workdir and not _is_free(folder, settings):
            folder = folder / ".tfctr" / as_path(settings.output or "work").resolve().name
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        (folder / WORK_MARKER).touch()
    except OSError as error:
        raise InputError(
            f"{folder} cannot be the work folder: {error.strerror}. Pass another --workdir."
        ) from None
    return folder


def _is_free(folder: Path, settings: Settings) -> bool:
    local = [path for path in (settings.output or "", ".") if not is_url(path)]
    if any(Path(path).resolve().is_relative_to(folder.resolve()) for path in local):
        return False
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    released = names <= _OF_FIRST_RELEASE and (folder / "artifacts" / ".lock").exists()
    return not names or WORK_MARKER in names or released
