"""Slips that would otherwise give a worse model and no error. These also run on JAX."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfctr import FM, FeatureEmbedding, FeatureLayout, FMInteraction, InputError, Linear, metrics

LAYOUT = FeatureLayout([20, 30, 10])
IDS = np.random.default_rng(0).integers(0, LAYOUT.sizes, (64, 3), dtype=np.int32)
OFFSET, CLICKS = IDS + LAYOUT.offsets, (IDS[:, :1] % 2).astype("float32")


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = FM(LAYOUT, 2)

    def call(self, batch):
        return self.inner(batch)


def functional():
    inputs = LAYOUT.inputs()
    return keras.Model(inputs, FMInteraction()(FeatureEmbedding(LAYOUT, 2)(inputs)))


def sequential():
    return keras.Sequential([keras.Input((3,), dtype="int32"), FM(LAYOUT, 2)])


def compiled(model, loss="mse", **options):
    model.compile("sgd", loss, **options)
    return model


@pytest.mark.parametrize("build", [lambda: FM(LAYOUT, 2), functional, sequential, Subclassed])
def test_offset_ids_are_refused_by_every_way_in(build):
    model = compiled(build(), jit_compile=True)
    for use in (model.fit, model.evaluate, lambda x, _: model.predict(x), lambda x, _: model(x)):
        with pytest.raises(InputError, match='offset across fields: "field_1" takes 0 to 29'):
            use(OFFSET, CLICKS)


def test_offset_ids_are_found_in_a_dataset_a_generator_and_with_fields():
    dataset = tf.data.Dataset.from_tensor_slices(({"ids": OFFSET}, CLICKS)).batch(8)
    with_fields = {"ids": OFFSET[:, ::-1], "fields": np.tile([2, 1, 0], (64, 1))}
    model = compiled(FM(LAYOUT, 2))
    for data in (dataset, (batch for batch in dataset), with_fields):
        with pytest.raises(InputError, match="offset across fields"):
            model.predict(data)


def test_a_field_of_new_ids_can_be_predicted_but_not_trained_on():
    model, new = compiled(FM(LAYOUT, 2)), IDS + np.int32([1000, 0, 0])
    assert_allclose(model.predict(new, verbose=0), model(np.where(new < 1000, new, -1)), rtol=1e-6)
    with pytest.raises(InputError, match='Most ids lie outside their field: "field_0"'):
        model.fit(new, CLICKS)
    with pytest.raises(InputError, match="Most ids lie outside their field"):
        model.predict(IDS + 1000)


def test_strays_a_mark_for_padding_and_ids_that_the_model_maps_itself_pass():
    class Mapping(Subclassed):
        def call(self, ids):
            return self.inner(ids - LAYOUT.offsets)

    class OwnStep(Subclassed):
        def predict_step(self, *arguments):  # On JAX, the model's state comes first.
            return super().predict_step(*arguments[:-1], arguments[-1] - LAYOUT.offsets)

    ids = IDS.copy()
    ids[:3, 0], ids[4:, 2] = [20, 21, 500], 10
    compiled(FM(LAYOUT, 2)).fit(ids, CLICKS, verbose=0)
    mapping, own = Mapping(), OwnStep()
    own(IDS)
    assert_allclose(mapping.predict(OFFSET, verbose=0), mapping.inner(IDS), rtol=1e-6)
    assert_allclose(own.predict(OFFSET, verbose=0), own(IDS), rtol=1e-6)


def test_the_check_takes_no_rows_from_a_stream():
    model = FM(LAYOUT, 2)
    generator, shared = (((part,) for part in np.split(IDS, 4)) for _ in range(2))
    spec = (tf.TensorSpec((None, 3), tf.int32),)
    for stream in (generator, tf.data.Dataset.from_generator(lambda: shared, output_signature=spec)):
        assert_allclose(model.predict(stream, verbose=0), model(IDS), rtol=1e-6)


@pytest.mark.parametrize("key", ["value", "Values", "vals", "feat_value", "field", "sample_weight"])
def test_a_misspelt_key_is_refused(key):
    for model in (FM(LAYOUT, 2), functional()):
        with pytest.raises(InputError, match=f'"{key}" would be ignored'):
            model.predict({"ids": IDS, key: np.ones_like(IDS)})


def test_keys_for_other_parts_of_a_model_pass():
    model = FM(LAYOUT, 2)
    assert_allclose(model({"ids": IDS, **dict.fromkeys(["dense", "valid", "id"], CLICKS)}), model(IDS))
    batch, value = LAYOUT.inputs(), keras.Input((1,), name="value")
    larger = keras.Model({**batch, "value": value}, model(batch) + value)
    assert_allclose(larger({"ids": IDS, "value": CLICKS}), model(IDS) + CLICKS)


@pytest.mark.parametrize("kind", [metrics.AUC, metrics.LogLoss, metrics.Calibration])
def test_a_metric_on_logits_is_refused(kind):
    model, loss = Linear(LAYOUT, activation=None), keras.losses.BinaryCrossentropy(from_logits=True)
    with pytest.raises(InputError, match=r"The loss takes logits.*from_logits=True"):
        compiled(model, loss, weighted_metrics=[kind()]).fit(IDS, CLICKS)
    model.bias.assign([-3.0])
    with pytest.raises(InputError, match=r"outside 0 to 1.*from_logits=True"):
        compiled(model, metrics=[kind()], jit_compile=True).evaluate(IDS, CLICKS, verbose=0)
    found = compiled(model, loss, metrics=[kind(from_logits=True)]).evaluate(IDS, CLICKS, verbose=0)[1]
    assert_allclose(found, kind()(CLICKS, keras.ops.sigmoid(model(IDS))), rtol=1e-5)
