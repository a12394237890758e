"""Refuse to change a model folder where that could harm what tfctr did not write."""

import tempfile
from pathlib import Path

from tfctr.errors import InputError
from tfctr.serving.folders import all_numbered, is_version, numbered
from tfctr.serving.metadata import ASSETS, METADATA_FILE


def require_writable(directory: Path) -> None:
    """Try it, in the nearest folder that exists: permission bits do not show a read-only mount."""
    try:
        nearest = next(path for path in (directory, *directory.parents) if path.exists() or path.is_symlink())
        if not nearest.is_dir():
            raise InputError(f"{directory} cannot be a model folder: {nearest} is not a folder.")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"{directory} cannot be written: {error.strerror}.") from None


def require_own_versions(directory: Path) -> None:
    for version in all_numbered(directory):
        own = (version / ASSETS / METADATA_FILE).is_file() and not version.is_symlink()
        # Looked at last, since another run may move or delete the version meanwhile.
        if not own and is_version(version):
            raise InputError(
                f"tfctr did not export {version}, so it will not prune, roll back or deploy {directory}. "
                "Move that version out, or use another folder."
            )


def require_only_versions(directory: Path) -> None:
    for path in numbered(directory):
        if not is_version(path) and path.exists():
            raise InputError(
                f"{path} is not a version, but a server would try to load it, since its name is a number. "
                "Move or rename it."
            )
