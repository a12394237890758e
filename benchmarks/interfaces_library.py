"""The cases of interfaces.py that call the library, in a process that has already imported TensorFlow."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Measurement
from interfaces_inputs import FIXED_WORK, SCHEMA, Case, Inputs, timed

import tfctr

_BATCH_SIZE, _DIM = 1000, 16
_FIELDS, _FIELD_AWARE_DIM = 14, 4


def layer(make: Callable[[Inputs], tuple[Any, np.ndarray]], inputs: Inputs, rows: int) -> Measurement:
    """Forward and backward, in a traced function."""
    import tensorflow as tf

    built, batch = make(inputs)

    @tf.function(autograph=False)
    def step(x: tf.Tensor) -> Any:
        sources = [weight.value for weight in built.trainable_weights] or [x]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            loss = tf.reduce_sum(tf.square(built(x)))
        return tape.gradient(loss, sources)

    step(x := tf.constant(batch))
    return timed(lambda: sum(len(step(x)) for _ in range(0, rows, _BATCH_SIZE)))  # No result is kept.


def embedding(inputs: Inputs) -> tuple[Any, np.ndarray]:
    layout = inputs.encoder.layout
    sizes = layout.sizes[layout.slot_fields]
    ids = np.random.default_rng(0).integers(sizes, size=(_BATCH_SIZE, len(sizes)), dtype=np.int32)
    return tfctr.FeatureEmbedding(layout, _DIM), ids


def fm_interaction(order: int, _: Inputs) -> tuple[Any, np.ndarray]:
    return tfctr.FMInteraction(order), _factors(_FIELDS, _DIM)


def field_aware_interaction(_: Inputs) -> tuple[Any, np.ndarray]:
    return tfctr.FieldAwareInteraction(), _factors(_FIELDS, _FIELDS, _FIELD_AWARE_DIM)


def _factors(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_BATCH_SIZE, *shape), np.float32)


def adapt(inputs: Inputs, rows: int) -> Measurement:
    encoder, log = tfctr.FeatureEncoder(SCHEMA), inputs.log(rows)
    return timed(lambda: encoder.adapt(tfctr.data.read(log, SCHEMA)))


def dataset(inputs: Inputs, rows: int) -> Measurement:
    encoder, log = inputs.encoder, inputs.log(rows)
    return timed(lambda: sum(1 for _ in encoder.dataset(tfctr.data.read(log, SCHEMA), shuffle=True)))


def keras_fit(inputs: Inputs, _: int) -> Measurement:
    model = tfctr.DeepFM(inputs.encoder.layout, _DIM, (128, 64))
    model.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
    model.fit(inputs.dataset.take(1), shuffle=False, verbose=0)  # This traces the step.
    return timed(lambda: model.fit(inputs.dataset, shuffle=False, verbose=0))


def fused_fit(name: str, inputs: Inputs, _: int) -> Measurement:
    model = getattr(tfctr, name)(inputs.encoder.layout)
    tfctr.solvers.fit(model, inputs.dataset.take(1))  # This compiles the kernel.
    return timed(lambda: tfctr.solvers.fit(model, inputs.dataset, shuffle=False))


def train(inputs: Inputs, rows: int) -> Measurement:
    table, output = inputs.table(rows), inputs.scratch / "from-table"
    return timed(lambda: tfctr.train(table, output=output, **FIXED_WORK.get_config()))


def load_and_predict(inputs: Inputs, rows: int) -> Measurement:
    version, table, load = inputs.version, inputs.table(rows), tfctr.load
    return timed(lambda: load(version).predict(table))


def row_by_row(inputs: Inputs, rows: int) -> Measurement:
    predictor, dicts = tfctr.load(inputs.version), inputs.table(inputs.rows)[:rows].to_pylist()
    predictor.predict(dicts[0])
    return timed(lambda: [predictor.predict(row) for row in dicts])


def explain(inputs: Inputs, rows: int) -> Measurement:
    predictor, table = tfctr.load(inputs.version), inputs.table(inputs.rows)[:rows]
    return timed(lambda: predictor.explain(table))


CASES = [
    Case("layer/embedding", functools.partial(layer, embedding)),
    Case("layer/fm-order-2", functools.partial(layer, functools.partial(fm_interaction, 2))),
    Case("layer/fm-order-3", functools.partial(layer, functools.partial(fm_interaction, 3))),
    Case("layer/field-aware", functools.partial(layer, field_aware_interaction)),
    Case("python/adapt", adapt),
    Case("python/dataset", dataset),
    Case("python/keras-fit", keras_fit),
    Case("python/fused-fm", functools.partial(fused_fit, "FM")),
    Case("python/fused-ffm", functools.partial(fused_fit, "FFM")),
    Case("python/train", train),
    Case("python/load-predict", load_and_predict),
    Case("python/predict-one-row", row_by_row, 1000),
    Case("python/explain", explain, 10),
]
