"""How kernels are compiled and cached."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp", "afn", "nsz"}}

# numba's cache looks only at a kernel's own file, and would miss a change to the primitives that it calls.
_SOURCE = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

inlined: Any = numba.njit(inline="always", **_OPTIONS)


def compiled(function: Callable[..., Any], *constants: object) -> Any:
    """A kernel that lets other threads run. `constants` are those that it has from an enclosing function."""
    # A cache of its own for each: numba takes no lock, so two processes could swap shared entries.
    function.__qualname__ = "_".join(map(str, [function.__name__, *constants, _SOURCE]))
    kernel = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # Nowhere to write, as in a read-only container.
        kernel.enable_caching()
    return kernel
