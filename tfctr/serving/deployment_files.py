"""Read and write a deployed folder's `models.config`, `compose.yaml` and `labels.json`."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path

from tfctr.errors import InputError, check_format_version
from tfctr.whole_files import replacing

FORMAT_VERSION = 2
LABELS_FILE, CONFIG_FILE, COMPOSE_FILE = "labels.json", "models.config", "compose.yaml"

_OWN_CONFIG = "# tfctr rewrites this file"
# A server rejects a whole config while a label moves to a version that is not loaded. With `all` it goes on
# loading versions meanwhile, so it accepts the config later. With a list of versions it never would.
_MODELS_CONFIG = """\
{header} whenever the versions or the labels change.
model_config_list {{
  config {{
    name: "{name}"
    base_path: "/models/{name}"
    model_platform: "tensorflow"
    model_version_policy {{ all {{}} }}
{labels}  }}
}}
"""

_IMAGE, _RELEASE = "tensorflow/serving", "2.20.0"
_COMPOSE = """\
services:
  serving:
    image: {image}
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


@dataclasses.dataclass(frozen=True)
class Deployment:
    """What `labels.json` holds."""

    name: str
    labels: dict[str, int] = dataclasses.field(default_factory=dict)
    newest: int | None = None  # The newest version when this was written.
    # By version, the Unix time at which it was last the newest or had a label.
    last_used: dict[int, float] = dataclasses.field(default_factory=dict)


def read_deployment(directory: Path) -> Deployment | None:
    """None unless tfctr has deployed the folder."""
    if stored := _read_labels_file(directory):
        return stored
    config = _own_config(directory)  # It has the name and the labels too, if labels.json was lost.
    if name := re.search(r'name: "(.+)"', config):
        return Deployment(
            name[1], {key: int(n) for key, n in re.findall(r'key: "(\w+)" value: (\d+)', config)}
        )
    return None


def require_own_files(directory: Path) -> None:
    for name, read in ((CONFIG_FILE, _own_config), (LABELS_FILE, _read_labels_file)):
        file = directory / name
        if (file.exists() or file.is_symlink()) and not read(directory):
            raise InputError(
                f"{file} was not written by tfctr, or is damaged, and tfctr needs that name. "
                "Move the file out of the model folder, or use another folder."
            )


def listed_versions(directory: Path) -> set[int]:
    """The versions that `models.config` names, if tfctr 0.1 wrote it."""
    return {int(number) for number in re.findall(r"versions: (\d+)", _own_config(directory))}


def write_config(directory: Path, name: str, labels: Mapping[str, int]) -> None:
    lines = "".join(f'    version_labels {{ key: "{key}" value: {n} }}\n' for key, n in labels.items())
    _write(directory / CONFIG_FILE, _MODELS_CONFIG.format(header=_OWN_CONFIG, name=name, labels=lines))


def write_deployment(directory: Path, deployment: Deployment) -> None:
    state = {"format_version": FORMAT_VERSION, **dataclasses.asdict(deployment)}
    _write(directory / LABELS_FILE, json.dumps(state))
    write_config(directory, deployment.name, deployment.labels)
    if not (directory / COMPOSE_FILE).exists():
        _write_compose(directory, deployment.name)


def pin_image(directory: Path, name: str) -> None:
    """Replace the `compose.yaml` of tfctr 0.1, unless it has been edited."""
    file = directory / COMPOSE_FILE
    if file.is_file() and file.read_bytes() == _COMPOSE.format(name=name, image=_IMAGE).encode():
        _write_compose(directory, name)


def _write_compose(directory: Path, name: str) -> None:
    _write(directory / COMPOSE_FILE, _COMPOSE.format(name=name, image=f"{_IMAGE}:{_RELEASE}"))


def _write(file: Path, text: str) -> None:
    with replacing(file) as partial:
        partial.write_text(text, encoding="utf-8")


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def _own_config(directory: Path) -> str:
    text = _read(directory / CONFIG_FILE)
    return text if text.startswith(_OWN_CONFIG) else ""


def _read_labels_file(directory: Path) -> Deployment | None:
    text = _read(directory / LABELS_FILE)
    try:
        state = json.loads(text)
        format_version, name = state["format_version"], state["name"]
        labels = {label: int(number) for label, number in state["labels"].items()}
        last_used = {int(number): float(time) for number, time in state.get("last_used", {}).items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    check_format_version(format_version, FORMAT_VERSION, str(directory / LABELS_FILE))
    return Deployment(name, labels, state.get("newest"), last_used)
