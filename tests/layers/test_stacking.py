import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import oracles
from tests.batches import LAYOUT, labels, random_batch, random_model
from tfctr import FeatureEmbedding, FMInteraction, InputError
from tfctr.optimizers import SparseAdam


@pytest.fixture(scope="module")
def stacked():
    inputs, inner = LAYOUT.inputs(), random_model("ffm", activation=None)
    return keras.Model(inputs, inner(inputs)), inner


@pytest.mark.parametrize("keys", [["ids"], ["ids", "values"], ["ids", "fields"], ["ids", "values", "fields"]])
def test_a_functional_model_takes_batches_with_or_without_values_and_fields(stacked, keys):
    (model, inner), batch = stacked, random_batch(keys)
    assert_allclose(model.predict(batch, verbose=0), oracles.score(inner, batch), atol=1e-5)


def test_a_functional_model_takes_bare_ids(stacked):
    (model, inner), batch = stacked, random_batch(["ids"])
    assert_allclose(model(batch["ids"]), oracles.score(inner, batch), atol=1e-5)


def test_a_required_input_stays_required():
    inputs = {"ids": LAYOUT.inputs()["ids"], "values": keras.Input((6,), name="values")}
    with pytest.raises(ValueError, match=r"values|should be tensors"):
        keras.Model(inputs, random_model("fm")(inputs))(random_batch(["ids"]))


def test_a_stacked_model_trains_saves_and_loads(tmp_path):
    inputs = LAYOUT.inputs()
    pooled = FMInteraction(reduce=False)(FeatureEmbedding(LAYOUT, 4, l2=1e-4, seed=0)(inputs))
    score = keras.layers.Dense(1)(pooled) + random_model("linear", activation=None)(inputs)
    model, batch = keras.Model(inputs, keras.layers.Activation("sigmoid")(score)), random_batch()
    model.compile(SparseAdam(0.05), "binary_crossentropy")
    losses = model.fit(batch, labels(), epochs=8, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    model.save(tmp_path / "model.keras")
    assert_allclose(keras.models.load_model(tmp_path / "model.keras")(batch), model(batch))


def test_a_subclassed_model_works_under_mixed_precision_and_loads(tmp_path):
    class Custom(keras.Model):
        def __init__(self, **config):
            super().__init__(**config)
            self.embedding = FeatureEmbedding([1000, 1000], 4, init_scale=1.0, seed=0, dtype="mixed_bfloat16")
            self.pairs = FMInteraction(dtype="mixed_bfloat16")

        def call(self, batch):
            return self.pairs(self.embedding(batch))

    model = Custom(dtype="mixed_bfloat16")
    table = model.embedding.table.numpy()
    assert_allclose(model(np.array([[999, 257]]))[0, 0], table[999] @ table[1257], atol=0.03)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", custom_objects={"Custom": Custom})
    assert_allclose(loaded(np.array([[999, 257]])), model(np.array([[999, 257]])))


def test_a_sequential_model_that_would_round_ids_says_what_to_do():
    with pytest.raises(InputError, match="start a Sequential model with"):
        keras.Sequential([FeatureEmbedding([5, 5], 2), FMInteraction()])(np.array([[1, 2]]))
