"""Formats that tfctr does not read. Each is refused by its name, so that none is taken for delimited text."""

from __future__ import annotations

import re
from pathlib import Path

from tfctr.data.formats.lines import Block
from tfctr.errors import InputError

START_BYTES = 265  # A tar archive's mark ends here.
_BY_START = {
    rb"\x1f\x8b": "is compressed with gzip. End its name with .gz",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd. End its name with .zst",
    rb"BZh\d1AY&SY": "is compressed with bzip2. End its name with .bz2",
    rb"\xfd7zXZ": "is compressed with xz. End its name with .xz",
    rb"\x04\x22\x4d\x18": "is compressed with LZ4. End its name with .lz4",
    rb"\xff\x06\0\0sNaPpY": "is compressed with Snappy. Unpack it",
    rb"PK\x03\x04": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    rb".{257}ustar(\x0000|  \0)": "is a tar archive. Unpack it",
    rb"7z\xbc\xaf": "is a 7z archive. Unpack it",
    rb"Rar!\x1a": "is a RAR archive. Unpack it",
    rb"\xd0\xcf\x11\xe0": "is an Excel workbook. Save it as CSV",
    rb"ARROW1|\xff{4}": "is an Arrow or Feather file. Save it as Parquet",
    rb"Obj\x01": "is an Avro file. Save it as Parquet",
    rb"ORC.{0,40}[\0-\x08]": "is an ORC file. Save it as Parquet",
    rb"\x89HDF": "is an HDF5 file. Save it as Parquet",
    rb"\x93NUMPY": "is a NumPy array. Save it as Parquet",
    rb"\x80[\x04\x05]\x95|\x80[\x02\x03][c(\]}]": "is a Python pickle. Save it as Parquet",
    rb"SQLite format 3": "is an SQLite database. Save the table as CSV",
    rb"version \S+git-lfs": "is a Git LFS pointer, not the data. Fetch the file with `git lfs pull`",
    rb"(?i:\s*<(!doctype html|html))": "is an HTML page, not the data. Download the file itself",
    rb"\s*<\?xml": "is XML. Save it as CSV",
}
_WIDE_TEXT = {b"\xff\xfe\0\0": "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
# Labels and a tag, or nothing; then a bar, a namespace and features.
_VOWPAL_WABBIT = re.compile(r"(?:(?:[+-]?[\d.][\d.:,e-]* +)+[^\s|,;]*\|\S*|\|\w\S*) +[^\t]+")
_PADDED_BARS = re.compile(r"[^|]*(?:\| [^|]*){2,}")  # 1 | a | b is a table.


def refuse_binary(path: Path, start: bytes, encoding: str | None) -> None:
    """`start` is the file's first bytes, once it is decompressed."""
    for pattern, advice in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"{path} {advice}.")
    for mark, name in _WIDE_TEXT.items():
        if start.startswith(mark) and not encoding:
            raise InputError(f"{path} is {name.upper()} text. Pass --encoding {name}.")


def refuse_text(head: Block) -> None:
    if head.data.count(b"\0", 0, 256) > min(len(head.data), 256) / 4:
        raise InputError(
            f"{head.path} is not UTF-8 text, Parquet or TFRecord. "
            "Save it as one of them or, if it is text, pass --encoding, such as --encoding utf-16-le."
        )
    if re.match(rb"\s*\[\s*\{", head.data):
        raise InputError(f"{head.path} is one JSON array. Write JSON Lines: one object a line.")
    if re.match(rb"(?i)(%.*\n|\s)*+@relation\s", head.data):
        raise InputError(f"{head.path} is Weka's ARFF. Save it as CSV.")
    if _is_vowpal_wabbit(head):
        raise InputError(
            f"{head.path} is Vowpal Wabbit text, which tfctr does not read. "
            "Save it as CSV, with a column for each namespace, or as libffm text."
        )


def _is_vowpal_wabbit(head: Block) -> bool:
    lines = [line for line in head.text().split("\n", 50)[:50] if line.strip()]
    fits = ["|" in x and bool(_VOWPAL_WABBIT.fullmatch(x)) and not _PADDED_BARS.fullmatch(x) for x in lines]
    return ".vw" in head.path.suffixes or (any(fits[:1]) and sum(fits) >= 0.8 * len(fits))
