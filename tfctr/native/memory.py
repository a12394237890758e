"""A TensorFlow variable's own memory as a NumPy array, so that training needs no second table."""

import contextlib
import ctypes
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

_MADV_COLLAPSE, _HUGE_PAGE = 25, 2**21
_WORTH_COLLAPSING = 2**26  # bytes. For a smaller table, the copy costs more than a few epochs gain.


def buffer_of(variable: tf.Variable) -> tf.Tensor:
    """The variable's own memory and no copy of it, eagerly or in a graph."""
    # A sparse write makes the variable its buffer's sole owner, so no other tensor sees our writes.
    # Grappler would drop an unused read, or an addition of nothing, but keeps this.
    nothing = {"indices": tf.zeros([0], tf.int32), "updates": tf.zeros([0, *variable.shape[1:]])}
    owned = tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, **nothing)
    with tf.control_dependencies([owned]):
        tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)


@contextlib.contextmanager
def writable(variable: Any) -> Iterator[np.ndarray]:
    """The variable's numbers, flat. What is written to them is the variable's value afterwards."""
    handle = variable.value.handle
    tensor = buffer_of(variable.value)
    numbers = _view(tensor)
    try:
        yield numbers
    finally:
        if (
            _view(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)).ctypes.data
            != numbers.ctypes.data
        ):
            variable.assign(numbers.reshape(variable.shape))  # It lives on a GPU, so we had a copy.


def _view(tensor: tf.Tensor) -> np.ndarray:
    return view_of(np.asarray(memoryview(tensor) if "CPU" in tensor.device else tensor.numpy()))


def view_of(shared: np.ndarray) -> np.ndarray:
    """The same memory, flat and writable."""
    buffer: Any = (ctypes.c_char * shared.nbytes).from_address(shared.ctypes.data)
    buffer.owner = shared
    return np.frombuffer(buffer, shared.dtype)


def aligned(*shape: int, make: Any = np.zeros) -> np.ndarray:
    """Float32 numbers that start on a cache line."""
    padded = make(math.prod(shape) + 16, np.float32)
    skip = -padded.ctypes.data % 64 // 4
    return padded[skip : skip - 16].reshape(shape)


def use_huge_pages(array: np.ndarray) -> None:
    """Ask Linux for 2 MB pages, which spare random row reads most of their TLB misses. It may decline."""
    skip = -array.ctypes.data % _HUGE_PAGE
    length = (array.nbytes - skip) // _HUGE_PAGE * _HUGE_PAGE
    if sys.platform == "linux" and length >= _WORTH_COLLAPSING:
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(array.ctypes.data + skip), ctypes.c_size_t(length), _MADV_COLLAPSE
        )
