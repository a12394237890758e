"""`ObjectPath`, and `as_path`, which gives either that or a local `Path`."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, cast

from tfctr.errors import InputError
from tfctr.storage.buckets import AccessError, ConflictError, client, reaching
from tfctr.storage.reading import open_object, read_whole

_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs"}


class Stat(NamedTuple):
    st_size: int
    st_ctime: float
    etag: str
    version: str | None


def is_url(path: object) -> bool:
    return isinstance(path, ObjectPath) or (
        isinstance(path, str) and bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path))
    )


def as_path(path: Any) -> Path:
    """An address gives an `ObjectPath`, which can be read like a `Path`."""
    if isinstance(path, ObjectPath):
        return cast("Path", path)
    if not is_url(path):
        return Path(path)
    scheme, _, rest = path.partition("://")
    bucket, _, key = rest.partition("/")
    if "@" in bucket:  # It is not repeated, since it may hold a secret.
        raise InputError("An address cannot hold credentials. Give them in the environment, or in a profile.")
    if scheme.lower() not in _SCHEMES or not bucket:
        raise InputError(
            f"{path.partition('?')[0]} is a URL, and tfctr reads local files, s3://BUCKET and gs://BUCKET. "
            "Download or mount it first."
        )
    return cast("Path", ObjectPath(_SCHEMES[scheme.lower()], bucket, key.strip("/")))


class ObjectPath:
    """An object or a prefix. It has no `__fspath__`, so that it is never taken for a local folder.

    Paths that are made from one another share their listings, which `fresh` drops.
    """

    def __init__(
        self, scheme: str, bucket: str, key: str, listed: dict[str, dict[str, Stat | None]] | None = None
    ) -> None:
        self.scheme, self.bucket, self.key = scheme, bucket, key
        # By prefix, its children, of which a folder has no Stat. "KEY/." has the object itself, and
        # "KEY/**" marks that all below is listed.
        self._listed = {} if listed is None else listed
        names = PurePosixPath(key or bucket)
        self.name, self.suffix, self.suffixes = names.name, names.suffix, names.suffixes
        self.parts = (f"{scheme}://{bucket}", *filter(None, key.split("/")))

    def __str__(self) -> str:
        return "/".join(self.parts)

    def __repr__(self) -> str:
        return f"ObjectPath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectPath) and self.parts == other.parts

    def __lt__(self, other: object) -> bool:
        return str(self) < str(other)

    def __gt__(self, other: object) -> bool:
        return str(self) > str(other)

    def __hash__(self) -> int:
        return hash(self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        """For another process, with its own state alone: a listing may be long."""
        own = {f"{self.key}/.": {self.name: self._stat()}}
        return ObjectPath, (self.scheme, self.bucket, self.key, own)

    def __truediv__(self, name: object) -> ObjectPath:
        return self._at(f"{self.key}/{name}".strip("/"))

    def _at(self, key: str) -> ObjectPath:
        return ObjectPath(self.scheme, self.bucket, key, self._listed)

    @property
    def store(self) -> Any:
        return client(self.scheme, self.bucket)

    @property
    def parent(self) -> ObjectPath:
        return self._at(self.key.rpartition("/")[0])

    @property
    def parents(self) -> list[ObjectPath]:
        return [self.parent, *self.parent.parents] if self.key else []

    def with_name(self, name: str) -> ObjectPath:
        return self.parent / name

    def resolve(self) -> ObjectPath:
        return self

    absolute = resolve

    def fresh(self) -> ObjectPath:
        return ObjectPath(self.scheme, self.bucket, self.key)

    def list_all(self) -> ObjectPath:
        """List all that is below in one paged request, in place of one for each folder."""
        if not any(f"{above.key}/**" in self._listed for above in (self, *self.parents)):
            with reaching(self):
                found = self.store.list(self.key or None).collect()
            self._listed[f"{self.key}/**"] = {}
            for meta in found:
                parent, _, name = meta["path"].rpartition("/")
                if meta["path"] != self.key:
                    self._listed.setdefault(parent, {}).setdefault(name, _stat(meta))
                while len(parent) > len(self.key):  # A folder wins over the empty object that marks it.
                    parent, _, name = parent.rpartition("/")
                    self._listed.setdefault(parent, {})[name] = None
        return self

    def _is_listed(self) -> bool:
        return self.key in self._listed or any(
            f"{above.key}/**" in self._listed for above in (self, *self.parents)
        )

    def _children(self) -> dict[str, Stat | None]:
        if not self._is_listed():
            with reaching(self):
                found = self.store.list_with_delimiter(self.key or None)
            files = {meta["path"]: _stat(meta) for meta in found["objects"] if meta["path"] != self.key}
            every = files | dict.fromkeys(found["common_prefixes"])
            self._listed[self.key] = {key.rpartition("/")[2]: stat for key, stat in every.items()}
        return self._listed.get(self.key, {})

    def _stat(self) -> Stat | None:
        if not self.key or self.parent._is_listed():
            return self.parent._children().get(self.name) if self.key else None
        if (own := f"{self.key}/.") not in self._listed:
            self._listed[own] = {}
            try:
                with reaching(self):
                    self._listed[own][self.name] = _stat(self.store.head(self.key))
            except (
                FileNotFoundError,
                AccessError,
            ):  # A listing says more about a refusal, or a missing bucket.
                pass
        return self._listed[own].get(self.name)

    def stat(self) -> Stat:
        if stat := self._stat():
            return stat
        if self.is_dir():  # as old as its newest object
            return Stat(0, max(child.stat().st_ctime for child in self.iterdir()), "", None)
        raise FileNotFoundError(2, "no such object", str(self))

    def is_file(self) -> bool:
        return self._stat() is not None

    def is_dir(self) -> bool:
        return bool(self._children())

    def is_symlink(self) -> bool:
        return False

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator[ObjectPath]:
        return (self / name for name in list(self._children()))

    def files(self) -> Iterator[ObjectPath]:
        """At any depth."""
        for child in self.list_all().iterdir():
            yield from [child] if child.is_file() else child.files()

    def glob(self, pattern: str) -> Iterator[ObjectPath]:
        """As `glob.glob` with `recursive`: a wildcard passes over names that start with a dot."""
        first, _, rest = pattern.partition("/")
        visible = (
            [c for c in self.iterdir() if first[0] == "." or c.name[0] != "."]
            if re.search(r"[*?[]", first)
            else None
        )
        if first == "**":
            yield from self.glob(rest or "*")
            found, rest = visible or [], pattern
        else:
            found = (
                [self / first]
                if visible is None
                else [c for c in visible if fnmatch.fnmatchcase(c.name, first)]
            )
        for child in found:
            yield from child.glob(rest) if rest else [child] * child.exists()

    def open(self, mode: str = "rb") -> IO[bytes]:
        assert mode == "rb"
        return open_object(self)

    def read_bytes(self) -> bytes:
        return read_whole(self, self.stat().etag)

    def read_text(self, encoding: str, errors: str = "strict") -> str:
        return self.read_bytes().decode(encoding, errors)

    def write(self, content: bytes | Path, mode: Any = "overwrite") -> None:
        """It appears whole or not at all. `mode` may be "create", or the `Stat` that the object must have."""
        if isinstance(mode, Stat):  # Google's condition is the generation, which a listing lacks.
            with reaching(self):
                head = _stat(self.store.head(self.key))
            if head.etag != mode.etag:
                raise ConflictError(f"{self} has changed.")
            mode = {"e_tag": head.etag} | ({"version": head.version} if head.version else {})
        with reaching(self):
            self.store.put(self.key, content, mode=mode)

    def copy_from(self, source: ObjectPath) -> None:
        with reaching(self):
            self.store.copy(source.key, self.key)

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError), reaching(self):
            self.store.delete(self.key)


def _stat(meta: Any) -> Stat:
    return Stat(meta["size"], meta["last_modified"].timestamp(), meta["e_tag"], meta["version"])


def path_text(path: Any) -> str:
    return str(path) if isinstance(path, ObjectPath) else os.fspath(path)
