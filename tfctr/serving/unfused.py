"""Dense layers for requests of a few rows.

TensorFlow fuses a product with its bias into one oneDNN op, whose set-up takes as long as one row's
product. Kept apart, they answer one row in two thirds of the time, and a thousand a few percent slower.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfctr.serving.scoring import all_layers, overridden


@contextlib.contextmanager
def unfused_products(model: keras.Model) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for layer in all_layers(model):
            # A subclass, or a quantized layer, computes in its own way.
            if type(layer) is keras.layers.Dense and layer.use_bias and not layer.quantization_mode:
                stack.enter_context(overridden(layer, "call", functools.partial(_dense, layer)))
        yield


def _dense(layer: keras.layers.Dense, inputs: tf.Tensor, training: Any = None) -> tf.Tensor:
    product = keras.ops.matmul(inputs, layer.kernel)
    apart = tf.ensure_shape(product, product.shape)  # The graph optimizer does not look past this op.
    return keras.activations.get(layer.activation)(keras.ops.add(apart, layer.bias))
