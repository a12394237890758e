"""A text file, compressed or not, as blocks of whole lines."""

from __future__ import annotations

import codecs
import lzma
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.data.table import BATCH_BYTES, window_starts
from tfctr.errors import InputError

MAX_LINE_BYTES = 16 * 2**20
_PIECE_BYTES = 2**16
_COMPRESSIONS = {
    **dict.fromkeys([".gz", ".gzip", ".tgz"], "gzip"),
    **dict.fromkeys([".zst", ".zstd"], "zstd"),
    **{".bz2": "bz2", ".lz4": "lz4", ".xz": "xz"},
}
DAMAGED = (OSError, EOFError, lzma.LZMAError)  # What reading a damaged file raises.

# Splits some lines into whole rows and the rest, which waits for more lines unless these are the last.
WholeRows = Callable[[bytes, bool], tuple[bytes, bytes]]


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None = None  # None is UTF-8.
    span: tuple[int, int] | None = None  # Only the lines that start in this range of bytes.

    @property
    def has_top(self) -> bool:
        return not (self.span and self.span[0])

    @property
    def has_end(self) -> bool:
        return not self.span or self.span[1] >= self.path.stat().st_size

    @property
    def can_seek(self) -> bool:
        """Whether a line can be found from any byte."""
        return not compression_of(self.path) and "\n".encode(self.encoding or "utf-8") == b"\n"

    def open(self) -> pa.NativeFile:
        """The text, as UTF-8."""
        stream = open_bytes(self.path)
        if self.span:
            start, stop = map(self._next_line_start, self.span)
            stream = stream.get_stream(start, stop - start)
        return pa.transcoding_input_stream(stream, self.encoding or "utf-8", "utf-8")

    def _next_line_start(self, offset: int) -> int:
        if not offset:
            return 0
        with self.path.open("rb") as file:
            file.seek(offset - 1)
            if len(rest := file.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
                raise InputError(f"{self.path} has no line feed after byte {offset:,}.")
        return offset - 1 + len(rest)


@dataclass
class Block:
    data: bytes  # Every line ends with "\n".
    path: Any  # for messages
    first_line: int

    def where(self, offset: int) -> str:
        return f"{self.path}, line {self.first_line + offset:,}"

    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start)
            raise InputError(
                f"{self.where(line)} is not UTF-8 text. Pass its encoding, such as --encoding cp1252."
            ) from None


def compression_of(path: Path) -> str | None:
    return _COMPRESSIONS.get(path.suffix.lower())


def open_raw(path: Path) -> pa.NativeFile:
    return pa.OSFile(str(path)) if isinstance(path, Path) else pa.PythonFile(path.open("rb"), "r")


def open_bytes(path: Path) -> pa.NativeFile:
    try:
        if compression_of(path) == "xz":  # Arrow has no codec for it.
            return pa.input_stream(
                lzma.open(path if isinstance(path, Path) else path.open("rb")), compression=None
            )
        return pa.input_stream(open_raw(path), compression=compression_of(path))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error}.") from None


def read_head(file: TextFile) -> Block:
    """The first lines: enough to tell the format and the columns."""
    head, size = Block(b"", file.path, 1), _PIECE_BYTES
    while True:
        longer = next(read_blocks(file, size), head)
        if longer.data.count(b"\n") >= 30 or len(longer.data) < size // 2 or size >= BATCH_BYTES:
            return longer
        size *= 4


def line_ends(data: bytes) -> np.ndarray:
    """Where each line feed is. On a large block this is faster even than `bytes.count`."""
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))


def line_bytes(head: Block) -> float:
    return max(len(head.data), 1) / max(head.data.count(b"\n"), 1)


def read_windows(file: TextFile, start: int, size: int, count: int) -> Iterator[bytes]:
    """Runs of whole lines, each of about `size` bytes, from all over the file after byte `start`."""
    with file.path.open("rb") as stream:
        for offset in window_starts(start, file.path.stat().st_size, size, count):
            stream.seek(max(offset, stream.tell()))
            data = stream.read(size)
            # Lines may be far longer here than at the top.
            while data.count(b"\n") + data.count(b"\r") < 4 and len(data) < _PIECE_BYTES:
                if not (more := stream.read(size)):
                    break
                data += more
            if file.encoding:
                data = data.decode(file.encoding, "ignore").encode()  # It may begin inside a character.
            data = _with_line_feeds(data)
            yield data[data.find(b"\n") + 1 : data.rfind(b"\n") + 1]


def read_blocks(
    file: TextFile, size: int, whole_rows: WholeRows = lambda data, last: (data, b"")
) -> Iterator[Block]:
    """Blocks of about `size` bytes."""
    path = file.path if file.has_top or not file.span else f"{file.path} from byte {file.span[0]:,}"
    pieces: list[bytes] = []
    held, line = 0, 1

    def line_being_read() -> int:
        return line + sum(piece.count(b"\n") for piece in pieces)

    for piece in _whole_lines(file, line_being_read):
        pieces.append(piece)
        held += len(piece)
        if held < size:
            continue
        rows, rest = whole_rows(b"".join(pieces), False)
        if rows:
            yield Block(rows, path, line)
            line += len(line_ends(rows))
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"{path}, line {line:,} opens a quote that is never closed. Close or remove it.")
        pieces, held = [rest], 0
    if data := b"".join(pieces):
        if not file.has_end and whole_rows(data, False)[1]:
            raise InputError(f"{path} has a quoted value that goes on in the next piece.")
        yield Block(whole_rows(data, True)[0], path, line)


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _whole_lines(file: TextFile, line: Callable[[], int]) -> Iterator[bytes]:
    """The file's text with "\\n" line ends, in pieces that each end a line."""
    path, unfinished = file.path, bytearray()
    after_return, first = False, True
    with file.open() as stream:
        while True:
            try:
                piece = stream.read(_PIECE_BYTES)
            except UnicodeError:
                raise InputError(
                    f"{path} is not {file.encoding} text, at or after line {line():,}. "
                    "Pass its encoding as --encoding."
                ) from None
            except DAMAGED as error:
                raise InputError(
                    f"{path} is cut off or damaged at or after line {line():,} ({error}). Copy it again."
                ) from None
            if not piece:
                break
            piece = piece.removeprefix(codecs.BOM_UTF8 if first else b"\n" if after_return else b"")
            after_return, first = piece.endswith(b"\r"), False
            piece = _with_line_feeds(piece)
            end = piece.rfind(b"\n") + 1
            if len(unfinished) + (piece.find(b"\n") if end else len(piece)) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {line():,} is longer than the limit of 16 MiB a line.")
            if end:
                yield b"".join((unfinished, memoryview(piece)[:end]))
                unfinished.clear()
            unfinished += piece[end:]
    if unfinished:
        yield bytes(unfinished) + b"\n"
