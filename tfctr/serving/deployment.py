"""`models.config` and `compose.yaml`, which serve a model folder with TensorFlow Serving's image."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from tfctr.errors import InputError, check_format_version
from tfctr.serving.folders import PathLike, find_version, is_version, list_versions, require_model_folder
from tfctr.whole_files import replacing

FORMAT_VERSION = 1
LABELS_FILE = "labels.json"

_MODELS_CONFIG = """\
# tfctr rewrites this file whenever the versions or the labels change.
model_config_list {{
  config {{
    name: "{name}"
    base_path: "/models/{name}"
    model_platform: "tensorflow"
    model_version_policy {{ specific {{ {versions} }} }}
{labels}  }}
}}
"""

_COMPOSE = """\
services:
  serving:
    image: tensorflow/serving
    command:
      - --model_config_file=/models/{name}/models.config
      - --model_config_file_poll_wait_seconds=5
      - --allow_version_labels_for_unavailable_models=true
      # Server-side batching wants columns of one length, which breaks the rank signature.
      - --enable_batching=false
    # The server has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - .:/models/{name}:ro
    restart: unless-stopped
"""


def model_name(path: PathLike) -> str:
    """The name that a model folder, or a version in it, is served under."""
    path = Path(path).resolve()
    directory = path.parent if is_version(path) else path
    return _read(directory).get("name") or re.sub(r"[^A-Za-z0-9_-]", "_", directory.name)


def read_labels(directory: PathLike) -> dict[str, int]:
    return _read(Path(directory)).get("labels", {})


def deploy(directory: PathLike, labels: Mapping[str, int | None] | None = None) -> None:
    """Write the deployment files into a model folder, with these labels set, or removed by None.

    Other labels stay. An existing `compose.yaml` is yours to edit, and is left alone.
    """
    directory, changes = Path(directory), dict(labels or {})
    require_model_folder(directory)
    for label, number in changes.items():
        if not re.fullmatch(r"\w+", label, re.ASCII):
            raise InputError(f'A label is made of letters, digits and "_", unlike "{label}".')
        if number is not None:
            find_version(directory, number)
    with FileLock(directory / ".deployment.lock"):
        name, current = model_name(directory), read_labels(directory)
        newest = int(list_versions(directory)[-1].name)
        merged = {key: n for key, n in {**current, **changes}.items() if n is not None}
        for label in current:
            if merged.get(label, newest) not in (newest, *current.values()):
                raise InputError(
                    f'A running server refuses to move "{label}" to version {merged[label]}, which it has '
                    "not loaded. First give that version a new label, and let the server load it."
                )
        files = {
            LABELS_FILE: json.dumps({"format_version": FORMAT_VERSION, "name": name, "labels": merged}),
            "models.config": _models_config(name, newest, merged),
        }
        if not (directory / "compose.yaml").exists():
            files["compose.yaml"] = _COMPOSE.format(name=name)
        for file, text in files.items():
            with replacing(directory / file) as partial:
                partial.write_text(text, encoding="utf-8")


def refresh(directory: PathLike) -> None:
    """Bring `models.config` up to date, if the folder has been deployed."""
    if _read(Path(directory)):
        deploy(directory)


def _models_config(name: str, newest: int, labels: Mapping[str, int]) -> str:
    return _MODELS_CONFIG.format(
        name=name,
        versions=" ".join(f"versions: {number}" for number in sorted({newest, *labels.values()})),
        labels="".join(f'    version_labels {{ key: "{key}" value: {n} }}\n' for key, n in labels.items()),
    )


def _read(directory: Path) -> dict:
    file = directory / LABELS_FILE
    if not file.is_file():
        return {}
    try:
        state = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} cannot be read: {error}. Delete it and set the labels again.") from None
    check_format_version(state.get("format_version"), FORMAT_VERSION, str(file))
    return state
