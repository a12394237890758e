"""Lines of text as their distinct words, without a copy of each word."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64 as u64
from numba.cpython.unsafe.numbers import trailing_zeros

from tfctr.native.compiling import compiled

_trailing_zeros: Any = trailing_zeros  # Its stubs do not know how an intrinsic is called.
_ONES = 0x0101010101010101
_ODD = 0x9E3779B97F4A7C15


def distinct_words(lines: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The distinct words between spaces, each word's position among them, and where each line's start.

    Words are told apart by 64 bits of hash, as a vocabulary's are.
    """
    _, offsets, data = lines.cast(pa.string()).buffers()
    starts = np.frombuffer(offsets, np.int32, len(lines) + 1, lines.offset * 4)
    text = np.append(np.frombuffer(data, np.uint8)[starts[0] : starts[-1]], np.zeros(8, np.uint8))
    eights = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))  # Item i is the bytes from i on.
    hashes, firsts, bounds = _hash_words(
        eights, starts - starts[0], len(lines) + np.count_nonzero(text == 32)
    )
    coded = pc.dictionary_encode(hashes)
    positions, one_of_each = coded.indices.to_numpy(), np.empty(len(coded.dictionary), np.int32)
    one_of_each[positions] = np.arange(len(hashes), dtype=np.int32)
    words = pa.StringArray.from_buffers(len(hashes), pa.py_buffer(firsts), pa.py_buffer(text))
    return pc.ascii_rtrim(words.take(one_of_each), " "), positions, bounds


@compiled
def _hash_words(eights: np.ndarray, starts: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
    hashes, firsts = np.empty(most, np.uint64), np.empty(most + 1, np.int32)
    bounds, count = np.zeros(len(starts), np.int32), 0
    for line in range(len(starts) - 1):
        at, end = np.int64(starts[line]), np.int64(starts[line + 1])
        while at < end:
            first, hashed, taken = at, u64(0), 8
            while taken == 8:
                others = eights[u64(at)] ^ u64(_ONES * 32)  # A space becomes a zero byte.
                spaces = (others - u64(_ONES)) & ~others & u64(_ONES * 0x80)
                taken = min(int(np.int64(_trailing_zeros(spaces))) // 8, int(end - at))
                if taken:
                    hashed = (hashed ^ others << u64(64 - 8 * taken)) * u64(_ODD)
                    hashed = (hashed ^ hashed >> u64(32)) * u64(_ODD)
                    hashed ^= hashed >> u64(32)
                at += taken
            if at > first:
                hashes[u64(count)], firsts[u64(count)] = hashed, first
                count += 1
            at += 1
        bounds[line + 1] = count
    firsts[count] = starts[-1]
    return hashes[:count], firsts[: count + 1], bounds
