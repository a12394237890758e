"""`lineage.json`: what each version in a model folder trained on, how it scored, and what is set aside.

A version's entry is made from its own metadata. So a run that is killed just after publishing loses nothing,
and a folder that has no record yet gets one. The entry outlives a version that is deleted.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from tfctr.errors import InputError, check_format_version
from tfctr.registry import DEFAULT_MODELS
from tfctr.serving.folders import PathLike, list_versions
from tfctr.serving.metadata import read_metadata
from tfctr.storage.buckets import ConflictError, StorageError
from tfctr.storage.paths import ObjectPath, as_path
from tfctr.whole_files import replacing

FORMAT_VERSION = 1
LINEAGE_FILE = "lineage.json"
_MOST_CONFLICTS = 20


@dataclass(frozen=True)
class Part:
    """A file, or data in memory. It is known by its bytes and by its rows, so in another format too."""

    name: str
    digest: str  # of its bytes or, for data in memory, of its rows
    rows: int = 0  # 0 where an export did not record its rows
    fingerprint: int = 0  # the sum of its rows' hashes
    new: Sequence[int] = ()  # of a file that grew: where its new rows start and end

    def covers(self, other: Part) -> bool:
        (start, stop), (other_start, other_stop) = (part.new or (0, part.rows) for part in (self, other))
        return self.digest == other.digest and start <= other_start and other_stop <= stop


@dataclass
class Entry:
    """One version. A rollback's entry has the `export_id` of the model that it brought back."""

    number: int
    export_id: str
    previous: str | None  # the model that was served when this one was first published
    exported: str
    published: str
    model: str
    tables: str
    options: dict[str, Any] = field(default_factory=dict)  # those that a retrain inherits
    parts: list[Part] = field(default_factory=list)  # those that the previous model had not trained on
    rows: int | None = None
    scores: dict[str, dict[str, float | None]] = field(default_factory=dict)
    verdict: str = ""
    run: str = ""  # the same for runs with the same rows, options and warm start
    rollback_of: int | None = None  # the version that it replaced


@dataclass
class SetAside:
    """Data that runs leave out. `signs` says in numbers how it differed, to tell whether two days agree."""

    parts: list[Part]
    reason: str
    date: str
    served: int = 0  # the version that was served once it had been refused, or rolled back
    signs: dict[str, Any] = field(default_factory=dict)


@dataclass
class Lineage:
    versions: list[Entry] = field(default_factory=list)  # in the order of their publishing
    refused: list[SetAside] = field(default_factory=list)
    readmitted: list[list[str]] = field(default_factory=list)  # a rolled-back model's id, and a part's digest
    served: Entry | None = None  # the newest version in the folder

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Lineage:
        def build(kind: Any, item: Mapping[str, Any]) -> Any:
            return kind(**{**item, "parts": [Part(**part) for part in item["parts"]]})

        return cls(
            [build(Entry, item) for item in config["versions"]],
            [build(SetAside, item) for item in config["refused"]],
            config["readmitted"],
            build(Entry, config["served"]) if config.get("served") else None,
        )

    @property
    def ancestry(self) -> list[Entry]:
        """The served model, then the one that it replaced, and so on."""
        first = {entry.export_id: entry for entry in reversed(self.versions)}
        chain, key = [], self.served and self.served.export_id
        while entry := first.pop(key or "", None):
            chain.append(entry)
            key = entry.previous
        return chain

    @property
    def rolled_back(self) -> list[Entry]:
        standing = {entry.export_id for entry in self.ancestry}
        return [entry for entry in self.versions if entry.export_id not in standing]

    @property
    def set_aside(self) -> list[SetAside]:
        """The parts that only rolled-back models trained on, then those that the gate refused."""
        standing = {part.digest for entry in self.ancestry for part in entry.parts}
        found = []
        for entry in self.rolled_back:
            parts = [
                part
                for part in entry.parts
                if part.digest not in standing and [entry.export_id, part.digest] not in self.readmitted
            ]
            if parts:
                after = next((e for e in self.versions if (e.rollback_of or 0) >= entry.number), entry)
                reason = f"Version {entry.number} trained on it, and was rolled back."
                found.append(SetAside(parts, reason, after.published, after.number))
                standing.update(part.digest for part in parts)
        return [*found, *self.refused]

    def readmit(self, parts: Sequence[Part]) -> None:
        """Let later runs use these parts again. The gate still judges them."""
        for entry in self.rolled_back:
            self.readmitted += [[entry.export_id, part.digest] for part in entry.parts if part in parts]
        self.clear_refusals(parts)

    def clear_refusals(self, parts: Sequence[Part]) -> None:
        for aside in self.refused:
            aside.parts = [part for part in aside.parts if not any(other.covers(part) for other in parts)]
        self.refused = [aside for aside in self.refused if aside.parts]

    def entry_of(self, version: Path) -> Entry | None:
        """None for a version whose metadata could never be read."""
        return next((entry for entry in reversed(self.versions) if entry.number == int(version.name)), None)


def read_lineage(directory: PathLike) -> Lineage:
    """The record, brought up to date with the versions that are in the folder."""
    versions = list_versions(folder := as_path(directory))
    lineage = _stored(folder / LINEAGE_FILE)
    if not any(map(lineage.entry_of, versions)):  # The folder was emptied, so its history starts anew.
        lineage = Lineage()
    is_recorded = bool(lineage.versions)
    for version in versions:
        entry = lineage.entry_of(version)
        # An entry stands in for damaged metadata, so that such a version can still be rolled back.
        with contextlib.suppress(InputError):
            metadata = read_metadata(version)
            if entry is None or entry.export_id != metadata["export_id"]:
                lineage.versions.append(entry := _entry(version, metadata, lineage, is_recorded))
                lineage.clear_refusals(entry.parts)
        lineage.served = entry or lineage.served
    return lineage


@contextlib.contextmanager
def changing_lineage(directory: PathLike) -> Iterator[Lineage]:
    """The record, which nothing else changes meanwhile. It is saved at the end, with any new version."""
    if isinstance(folder := as_path(directory), ObjectPath):
        before = copy.deepcopy(lineage := read_lineage(folder.fresh()))
        yield lineage
        _merge_in_bucket(folder, before, lineage)
        return
    with FileLock(Path(directory, ".lineage.lock").resolve(), is_singleton=True):
        lineage = read_lineage(directory)
        yield lineage
        _write(lineage, directory)
        _write(read_lineage(directory), directory)


def _merge_in_bucket(folder: Any, before: Lineage, after: Lineage) -> None:
    """A bucket has no lock. The changes go into the present record, unless another run replaces it first."""
    for _ in range(_MOST_CONFLICTS):
        with contextlib.suppress(ConflictError):
            file = (folder := folder.fresh()) / LINEAGE_FILE
            stat, lineage = file.stat() if file.is_file() else "create", read_lineage(folder)
            for name in ("refused", "readmitted"):
                old, new, present = (getattr(own, name) for own in (before, after, lineage))
                kept = [item for item in present if item in new or item not in old]
                setattr(lineage, name, kept + [item for item in new if item not in old and item not in kept])
            file.write(_text_of(lineage).encode(), stat)
            return
    raise StorageError(f"{folder / LINEAGE_FILE} keeps being changed by other runs. Run again later.")


def record_lineage(directory: PathLike) -> None:
    """Save the entries of versions that have none yet, before one of them is deleted."""
    if list_versions(directory):
        with changing_lineage(directory):
            pass


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _entry(version: Path, metadata: Mapping[str, Any], lineage: Lineage, is_recorded: bool) -> Entry:
    number, served = int(version.name), lineage.served
    published = datetime.fromtimestamp(version.stat().st_ctime, UTC).isoformat(timespec="seconds")
    if served and (same := [entry for entry in lineage.versions if entry.export_id == metadata["export_id"]]):
        return dataclasses.replace(same[0], number=number, published=published, rollback_of=served.number)
    # Older than the model before it: a rollback to a version that was deleted before the record began.
    # Once there is a record, such a version is only from a run that took longer to publish.
    replaced = served if served and not is_recorded and metadata["exported"] < served.exported else None
    return Entry(
        number,
        metadata["export_id"],
        served.export_id if served and not replaced else None,
        metadata["exported"],
        published if replaced else metadata["exported"],
        metadata["model_class"]
        + " with trees" * ("trees" in (metadata.get("model") or {}).get("config", {})),
        metadata["quantize"] or "float32",
        rollback_of=replaced.number if replaced else None,
        **_training(metadata, lineage) if is_trained(metadata) else {},
    )


def _training(metadata: Mapping[str, Any], lineage: Lineage) -> dict[str, Any]:
    training, data = metadata["training"], metadata["data"]
    if "new" in data:
        parts = [Part(**part) for part in data["new"]]
    else:  # The first release listed only all of a model's files.
        earlier = {part.digest for entry in lineage.ancestry for part in entry.parts}
        parts = [Part(**file) for file in data["files"] if file["digest"] not in earlier]
    return {
        "options": options_of(metadata),
        "parts": parts,
        "rows": training["rows"],
        "scores": metadata["metrics"],
        "verdict": training.get("verdict", ""),
        "run": training.get("run", ""),
    }


def is_trained(metadata: Mapping[str, Any]) -> bool:
    """Whether `train` made the model. One that is exported by hand has whatever metadata its owner chose."""
    return isinstance(metadata.get("training"), dict) and "artifact" in metadata["training"]


def options_of(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a model's training was given, and that a retrain inherits."""
    if not is_trained(metadata):
        return {}
    # The first release stored its own choices of model and training among the user's, so those are lost.
    usual = {"negative_rate": 1, "downsample": 1, "negatives": 4, "platt": False, "skip_bad_rows": False}
    names = [*usual, "label_delay", "forget_after", "item", "item_features", "quantize"]
    if metadata["settings"].get("model") not in DEFAULT_MODELS:  # It never chose another by itself.
        names.append("model")
    stored = {name: value for name, value in metadata["settings"].items() if name in names}
    return metadata.get(
        "options", {name: value for name, value in stored.items() if value != usual.get(name)}
    )


def _stored(file: Path) -> Lineage:
    if not file.exists():
        return Lineage()
    try:
        stored = json.loads(file.read_bytes())
        check_format_version(stored["format_version"], FORMAT_VERSION, str(file))
        return Lineage.from_config(stored)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{file} is damaged, or tfctr did not write it. Move it away, and the record is made anew from "
            "the versions, without the files that the gate set aside."
        ) from None


def _write(lineage: Lineage, directory: PathLike) -> None:
    with replacing(Path(directory, LINEAGE_FILE)) as partial:
        partial.write_text(_text_of(lineage), encoding="utf-8")


def _text_of(lineage: Lineage) -> str:
    stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(lineage)}
    del stored["served"]
    return json.dumps(stored, indent=1)
