"""One check each that every task, model and kind of column must pass."""

import json

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfctr
from tests.extending import own
from tfctr.models.kind import Log, kind_of
from tfctr.registry import FEATURES, MODELS, TASKS
from tfctr.saved_model.example_parser import parse_examples
from tfctr.saved_model.warmup import requests_for
from tfctr.serving.columns import generated_rows, request_columns
from tfctr.serving.descriptions import describe_inputs, schema_of_inputs
from tfctr.tasks.retrieval import Retrieval
from tfctr.training import defaults
from tfctr.training.building import Builder


@pytest.mark.parametrize(
    "task",
    [*(TASKS[name]() for name in TASKS if not TASKS[name].has_named_classes), Retrieval()],
    ids=lambda t: type(t).__name__,
)
def test_a_task(task):
    random = np.random.default_rng(0)
    labels = task.label_reader()(pa.array(["1", "0", "0", "0"] * 100)).to_numpy()
    chunk = {"labels": labels, "groups": np.arange(400) // 4}
    good = (labels - 1 + random.normal(0, 0.1, 400)).astype(np.float32)
    good += task.shift_for_mean(good, None, 0.25)
    assert np.mean(task.link(good)) == pytest.approx(0.25, abs=1e-4)
    assert (task.slope(good.astype(np.float64)) > 0).all()
    assert task.link(good).argsort().tolist() == good.argsort().tolist()

    def judged(scores):
        scored = {**chunk, "predictions": task.link(scores)}
        variable = tf.Variable(scores[:, None])
        with tf.GradientTape() as tape:
            training_loss = task.summed_loss(tf.constant(task.targets(chunk)), variable, None)
        assert tf.reduce_mean(tf.convert_to_tensor(tape.gradient(training_loss, variable))[labels > 0]) < 0
        assert np.isfinite(list(task.measures(scored).values())).all()
        assert set(task.shares) <= set(task.measures(scored)) | {"recall@10"}
        return float(training_loss), task.loss(scored), task.importance_loss(scored)

    assert np.less(judged(good), judged(random.permutation(good))).all()


@pytest.fixture(scope="module")
def encoder():
    schema = tfctr.Schema(
        features=[
            tfctr.Categorical("a"),
            tfctr.MultiValued("b"),
            tfctr.Numeric("c"),
            tfctr.Sequence("d", shares="a"),
        ]
    )
    encoder = tfctr.FeatureEncoder(schema)
    encoder.adapt([generated_rows(schema, 50)])
    return encoder


@pytest.mark.parametrize("name", list(MODELS))
def test_a_model(name, encoder):
    kind, builder = kind_of(name), Builder(encoder)
    for rows in (1000, 10**8):
        settings = defaults.resolve(tfctr.Settings(model=name), TASKS["binary"](), builder, rows, False)
        assert settings.learning_rate > 0 and settings.l2 > 0
        assert kind.is_worth_trying(settings, Log(encoder.layout, rows, True, False)) in (True, False)
    settings = tfctr.Settings(**{**settings.get_config(), "precision": None})
    model, batch = (
        builder.build(settings),
        encoder.completed(encoder.encode(generated_rows(encoder.schema, 7))),
    )
    assert [w.numpy().tolist() for w in builder.build(settings).weights] == [
        w.numpy().tolist() for w in model.weights
    ]
    assert builder.memory_needed(settings) > 0

    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.1, weight.shape))
    with tf.GradientTape() as tape:
        scores = model(batch, training=True)
    assert scores.shape == (7, 1) and scores.dtype == tf.float32
    assert all(gradient is not None for gradient in tape.gradient(scores, model.trainable_weights))
    assert_allclose(model({key: x[2:3] for key, x in batch.items()}), model(batch)[2:3], atol=1e-5)

    copy = keras.saving.deserialize_keras_object(
        json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
    )
    copy.set_weights(model.get_weights())
    assert_allclose(copy(batch), model(batch), atol=1e-6)


EXAMPLES = [
    tfctr.Categorical("x"),
    tfctr.Categorical("x", hash_buckets=7),
    tfctr.SparseRow("x"),
    tfctr.SparseRow("x", field_aware=False),
    *(tfctr.Numeric("x", encoding) for encoding in ("quantile", "log_square", "piecewise", "value")),
    tfctr.MultiValued("x", separator=";", weighted=True),
    tfctr.Sequence("x"),
    tfctr.Vector("x", 3),
    tfctr.Timestamp("x", parts=["hour", "weekday", "period"]),
    own.Bearing("x", full_turn=400),
]


def test_every_kind_of_column_has_an_example():
    assert {feature.kind for feature in EXAMPLES} >= set(FEATURES.built_in)


@pytest.mark.parametrize("feature", EXAMPLES, ids=lambda feature: feature.kind)
def test_a_kind_of_column(feature, tmp_path):
    schema = tfctr.Schema(features=[feature])
    schema.save(tmp_path / "schema.toml")
    assert tfctr.Schema.load(tmp_path / "schema.toml") == schema
    assert schema_of_inputs(describe_inputs(schema))["x"].written_as == feature.written_as

    rows = generated_rows(schema, 200, missing=0.2)
    sent = request_columns(rows, schema)
    [read] = tfctr.data.read(pa.table(rows), schema)
    assert_array_equal(feature.to_numpy(read["x"]), sent["x"])

    whole, first, second = (feature.counter() for _ in range(3))
    for counter, part in ((whole, read), (first, read[:70]), (second, read[70:])):
        counter.update(part["x"])
    first.merge(second)
    assert first.result(200) == whole.result(200) and 0.1 < whole.result(200)["missing"] < 0.3

    encoder = tfctr.FeatureEncoder(schema)
    encoder.adapt([read])
    encoder.save(tmp_path)
    expected, layout = encoder.completed(encoder.encode(read)), encoder.layout
    fields = expected.get("fields", layout.slot_fields)
    assert np.all((expected["ids"] >= -1) & (expected["ids"] < layout.sizes[fields]))
    assert np.isfinite(expected["values"]).all()
    examples = next(r for r in requests_for(sent, schema) if r.signature == "examples").inputs["examples"]
    for batch in (
        tfctr.FeatureEncoder.load(tmp_path)(sent),
        encoder.encode_shared(sent)[0],
        encoder(parse_examples(tf.constant(examples), [feature])),
    ):
        for key, values in encoder.completed(batch).items():
            assert_allclose(values, expected[key], atol=1e-6)
