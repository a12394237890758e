"""The heavy parts of a traced training step on one CPU, as numba kernels on TensorFlow's own buffers.

`sparse.py` has each in plain ops too, for every other case and for exports.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfctr.machine import available_cpus
from tfctr.native import interactions, rows
from tfctr.native.memory import aligned, view_of

Tensor = Any

_NUMBERS_A_THREAD = 2**18  # Fewer are done before another thread has woken.
_pool = ThreadPoolExecutor(available_cpus(), "tfctr-step")


def interaction(name: str, *shape: Any) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """One of `tfctr.native.interactions`, as a function of `x` and its gradient for `x` and `upstream`."""
    forward, backward = getattr(interactions, name)(*shape)

    def function(x: Tensor) -> Tensor:
        summed = _op(lambda x: _filled(forward, (len(x), 1), x.size, x), [x], tf.float32)
        return tf.ensure_shape(summed, [x.shape[0], 1])

    def gradient(x: Tensor, upstream: Tensor) -> Tensor:
        found = _op(
            lambda x, upstream: _filled(backward, x.shape, x.size, x, upstream), [x, upstream], tf.float32
        )
        return tf.ensure_shape(found, x.shape)

    return function, gradient


def distinct(flat: Tensor) -> list[Tensor]:
    return [tf.ensure_shape(x, [None]) for x in _op(rows.distinct_rows, [flat], [tf.int32] * 2)]


def sum_by_position(vectors: Tensor, scale: Tensor, positions: Tensor, size: Tensor) -> Tensor:
    width = vectors.shape[-1]

    def summed(size: np.ndarray, *given: np.ndarray) -> np.ndarray:
        # The first positions are the most frequent, so threads would share the work badly.
        return _filled(rows.row_sums(width), (int(size), width), 0, *given)

    return tf.ensure_shape(_op(summed, [size, vectors, scale, positions], tf.float32), [None, width])


def adam(variables: Sequence[tf.Variable], touched: Tensor, gradient: Tensor, numbers: Sequence[Any]) -> None:
    """Update the table, its two moments and its touches in place. `touched` are distinct rows."""
    kernel = rows.adam(gradient.shape[1])

    def step(*arrays: np.ndarray) -> None:
        touched, gradient, _ = arrays[-3:]
        if len(touched) and not 0 <= touched.min() <= touched.max() < len(arrays[0]):
            raise IndexError("A gradient names a row outside its table.")
        _in_parallel(kernel, len(touched), 4 * gradient.size, *map(_writable, arrays))

    given = [touched, gradient, tf.stack([tf.cast(number, tf.float32) for number in numbers])]
    done = tf.numpy_function(step, [*map(_buffer_of, variables), *given], [])
    with tf.control_dependencies([done]):  # TensorFlow orders only the ops that take the variables.
        for variable in variables:
            tf.raw_ops.DisableCopyOnRead(resource=variable.handle)


@functools.cache
def shares_buffers() -> bool:
    """Whether a write to `numpy_function`'s input reaches the variable, which no documentation promises."""
    with tf.init_scope():
        variable = tf.Variable([0.0])

        def write() -> None:
            tf.numpy_function(lambda x: _writable(x).fill(1), [_buffer_of(variable)], [])

        tf.function(
            write,
            autograph=False,
        )()
        return bool(variable.numpy()[0])


def _buffer_of(variable: tf.Variable) -> Tensor:
    # A sparse read makes the variable its buffer's sole owner, so no earlier tensor sees our writes.
    owned = tf.raw_ops.ResourceGather(resource=variable.handle, indices=[0], dtype=tf.float32)
    with tf.control_dependencies([owned]):
        tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)


def _writable(array: np.ndarray) -> np.ndarray:
    return array if array.flags.writeable else view_of(array).reshape(array.shape)


def _op(function: Callable[..., Any], inputs: list[Tensor], dtypes: Any) -> Any:
    return tf.numpy_function(function, inputs, dtypes, stateful=False)


def _filled(kernel: Any, shape: tuple[int, ...], work: int, *given: np.ndarray) -> np.ndarray:
    _in_parallel(kernel, shape[0], work, out := aligned(*shape, make=np.empty), *given)
    return out


def _in_parallel(kernel: Any, count: int, work: int, *given: np.ndarray) -> None:
    threads = tf.config.threading.get_intra_op_parallelism_threads() or available_cpus()
    threads = max(min(threads, work // _NUMBERS_A_THREAD), 1)
    first, *others = itertools.pairwise(count * i // threads for i in range(threads + 1))
    running = [_pool.submit(kernel, *part, *given) for part in others]
    kernel(*first, *given)
    for one in running:
        one.result()
