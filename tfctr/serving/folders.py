"""Find the versions in a model folder."""

import os
from pathlib import Path

from tfctr.errors import InputError

PathLike = str | os.PathLike[str]
GRAPH_FILE = "saved_model.pb"


def is_version(path: Path) -> bool:
    return (path / GRAPH_FILE).is_file()


def numbered(directory: Path) -> list[Path]:
    """Whatever in `directory` is named by an integer, in order."""
    children = directory.iterdir() if directory.is_dir() else ()
    return sorted((p for p in children if p.name.isascii() and p.name.isdigit()), key=lambda p: int(p.name))


def list_versions(directory: PathLike) -> list[Path]:
    """The versions in a model folder, oldest first. A folder that does not exist has none."""
    return [path for path in numbered(Path(directory)) if is_version(path)]


def resolve(path: PathLike) -> Path:
    """The newest version in a model folder, or `path` itself if it is a version."""
    path = Path(path)
    if is_version(path):
        return path
    if versions := list_versions(path):
        return versions[-1]
    cause = "holds no exported model" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}. Give the folder that training wrote, or one version in it.")


def find_version(directory: PathLike, number: int) -> Path:
    versions = {int(version.name): version for version in list_versions(directory)}
    if number not in versions:
        raise InputError(f"{directory} has no version {number}. Its versions are {list(versions)}.")
    return versions[number]


def require_model_folder(directory: Path) -> None:
    if resolve(directory) == directory:
        raise InputError(f"{directory} is one version. Give the model folder that holds it.")
