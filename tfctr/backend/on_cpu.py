"""The heavy parts of a traced training step on one CPU, as numba kernels on TensorFlow's own buffers.

`sparse.py` has each in plain ops too, for every other case and for exports.
"""

import contextlib
import functools
import itertools
import math
import queue
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfctr.machine import available_cpus
from tfctr.native import interactions, rows
from tfctr.native.memory import aligned, buffer_of, view_of

Tensor = Any

_NUMBERS_A_THREAD = 2**18  # Fewer are done before another thread has woken.
_distinct_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_pool = ThreadPoolExecutor(available_cpus(), "tfctr-step")


class _Results:
    """Memory for one op's results. It is used again, since fresh pages take longer than the kernel."""

    def __init__(self) -> None:
        self._spare: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()

    def fill(self, kernel: Any, shape: tuple[int, ...], work: int, *given: np.ndarray) -> np.ndarray:
        size, memory = math.prod(shape), aligned(0)
        with contextlib.suppress(queue.Empty):
            memory = self._spare.get_nowait()
        if len(memory) < size:
            memory = aligned(size * 9 // 8, make=np.empty)
        result = memory[:size].reshape(shape)
        weakref.finalize(result, self._spare.put, memory)  # Once TensorFlow lets go of it.
        _in_parallel(kernel, shape[0], work, result, *given)
        return result


def interaction(name: str, *shape: Any) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """One of `tfctr.native.interactions`, as a function of `x` and its gradient for `x` and `upstream`."""
    forward, backward = getattr(interactions, name)(*shape)

    def function(x: Tensor) -> Tensor:
        fill = _Results().fill
        summed = _op(lambda x: fill(forward, (len(x), 1), x.size, x), [x], tf.float32)
        return tf.ensure_shape(summed, [x.shape[0], 1])

    def gradient(x: Tensor, upstream: Tensor) -> Tensor:
        fill = _Results().fill
        found = _op(lambda x, up: fill(backward, x.shape, x.size, x, up), [x, upstream], tf.float32)
        return tf.ensure_shape(found, x.shape)

    return function, gradient


def gather(variable: tf.Variable, wanted: Tensor, scale: Tensor) -> Tensor:
    """`variable[wanted] * scale`, with zeros for a row outside the table."""
    width, fill = variable.shape[1], _Results().fill

    def gathered(table: np.ndarray, wanted: np.ndarray, scale: np.ndarray) -> np.ndarray:
        shape = (*wanted.shape, width)
        return fill(rows.gather(width), shape, math.prod(shape), table, wanted, scale)

    found = _op(gathered, [buffer_of(variable), wanted, scale], tf.float32)
    _before_next_use([variable], found)
    return tf.ensure_shape(found, [*wanted.shape, width])


def distinct(flat: Tensor) -> list[Tensor]:
    """A graph's calls name one function, so Grappler merges those of tables that read the same rows."""
    if token := _distinct_tokens.get(flat.graph):
        found = tf.raw_ops.PyFuncStateless(input=[flat], token=token, Tout=[tf.int32] * 2)
    else:
        found = _op(rows.distinct_rows, [flat], [tf.int32] * 2)
        _distinct_tokens[flat.graph] = found[0].op.get_attr("token")
    return [tf.ensure_shape(x, [None]) for x in found]


def sum_by_position(vectors: Tensor, scale: Tensor, positions: Tensor, size: Tensor) -> Tensor:
    width, fill = vectors.shape[-1], _Results().fill

    def summed(size: np.ndarray, *given: np.ndarray) -> np.ndarray:
        # The first positions are the most frequent, so threads would share the work badly.
        return fill(rows.row_sums(width), (int(size) - 1, width), 0, *given)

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
    done = tf.numpy_function(step, [*map(buffer_of, variables), *given], [])
    _before_next_use(variables, done)


@functools.cache
def shares_buffers() -> bool:
    """Whether a write to `numpy_function`'s input reaches the variable, which no documentation promises."""
    with tf.init_scope():
        variable = tf.Variable([0.0])

        def write() -> None:
            tf.numpy_function(lambda x: _writable(x).fill(1), [buffer_of(variable)], [])

        tf.function(write, autograph=False)()
        return bool(variable.numpy()[0])


def _before_next_use(variables: Sequence[tf.Variable], op: Any) -> None:
    with tf.control_dependencies([op]):  # TensorFlow orders only the ops that take the variables.
        for variable in variables:
            tf.raw_ops.DisableCopyOnRead(resource=variable.handle)


def _writable(array: np.ndarray) -> np.ndarray:
    return array if array.flags.writeable else view_of(array).reshape(array.shape)


def _op(function: Callable[..., Any], inputs: list[Tensor], dtypes: Any) -> Any:
    return tf.numpy_function(function, inputs, dtypes, stateful=False)


def _in_parallel(kernel: Any, count: int, work: int, *given: np.ndarray) -> None:
    threads = tf.config.threading.get_intra_op_parallelism_threads() or available_cpus()
    threads = max(min(threads, work // _NUMBERS_A_THREAD), 1)
    first, *others = itertools.pairwise(count * i // threads for i in range(threads + 1))
    running = [_pool.submit(kernel, *part, *given) for part in others]
    kernel(*first, *given)
    for one in running:
        one.result()
