"""Find the versions in a model folder."""

import os
from pathlib import Path

from tfctr.errors import InputError
from tfctr.storage.paths import ObjectPath, as_path

PathLike = str | os.PathLike[str]  # A string may be an s3:// or gs:// address.
GRAPH_FILE = "saved_model.pb"
ARCHIVE = "tfctr-archive"  # In a deployed folder, the versions that the server is not to load.
PRUNED_FILE = "tfctr-pruned"  # In a version that is deleted as soon as no server can be using it.


def is_version(path: Path) -> bool:
    return (path / GRAPH_FILE).is_file()


def is_pruned(version: Path) -> bool:
    return (version / PRUNED_FILE).exists()


def numbered(directory: Path) -> list[Path]:
    """Whatever in `directory` is named by an integer, in order."""
    children = directory.iterdir() if directory.is_dir() else ()
    return sorted((p for p in children if p.name.isascii() and p.name.isdigit()), key=number_of)


def number_of(version: Path) -> int:
    return int(version.name)


def all_numbered(directory: Path) -> list[Path]:
    """The same, with what is in the archive."""
    return sorted([*numbered(directory), *numbered(directory / ARCHIVE)], key=number_of)


def list_versions(directory: PathLike) -> list[Path]:
    """The versions in a model folder, archived ones too, oldest first. A missing folder has none."""
    if isinstance(folder := as_path(directory), ObjectPath):
        folder.list_all()
    return [path for path in all_numbered(folder) if is_version(path) and not is_pruned(path)]


def version_at(path: Path) -> Path | None:
    """The version that `path` names, also if it has since moved into the archive or out of it."""
    places = [path, path.parent / ARCHIVE / path.name]
    if path.parent.name == ARCHIVE:
        places.append(path.parent.parent / path.name)
    return next(filter(is_version, places), None)


def model_folder(path: Path) -> Path:
    """The model folder that holds a version, or `path` itself if it is no version."""
    path = path.resolve()
    folder = path.parent if version_at(path) else path
    return folder.parent if folder.name == ARCHIVE else folder


def resolve(path: PathLike) -> Path:
    """The newest version in a model folder, or the version that `path` names."""
    path = as_path(path)
    if version := version_at(path):
        return version
    if versions := list_versions(path):
        return versions[-1]
    cause = "holds no exported model" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}. Give the folder that training wrote, or one version in it.")


def find_version(directory: PathLike, number: int) -> Path:
    versions = {number_of(version): version for version in list_versions(directory)}
    if number not in versions:
        raise InputError(f"{directory} has no version {number}. Its versions are {list(versions)}.")
    return versions[number]


def refuse_part_of_model_folder(path: Path) -> None:
    if model_folder(path) != path.resolve():
        part = "one version" if version_at(path) else "an archive of versions"
        raise InputError(f"{path} is {part}. Give the model folder that holds it.")


def require_model_folder(directory: Path) -> None:
    resolve(directory)
    refuse_part_of_model_folder(directory)
