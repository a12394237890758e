"""Protocol buffers by field number, for messages whose classes need TensorFlow or an optional package."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet


def field(number: int, *payloads: bytes | str) -> bytes:
    """A string or message field, once for each payload. A message is its fields, concatenated."""
    encoded = [payload.encode() if isinstance(payload, str) else payload for payload in payloads]
    return b"".join([_prefix(number, len(data)) + data for data in encoded])


def integer_field(number: int, value: int) -> bytes:
    return _varint(number << 3) + _varint(int(value) % 2**64)


def map_field(number: int, entries: Mapping[str, bytes]) -> bytes:
    return field(number, *(field(1, key) + field(2, value) for key, value in entries.items()))


def read(message: bytes, *numbers: int) -> list[Any]:
    """Every value found by following these field numbers down through nested messages."""
    values: Iterable[Any] = [message]
    for number in numbers:
        parsed = [Empty.FromString(value) for value in values]
        values = [f.data for each in parsed for f in UnknownFieldSet(each) if f.field_number == number]
    return list(values)


def read_map(message: bytes, number: int) -> dict[str, bytes]:
    return {read(entry, 1)[0].decode(): read(entry, 2)[0] for entry in read(message, number)}


def split_strings(content: bytes, count: int) -> list[bytes]:
    """A string tensor's `tensor_content`: each length as a varint, and then all of the bytes."""
    lengths = re.match(rb"(?:[\x80-\xff]*[\x00-\x7f]){%d}" % count, content)
    assert lengths
    sizes = read(b"".join(b"\x08" + size for size in re.findall(rb"[\x80-\xff]*[\x00-\x7f]", lengths[0])), 1)
    return [
        content[start:end] for start, end in itertools.pairwise(itertools.accumulate([lengths.end(), *sizes]))
    ]


@functools.lru_cache(1024)  # A request has thousands of strings, of few lengths.
def _prefix(number: int, length: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(length)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
