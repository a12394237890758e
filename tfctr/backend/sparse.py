"""The backend functions on TensorFlow, where a step costs only what its batch touches."""

import importlib
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager import record
from tensorflow.python.ops import resource_variable_ops

Tensor = Any

# With fewer table rows, or numbers in an example, plain ops are about as fast and need no compiling.
KERNEL_ROWS, KERNEL_NUMBERS = 20_000, 256


def gather_rows(table: Any, rows: Tensor, scale: Tensor | None = None) -> Tensor:
    """`table[rows] * scale`. Row -1 is padding: it gives zeros, and its `scale` must be 0.

    The gradient holds each row of the batch once, and no padding, so any optimizer takes it rightly.
    """
    variable, training = table.value, record.could_possibly_record()
    scale = tf.cast(rows >= 0 if scale is None else scale, table.dtype)
    is_large = table.shape[0] >= KERNEL_ROWS

    def unscaled() -> Tensor:
        return (read_rows if training else tf.gather)(variable, tf.maximum(rows, 0))

    def gradient(upstream: Tensor, vectors: Tensor | None) -> list[Tensor]:
        upstream = tf.ensure_shape(tf.convert_to_tensor(upstream), scaled.shape)
        kernels = None if record.could_possibly_record() else _kernels(is_large, table)
        distinct, positions = _distinct(rows, kernels)
        summed = (kernels.sum_by_position if kernels else _sum_by_position)(
            upstream, scale, positions, tf.size(distinct) + 1
        )
        table_gradient = tf.IndexedSlices(summed, distinct, tf.constant(tuple(table.shape)))
        return [table_gradient, None if vectors is None else tf.reduce_sum(upstream * vectors, axis=-1)]

    kernels = training and not record.should_record_backprop([scale]) and _kernels(is_large, table)
    with record.stop_recording():
        if kernels:
            scaled, vectors = kernels.gather(variable, rows, scale), None
            # For a tape outside the traced function, which differentiates its graph.
            marked = tf.custom_gradient(lambda *_: (scaled, lambda upstream: gradient(upstream, unscaled())))
            scaled = marked(tf.identity(variable.handle), scale)
        else:
            vectors = unscaled()
            scaled = vectors * tf.expand_dims(scale, -1)
    scaled.tfctr_zero_padded = True
    if training:
        # tf.custom_gradient would copy the whole table. This way the search for repeats also delays nothing.
        resource_variable_ops.variable_accessed(variable)
        record.record_operation(
            "GatherRows", [scaled], [variable.handle, scale], lambda up: gradient(up, vectors)
        )
    return scaled


def is_zero_where_masked(x: Tensor, mask: Tensor) -> bool:
    """Whether `x` is straight from `gather_rows`, and the mask is still that of its padding."""
    return hasattr(x, "tfctr_zero_padded") and mask is getattr(x, "_keras_mask", None)


def touched_rows(gradient: Tensor) -> tuple[Tensor | None, Tensor]:
    """A gradient as (rows, values), with repeats summed. `rows` is None for a dense gradient."""
    if not isinstance(gradient, tf.IndexedSlices):
        return None, gradient
    if hasattr(gradient.indices, "tfctr_distinct"):  # From one lookup on one replica, so summed already.
        return gradient.indices, gradient.values
    rows, positions = _distinct(gradient.indices)
    return rows, tf.math.unsorted_segment_sum(gradient.values, positions - 1, tf.size(rows))


def row_gradient(rows: Tensor | None, values: Tensor, like: Tensor) -> Tensor:
    """The reverse of `touched_rows(like)`, with new values."""
    return values if rows is None else tf.IndexedSlices(values, rows, like.dense_shape)


def read_rows(variable: Any, rows: Tensor | None) -> Tensor:
    """Some rows of a variable, or with None all of it."""
    if rows is None:
        return tf.convert_to_tensor(_unwrap(variable))
    if needs_static_shapes():
        return tf.gather(_unwrap(variable), rows)
    # Faster than `gather` on rows that are not in the cache, but unknown to XLA.
    return tf.raw_ops.ResourceGatherNd(
        resource=_unwrap(variable).handle, indices=tf.expand_dims(rows, -1), dtype=variable.dtype
    )


def write_rows(variable: Any, rows: Tensor | None, values: Tensor) -> None:
    """Overwrite some rows of a variable in place, or with None all of it."""
    if rows is None:
        _unwrap(variable).assign(values, read_value=False)
    else:
        tf.raw_ops.ResourceScatterUpdate(resource=_unwrap(variable).handle, indices=rows, updates=values)


def fused_adam(variable: Any, mean: Any, variance: Any, gradient: Tensor, *numbers: Tensor) -> bool:
    """A dense Adam step in one pass. `numbers` are the step, the rate, both betas and epsilon."""
    step, rate, beta_1, beta_2, epsilon = (tf.cast(number, gradient.dtype) for number in numbers)
    tf.raw_ops.ResourceApplyAdam(
        var=_unwrap(variable).handle,
        m=_unwrap(mean).handle,
        v=_unwrap(variance).handle,
        beta1_power=beta_1**step,
        beta2_power=beta_2**step,
        lr=rate,
        beta1=beta_1,
        beta2=beta_2,
        epsilon=epsilon,
        grad=gradient,
    )
    return True


def fused_sparse_adam(variables: list[Any], rows: Tensor, gradient: Tensor, *numbers: Tensor) -> bool:
    """Adam's step on some rows of a table, its moments and its touches, in one pass, if that can be done.

    `numbers` are the step, the rate, the penalty, both betas and epsilon.
    """
    kernels = _kernels(variables[0].shape[0] >= KERNEL_ROWS and len(gradient.shape) == 2, gradient)
    if not (kernels and kernels.shares_buffers()):
        return False
    kernels.adam(
        list(map(_unwrap, variables)), rows, tf.ensure_shape(gradient, [None, variables[0].shape[1]]), numbers
    )
    return True


def with_gradient(
    function: Callable[..., Tensor], gradient: Callable[..., Tensor], x: Tensor, kernel: tuple[Any, ...] = ()
) -> Tensor:
    """`function(x)`, with `gradient(x, upstream)` as a faster way to its derivative.

    `kernel` has the name and the arguments of the same in `tfctr.native.interactions`, if it is there.
    Inference graphs get the plain function, so that exports hold nothing of training.
    """
    if not record.could_possibly_record():
        return function(x)
    fast_gradient = gradient
    if kernel and (kernels := _kernels((x.shape[1:].num_elements() or 0) >= KERNEL_NUMBERS, x)):
        function, fast_gradient = kernels.interaction(*kernel)

    def backward(upstream: Tensor) -> Tensor:  # A kernel has no second derivative.
        return (gradient if record.could_possibly_record() else fast_gradient)(
            x, tf.convert_to_tensor(upstream)
        )

    return tf.custom_gradient(lambda x: (function(x), backward))(x)


def needs_static_shapes() -> bool:
    """Whether XLA compiles the code being traced."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def needs_dense_penalty() -> bool:
    """Whether the outermost model now being called trains with an optimizer that knows nothing of `l2`."""
    context = global_state.get_global_attribute("current_call_ctx")
    if context is None or not record.could_possibly_record():
        return False
    optimizer = getattr(context.entry_layer, "optimizer", None)
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # Loss scaling wraps it.
    return optimizer is not None and not getattr(optimizer, "applies_l2", False)


def _kernels(is_large: bool, like: Any) -> Any:
    """`on_cpu`, where it applies."""
    is_plain = tf.executing_eagerly() or needs_static_shapes() or tf.distribute.has_strategy()
    if not is_large or is_plain or like.dtype != tf.float32 or tf.config.list_logical_devices("GPU"):
        return None
    return importlib.import_module("tfctr.backend.on_cpu")  # It imports numba.


def _unwrap(variable: Any) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable


def _distinct(rows: Tensor, kernels: Any = None) -> tuple[Tensor, Tensor]:
    """The distinct rows, and each row's position among them counted from 1. Padding has position 0."""
    flat = tf.cast(tf.reshape(rows, [-1]), tf.int32)
    if kernels:
        distinct, positions = kernels.distinct(flat)
    else:
        unique = _unique_by_sorting if needs_static_shapes() else tf.unique
        distinct, positions = (x[1:] for x in unique(tf.concat([[-1], flat], axis=0)))
    distinct.tfctr_distinct = True
    return distinct, tf.reshape(positions, tf.shape(rows))


def _sum_by_position(vectors: Tensor, scale: Tensor, positions: Tensor, size: Tensor) -> Tensor:
    """`[size - 1, width]`: the sum of `vectors * scale` at each position but padding's."""
    width = vectors.shape[-1]
    if needs_static_shapes() or width == 1 or tf.config.list_logical_devices("GPU"):
        return tf.math.unsorted_segment_sum(vectors * tf.expand_dims(scale, -1), positions, size)[1:]
    # On a CPU a sparse matrix product is three times as fast as the segment sum, and scales for free.
    positions = tf.reshape(tf.cast(positions, tf.int64), [-1])
    count = tf.size(positions, tf.int64)
    pairs = tf.bitcast(positions + tf.range(count) * 2**32, tf.int32)  # (position, i); `stack` is slower.
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=pairs,
        a_values=tf.reshape(scale, [-1]),
        a_shape=tf.stack([tf.cast(size, tf.int64), count]),
        b=tf.reshape(vectors, [-1, width]),
    )[1:]


def _unique_by_sorting(flat: Tensor) -> tuple[Tensor, Tensor]:
    """`tf.unique` at a fixed length. The spare places hold -1, which XLA's scatter skips."""
    order = tf.argsort(flat)
    ordered = tf.gather(flat, order)
    ranks = tf.cumsum(tf.pad(tf.cast(ordered[1:] != ordered[:-1], tf.int32), [[1, 0]]))
    distinct = tf.tensor_scatter_nd_update(-tf.ones_like(flat), ranks[:, None], ordered)
    return distinct, tf.scatter_nd(order[:, None], ranks, tf.shape(flat))
