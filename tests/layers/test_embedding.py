import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import oracles
from tests.batches import LAYOUT, gradient, random_batch
from tfctr import FeatureEmbedding, FMInteraction, InputError


@pytest.fixture(scope="module")
def layer():
    return FeatureEmbedding(LAYOUT, 3, init_scale=1.0, seed=0)


@pytest.mark.parametrize("keys", [["ids"], ["ids", "values"], ["ids", "values", "fields"]])
def test_each_slot_reads_its_own_fields_row_times_its_value(layer, keys):
    batch = random_batch(keys)
    assert_allclose(layer(batch), oracles.embed(LAYOUT, layer.table.numpy(), batch), rtol=1e-6)


def test_a_field_outside_the_layout_reads_nothing(layer):
    batch = {"ids": np.array([[2, 2, 2]]), "fields": np.array([[-1, 4, 0]])}
    assert np.any(layer(batch), axis=2).tolist() == [[False, False, True]]


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="JAX has no 64-bit integers by default")
def test_a_64_bit_id_does_not_wrap_to_a_small_one():
    assert not np.any(FeatureEmbedding([5], 2)(np.array([[2**32 + 1]])))


def test_values_are_differentiable(layer):
    batch, table = random_batch(size=3), layer.table.numpy()
    found = gradient(lambda values: FMInteraction()(layer({**batch, "values": values})), batch["values"])
    expected = oracles.gradient(
        lambda values: oracles.fm_pairs(oracles.embed(LAYOUT, table, {**batch, "values": values})),
        batch["values"],
    )
    assert_allclose(found, expected, atol=1e-4)


def test_padding_is_masked_for_the_next_layer(layer):
    model = keras.Sequential([keras.Input((6,), dtype="int32"), layer, keras.layers.GlobalAveragePooling1D()])
    assert_allclose(
        model(np.array([[3, -1, -1, -1, 4, 99]]))[0], layer.table.numpy()[[3, 4]].mean(0), rtol=1e-5
    )


def test_reserved_ids_start_at_zero_and_the_rest_at_the_given_scale():
    table = FeatureEmbedding(LAYOUT, 500, init_scale=0.1).table.numpy()
    assert not table[:2].any()
    assert_allclose(table[2:].std(axis=1), 0.1, rtol=0.3)


def test_the_global_seed_fixes_the_first_values():
    tables = []
    for seed in (1, 1, 2):
        keras.utils.set_random_seed(seed)
        tables.append(FeatureEmbedding([5], 2).table.numpy())
    assert_array_equal(tables[0], tables[1])
    assert (tables[0] != tables[2]).all()


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.zeros((2, 6), np.float32), "must be integers"),
        (np.zeros((2, 5), np.int32), "must have 6 slots, not 5"),
        (np.zeros(6, np.int32), r"shape \[batch, slots\]"),
        ({"id": np.zeros((2, 6), np.int32)}, 'needs the key "ids"'),
        ({"ids": np.zeros((2, 6), np.int32), "values": np.ones((2, 1))}, "values must have 6 slots"),
    ],
)
def test_a_bad_batch_is_named(layer, batch, message):
    with pytest.raises(InputError, match=message):
        layer(batch)
