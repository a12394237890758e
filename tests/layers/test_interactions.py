import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from numpy.testing import assert_allclose

from tests import oracles
from tests.batches import gradient
from tfctr import CrossNetwork, FieldAwareInteraction, FieldWeightedInteraction, FMInteraction, InputError
from tfctr.layers import pool_fields


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("order", "most_unrolled"), [(2, 5), (3, 5), (3, 4), (4, 5), (4, 4)])
def test_fm_interaction_and_its_gradient_equal_enumeration(order, most_unrolled, monkeypatch):
    monkeypatch.setattr("tfctr.layers.fm._MOST_UNROLLED", most_unrolled)
    x, upstream = normal(2, 5, 3), normal(2, 3, seed=1)
    terms = FMInteraction(order, reduce=False)
    assert_allclose(FMInteraction(order)(x), oracles.fm_pairs(x, order), atol=1e-5)
    assert_allclose(terms(x), oracles.fm_terms(x, order), atol=1e-5)
    expected = oracles.gradient(lambda x: oracles.fm_terms(x, order) * upstream, x)
    assert_allclose(gradient(lambda x: terms(x) * upstream, x), expected, atol=1e-5)


def test_fewer_vectors_than_the_order_give_zero():
    assert_allclose(FMInteraction(4)(normal(2, 3, 3)), 0)


def test_fm_interaction_joins_a_list_and_honours_each_mask():
    ids, single = np.array([[1, 2, 0], [0, 0, 3]]), normal(2, 3)
    embedding = keras.layers.Embedding(4, 3, mask_zero=True, embeddings_initializer="ones")
    inputs = [keras.Input((3,)), keras.Input((3,), dtype="int32")]
    model = keras.Model(inputs, FMInteraction()([inputs[0], embedding(inputs[1])]))
    kept = np.concatenate([single[:, None], np.ones((2, 3, 3)) * (ids > 0)[..., None]], axis=1)
    assert_allclose(model([single, ids]), oracles.fm_pairs(kept), atol=1e-5)


def test_the_difference_of_squares_stays_float32_under_mixed_precision():
    x = np.array([[[257.0], [1.0]]], np.float32)
    assert float(FMInteraction(dtype="mixed_bfloat16")(x)[0, 0]) == 257


@pytest.mark.parametrize(
    "fields", [None, (0, 0, 1, 2, 2), (2, 0, 2, 2), np.array([[0, 1, 1, 2], [2, 2, 0, 2]])]
)
def test_field_aware_interaction_and_its_gradient_equal_the_sum_over_pairs(fields):
    x, upstream = normal(2, 3 if fields is None else np.shape(fields)[-1], 3, 2), normal(2, 1, seed=1)
    layer = FieldAwareInteraction()
    assert_allclose(layer(x, fields=fields), oracles.ffm_pairs(x, fields), atol=1e-5)
    expected = oracles.gradient(lambda x: oracles.ffm_pairs(x, fields) * upstream, x)
    assert_allclose(gradient(lambda x: layer(x, fields=fields) * upstream, x), expected, atol=1e-5)


@pytest.mark.parametrize("fields", [None, np.array([[0, 1, 2], [0, 1, 2]])])
def test_field_aware_interaction_honours_a_mask(fields):
    x = normal(2, 3, 3, 2)
    x[0, 1] = 7
    masked = ops.convert_to_tensor(x)
    masked._keras_mask = ops.convert_to_tensor(x[..., 0, 0] != 7)
    expected = oracles.ffm_pairs(np.where(x == 7, 0, x))
    assert_allclose(FieldAwareInteraction()(masked, fields=fields), expected, atol=1e-5)


def test_a_slot_of_no_field_adds_nothing():
    x = normal(2, 4, 3, 2)
    assert_allclose(FieldAwareInteraction()(x, fields=(0, 1, -1, 3)), oracles.ffm_pairs(x[:, :2]), atol=1e-5)


@settings(max_examples=8 if keras.backend.backend() == "jax" else 40)  # JAX compiles each new shape.
@given(st.lists(st.integers(0, 3), min_size=1, max_size=14).filter(any))
def test_pooling_equals_a_loop_over_slots(counts):
    fields = np.repeat(np.arange(len(counts)), counts)
    x = normal(2, len(fields), 3)
    assert_allclose(
        pool_fields(x, tuple(fields), len(counts)), oracles.pool(x, fields, len(counts)), atol=1e-5
    )


def test_wrong_shapes_are_named():
    with pytest.raises(InputError, match=r"\(2, 3\)"):
        FMInteraction()(normal(2, 3))
    with pytest.raises(InputError, match="one k"):
        FMInteraction()([normal(2, 3), normal(2, 5, 4)])
    with pytest.raises(InputError, match="4 slots and 3 fields"):
        FieldAwareInteraction()(normal(2, 4, 3, 2))


@pytest.mark.parametrize("fields", [None, (0, 0, 2, 1), np.array([[0, 1, 1, 2], [2, 2, 0, 2]])])
def test_field_weighted_interaction_and_its_gradient_equal_enumeration(fields):
    x, layer = normal(2, 4, 3), FieldWeightedInteraction(None if fields is None else 3)
    given, own = (
        ops.convert_to_tensor(fields) if np.ndim(fields) == 2 else fields,
        range(4) if fields is None else fields,
    )
    assert_allclose(layer(x, fields=given), oracles.fm_pairs(x), atol=1e-5)
    layer.kernel.assign(kernel := normal(*layer.kernel.shape, seed=1))
    assert_allclose(layer(x, fields=given), oracles.fwfm_pairs(x, kernel, own), atol=1e-5)
    expected = oracles.gradient(lambda x: oracles.fwfm_pairs(x, kernel, own), x)
    assert_allclose(gradient(lambda x: layer(x, fields=given), x), expected, atol=1e-4)


@pytest.mark.parametrize("rank", [None, 2])
def test_cross_network_and_its_gradient_equal_the_recurrence(rank):
    x, layer = normal(3, 5) / 2, CrossNetwork(3, rank, seed=0)
    layer.build(x.shape)
    for index, bias in enumerate(layer.biases):
        bias.assign(normal(5, seed=index))
    assert_allclose(layer(x), oracles.cross(layer, x), atol=1e-5)
    assert_allclose(gradient(layer, x), oracles.gradient(lambda x: oracles.cross(layer, x), x), atol=1e-4)


def test_the_layers_with_weights_stack_and_survive_a_file(tmp_path):
    factors = keras.Input((4, 3))
    crossed = CrossNetwork(2, rank=2)(ops.reshape(factors, (-1, 12)))
    model = keras.Model(factors, FieldWeightedInteraction(2)(factors, fields=(0, 0, 1, 1)) + crossed)
    model.set_weights([normal(*weight.shape) for weight in model.weights])
    model.save(tmp_path / "model.keras")
    assert_allclose(
        keras.models.load_model(tmp_path / "model.keras")(normal(2, 4, 3)), model(normal(2, 4, 3))
    )
    with pytest.raises(InputError, match="Flatten"):
        CrossNetwork()(factors)
    with pytest.raises(InputError, match="pass each slot's field"):
        FieldWeightedInteraction(2)(normal(2, 4, 3))
