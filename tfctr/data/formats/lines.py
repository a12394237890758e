"""A text file, compressed or not, as blocks of whole lines."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tfctr.data.table import BATCH_BYTES, rows_per_batch
from tfctr.errors import InputError

MAX_LINE_BYTES = 16 * 2**20
_PIECE_BYTES = 2**16
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


@dataclass
class Block:
    data: bytes  # Every line ends with "\n".
    path: Path
    first_line: int

    def where(self, offset: int) -> str:
        return f"{self.path}, line {self.first_line + offset:,}"

    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start)
            raise InputError(f"{self.where(line)} is not UTF-8 text. Save the file as UTF-8.") from None


def compression_of(path: Path) -> str | None:
    return _COMPRESSIONS.get(path.suffix.lower())


def open_bytes(path: Path) -> pa.NativeFile:
    try:
        return pa.input_stream(pa.OSFile(str(path)), compression=compression_of(path))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error}.") from None


def read_head(path: Path) -> Block:
    """The first lines: enough to tell the format and the columns."""
    head, size = Block(b"", path, 1), _PIECE_BYTES
    while True:
        longer = next(read_blocks(path, size), head)
        if longer.data.count(b"\n") >= 30 or len(longer.data) < size // 2 or size >= BATCH_BYTES:
            return longer
        size *= 4


def block_bytes(head: Block) -> int:
    line_bytes = max(len(head.data), 1) / max(head.data.count(b"\n"), 1)
    return int(line_bytes * rows_per_batch(line_bytes)) + 1


def read_blocks(path: Path, size: int, whole_rows: Callable[[bytes], int] = len) -> Iterator[Block]:
    """Blocks of about `size` bytes. `whole_rows` says how much of some lines ends outside a quoted value."""
    pieces: list[bytes] = []
    held, line = 0, 1

    def line_being_read() -> int:
        return line + sum(piece.count(b"\n") for piece in pieces)

    for piece in _whole_lines(path, line_being_read):
        pieces.append(piece)
        held += len(piece)
        if held < size:
            continue
        data = b"".join(pieces)
        end = whole_rows(data)
        if end:
            yield Block(data[:end], path, line)
            line += data.count(b"\n", 0, end)
        if len(data) - end > MAX_LINE_BYTES:
            raise InputError(f"{path}, line {line:,} opens a quote that is never closed. Close or remove it.")
        pieces, held = [data[end:]], 0
    if data := b"".join(pieces):
        yield Block(data, path, line)


def _whole_lines(path: Path, line: Callable[[], int]) -> Iterator[bytes]:
    """The file's text with "\\n" line ends, in pieces that each end a line."""
    unfinished = bytearray()
    after_return, first = False, True
    with open_bytes(path) as stream:
        while True:
            try:
                piece = stream.read(_PIECE_BYTES)
            except OSError as error:
                raise InputError(
                    f"{path} is cut off or damaged at or after line {line():,} ({error}). Copy it again."
                ) from None
            if not piece:
                break
            piece = piece.removeprefix(codecs.BOM_UTF8 if first else b"\n" if after_return else b"")
            after_return, first = piece.endswith(b"\r"), False
            if b"\r" in piece:
                piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = piece.rfind(b"\n") + 1
            if len(unfinished) + (piece.find(b"\n") if end else len(piece)) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {line():,} is longer than the limit of 16 MiB a line.")
            if end:
                yield b"".join((unfinished, memoryview(piece)[:end]))
                unfinished.clear()
            unfinished += piece[end:]
    if unfinished:
        yield bytes(unfinished) + b"\n"
