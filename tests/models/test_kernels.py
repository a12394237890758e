"""Large tables and examples train through numba kernels on a CPU, and must give what the plain ops give."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests import oracles
from tests.batches import LAYOUT, labels, random_batch, random_model
from tfctr import FeatureEmbedding, FieldAwareInteraction, FMInteraction
from tfctr.backend import on_cpu, sparse
from tfctr.optimizers import SparseAdam


def use_kernels(monkeypatch):
    monkeypatch.setattr(sparse, "KERNEL_ROWS", 0)
    monkeypatch.setattr(sparse, "KERNEL_NUMBERS", 1)
    monkeypatch.setattr(on_cpu, "_NUMBERS_A_THREAD", 1)


def stacked():
    inputs = LAYOUT.inputs()
    factors = FeatureEmbedding(LAYOUT, 8, l2=0.01, init_scale=0.4, seed=0)(inputs)
    return keras.Model(inputs, keras.ops.sigmoid(FMInteraction()(factors)))


@pytest.mark.parametrize("build", [lambda: random_model("fm", l2=0.01), lambda: random_model("ffm"), stacked])
def test_training_gives_the_same_weights_and_state(build, monkeypatch):
    batch, found = random_batch(size=24), []
    batch["ids"][4:8], batch["values"][4:8] = 2, 1  # A batch with nothing to scale.
    batch["ids"][8:12] = -1
    for _ in range(2):
        model = build()
        model.compile(SparseAdam(0.05), "binary_crossentropy", steps_per_execution=2)
        earlier = [tf.identity(weight.value) for weight in model.weights]
        copies = model.get_weights()
        model.fit(batch, labels(24), batch_size=4, epochs=2, shuffle=False, verbose=0)
        found.append(np.concatenate([np.ravel(v) for v in (*model.weights, *model.optimizer.variables)]))
        for tensor, copy in zip(earlier, copies, strict=True):
            assert_array_equal(tensor, copy)
        use_kernels(monkeypatch)
    assert on_cpu.shares_buffers()
    assert_allclose(*found, rtol=1e-3, atol=1e-4)


def test_the_kernels_run_in_training_only_and_leave_other_derivatives_right(monkeypatch):
    use_kernels(monkeypatch)
    x = np.random.default_rng(0).normal(size=(3, 4, 4, 2)).astype(np.float32)
    layer = FieldAwareInteraction()

    @tf.function
    def derivatives(x, second):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as tape:
                tape.watch(x)
                result = layer(x)
            if second:
                return outer.gradient(tape.gradient(result, x), x)
        return result, tape.gradient(result, x)

    def kernels_in(function, *given):
        return sum(
            "PyFunc" in op.type for op in function.get_concrete_function(*given).graph.get_operations()
        )

    result, gradient = derivatives(tf.constant(x), False)
    assert_allclose(result, oracles.ffm_pairs(x), atol=1e-5)
    assert_allclose(gradient, oracles.gradient(oracles.ffm_pairs, x), atol=1e-5)
    assert_allclose(derivatives(tf.constant(x), True)[0, :, :, 0], 1 - np.eye(4))
    assert (
        kernels_in(derivatives, tf.constant(x), False),
        kernels_in(tf.function(layer), tf.constant(x)),
    ) == (2, 0)


@pytest.mark.parametrize("outside", [True, False])
def test_a_tape_around_or_in_a_traced_call_reaches_tables_and_values(monkeypatch, outside):
    model, batch, found = random_model("fm"), tf.nest.map_structure(tf.constant, random_batch()), []

    def gradients(batch):
        with tf.GradientTape() as tape:
            tape.watch(batch["values"])
            result = (tf.function(lambda batch: model(batch)) if outside else model)(batch)
        sources = [model.embedding.table.value, batch["values"]]
        return [tf.convert_to_tensor(x) for x in tape.gradient(result, sources)]

    for _ in range(2):
        found.append(gradients(batch) if outside else tf.function(gradients)(batch))
        use_kernels(monkeypatch)
    for plain, fused in zip(*found, strict=True):
        assert_allclose(plain, fused, atol=1e-5)


def test_a_kernel_does_not_write_to_a_variable_that_shares_its_first_value():
    zeros = tf.zeros((13, 8))
    variables = tf.Variable(zeros), tf.Variable(zeros)
    first, second = tf.function(lambda: list(map(on_cpu.buffer_of, variables)))()
    assert not np.shares_memory(np.asarray(memoryview(first)), np.asarray(memoryview(second)))
