"""Every signature, run in the C++ runtime, against the Keras model."""

import contextlib
import dataclasses
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import tfctr
from tests.serving import logs
from tests.serving.logs import COLUMNS, keras_predictions
from tests.serving.stand_in import signatures_of
from tfctr.models.candidates import rank_candidates
from tfctr.saved_model.example_parser import parse_examples
from tfctr.saved_model.runtime_process import RuntimeProcess


def example(features):
    """Values take their list type as they do in the REST API."""
    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        for value in values if isinstance(values, list) else [values]:
            kind = {str: feature.bytes_list, float: feature.float_list, int: feature.int64_list}[type(value)]
            kind.value.append(value.encode() if isinstance(value, str) else value)
    return message.SerializeToString()


EXAMPLES = [
    example(features)
    for features in (
        {
            **{"user": "7", "a b": 0.5, "a_b": -1.0, "城市": "北京", "class": ["x", "y"]},
            **{"self": [0.1, 0.2, 0.3], "Time": 1_700_003_599, "time": ["p:1", "q:3"], "click": 1},
        },
        {"class": []},
        {name: values[2] for name, values in COLUMNS.items()} | {"Time": 0},
        {
            **{"user": 3, "a b": 3, "a_b": 2, "城市": "Oslo", "class": "z"},
            **{"self": [1, 2, 3], "Time": 1_700_003_600, "time": "q:0.5"},
        },
    )
]


def assert_close(found, expected):
    assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def expected(model, encoder):
    predictions = keras_predictions(model, encoder)
    assert np.diff(np.sort(predictions)).min() > 1e-3
    return predictions


@pytest.fixture(scope="module")
def loaded(version):
    """A runtime of its own, since loading takes longer than the many small tests that use it."""
    with contextlib.closing(RuntimeProcess()) as process:
        process.load(version)
        yield process


def test_a_row_gives_one_number_through_every_path_alone_or_in_a_batch(runtime, version, expected):
    runtime.load(version)
    predictor = tfctr.load(version)
    for rows in [slice(None), *(slice(i, i + 1) for i in range(4))]:
        columns, examples = {name: values[rows] for name, values in COLUMNS.items()}, EXAMPLES[rows]
        classified = runtime.run("classify", {"inputs": examples})
        assert classified["classes"].tolist() == [[b"0", b"1"]] * len(examples)
        for found in (
            predictor.predict(columns),
            runtime.run("serving_default", columns)["prediction"],
            runtime.run("rank", columns)["prediction"],
            runtime.run("examples", {"examples": examples})["prediction"],
            runtime.run("regress", {"inputs": examples})["outputs"],
            classified["scores"][:, 1],
            1 - classified["scores"][:, 0],
        ):
            assert found.shape == expected[rows].shape
            assert_close(found, expected[rows])


def test_one_user_and_500_candidates_are_one_request(runtime, version, model, encoder):
    runtime.load(version)
    shared = {name: COLUMNS[name][:1] for name in ("user", "a_b", "class", "self", "Time")}
    candidates = {name: values * 125 for name, values in COLUMNS.items() if name not in shared}
    full = candidates | {name: values * 500 for name, values in shared.items()}
    assert_close(
        runtime.run("rank", shared | candidates)["prediction"], keras_predictions(model, encoder, full)
    )
    with pytest.raises(RuntimeError, match=r"column a b must .* once if all candidates share it"):
        runtime.run("rank", shared | candidates | {"a b": [1.0, 2.0]})


@pytest.mark.parametrize(
    "build",
    [
        lambda layout: tfctr.FM(layout, 3),
        lambda layout: tfctr.DeepFM(layout, 3, (5,), head="concat"),
        lambda layout: tfctr.DeepFM(layout, 3, (5, 4), activation=None),
    ],
)
@pytest.mark.parametrize("slots", [(1, 1, 1), (1, 3, 2)])
def test_working_on_shared_fields_once_changes_no_score(build, slots):
    layout = tfctr.FeatureLayout(tfctr.Field(f"f{i}", 5, width) for i, width in enumerate(slots))
    model, random = logs.randomized(build(layout)), np.random.default_rng(0)
    for shared_fields in itertools.product([False, True], repeat=3):
        shared, shape = np.array(shared_fields)[layout.slot_fields], (6, layout.num_slots)
        batch = {"ids": random.integers(-1, 5, shape, np.int32), "values": random.random(shape, np.float32)}
        batch = {key: tf.constant(np.where(shared, x[:1], x)) for key, x in batch.items()}
        for given in (batch, {"ids": tf.abs(batch["ids"])}):  # Without values there is no padding.
            assert_close(rank_candidates(model, given, tf.constant(shared), predict=None), model(given)[:, 0])


def test_no_shape_of_request_brings_the_runtime_down(runtime, version):
    runtime.load(version)
    nothing = {name: np.array(values)[:0] for name, values in COLUMNS.items()}
    assert runtime.run("serving_default", nothing)["prediction"].shape == (0,)
    assert runtime.run("examples", {"examples": np.array([], object)})["prediction"].shape == (0,)
    for signature, inputs in [
        ("rank", nothing),
        ("serving_default", COLUMNS | {"user": ["7"]}),
        ("serving_default", COLUMNS | {"self": [[1.0]] * 4}),
        ("serving_default", COLUMNS | {"a b": [[1.0]] * 4}),
        ("examples", {"examples": [b"not an example"]}),
    ]:
        with pytest.raises(RuntimeError, match=r"^(?!The process ended)"):
            runtime.run(signature, inputs)


@pytest.mark.parametrize("signature", ["serving_default", "rank"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_of_the_wrong_shape_is_named(signature, name, loaded):
    values = COLUMNS[name]
    for wrong in (values[0], [[value] for value in values], [values], values[:3], values[:0]):
        with pytest.raises(RuntimeError, match=f"column {name}[ .]"):
            loaded.run(signature, COLUMNS | {name: wrong})


def test_the_first_of_several_wrong_columns_is_named(loaded):
    scalars = {name: np.ravel(values)[0] for name, values in COLUMNS.items()}
    for signature in ("serving_default", "rank"):
        for names in (["a_b", "城市"], ["user", "a b"], ["self", "time"], list(COLUMNS)):
            with pytest.raises(RuntimeError, match=f"The column {names[0]} must"):
                loaded.run(signature, COLUMNS | {name: scalars[name] for name in names})
    with pytest.raises(RuntimeError, match=r"column class .* one string \(its items joined by ,\)"):
        loaded.run("serving_default", COLUMNS | {"class": [["x", "y"]] * 4})
    with pytest.raises(RuntimeError, match=r"column self .* a list of 3 numbers"):
        loaded.run("serving_default", COLUMNS | {"self": [[1.0]] * 4})


def test_json_booleans_in_an_example_get_the_ids_that_they_had_in_training(runtime, tmp_path):
    log = {
        "new": [True, False],
        "answer": ["true", "1"],
        "flags": [[True], [False, True]],
        "site": ["a", "b"],
    }
    features = [tfctr.MultiValued(name) if name == "flags" else tfctr.Categorical(name) for name in log]
    encoder = logs.fitted(tfctr.Schema(features=features), log)
    model = logs.randomized(tfctr.FM(encoder.layout, 2))
    runtime.load(tfctr.export(model, encoder, tmp_path, validate=False))
    # The REST API sends true as 1. A column that has the id "1" itself keeps it.
    sent = [dict.fromkeys(log, 1), {"new": 0, "answer": "true", "flags": [0, 1], "site": 0}]
    meant = {
        "new": ["true", "false"],
        "answer": ["1", "true"],
        "flags": ["true", "false|true"],
        "site": ["1", "0"],
    }
    scores = runtime.run("classify", {"inputs": list(map(example, sent))})["scores"]
    assert_close(scores[:, 1], keras_predictions(model, encoder, meant))


def stacked(layout, head, activation=None):
    inputs = layout.inputs()
    outputs = [build(layout, activation=activation)(inputs) for build in (tfctr.FM, tfctr.Linear)]
    return keras.Model(inputs, head(outputs))


def dense(activation):
    return lambda outputs: keras.layers.Dense(1, activation)(keras.layers.Concatenate()(outputs))


@pytest.mark.parametrize(
    ("head", "activation", "classes"),
    [
        (keras.layers.Add(), None, 1),
        (dense(None), "sigmoid", 1),
        (lambda outputs: outputs[0] * 100, "sigmoid", 1),
        (dense("sigmoid"), None, 2),
        (keras.layers.Average(), "sigmoid", 2),
    ],
    ids=["sum of logits", "logit of probabilities", "per cent", "sigmoid", "mean of probabilities"],
)
def test_classify_names_two_classes_only_for_probabilities(
    head, activation, classes, small_encoder, tmp_path
):
    model = stacked(small_encoder.layout, head, activation)
    for weight in model.weights:  # Small logits, which look like probabilities.
        weight.assign(np.full(weight.shape, 0.02))
    version = tfctr.export(model, small_encoder, tmp_path, validate=False)
    outputs = signatures_of(version)["classify"].outputs
    assert set(outputs) == ({"scores", "classes"} if classes == 2 else {"scores"})
    assert outputs["scores"].tensor_shape.dim[1].size == classes


def test_signatures_follow_the_servers_conventions(version):
    signatures = signatures_of(version)
    assert set(signatures["serving_default"].inputs) == set(signatures["rank"].inputs) == set(COLUMNS)
    for name, outputs in [("classify", {"classes", "scores"}), ("regress", {"outputs"})]:
        assert signatures[name].method_name == f"tensorflow/serving/{name}"
        assert (set(signatures[name].inputs), set(signatures[name].outputs)) == ({"inputs"}, outputs)


def test_warm_up_records_are_prediction_logs_that_hold_no_real_value(version):
    file = version / "assets.extra" / "tf_serving_warmup_requests"
    records = [PredictionLog.FromString(record.numpy()) for record in tf.data.TFRecordDataset(str(file))]
    requests = [getattr(record, record.WhichOneof("log_type")).request for record in records]
    assert {r.model_spec.signature_name: type(r).__name__ for r in requests} == {
        **dict.fromkeys(["serving_default", "rank", "examples"], "PredictRequest"),
        **{"classify": "ClassificationRequest", "regress": "RegressionRequest"},
    }
    assert set(requests[0].inputs) == set(COLUMNS)
    assert "user" in requests[-1].input.example_list.examples[0].features.feature
    assert b"Oslo" not in file.read_bytes()


@pytest.mark.parametrize(
    ("name", "value", "rule"),
    [
        ("user", 7.0, "one text or one integer"),
        ("user", ["7", "8"], "one text or one integer"),
        ("a b", "3", "one number"),
        ("Time", 1.7e9, "one integer"),
        ("self", [1.0, 2.0], "3 numbers"),
        ("class", [0.5], "texts or integers"),
    ],
)
def test_an_example_of_the_wrong_type_or_length_names_the_feature(name, value, rule):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"feature {name} takes {rule}"):
        parse_examples(tf.constant([EXAMPLES[0], example({name: value})]), logs.SCHEMA.served_features)


def test_an_example_overrides_the_context_that_the_server_puts_before_it():
    context = example({"user": "u", "城市": "Oslo"})
    merged = [context + example({"城市": "Lima", "class": [2**63 - 1, 5]}), context]
    columns = parse_examples(tf.constant(merged), logs.SCHEMA.served_features)
    assert [columns[name].numpy().tolist() for name in ("user", "城市", "class")] == [
        [b"u", b"u"],
        [b"Lima", b"Oslo"],
        [b"9223372036854775807,5", b""],
    ]


def test_examples_that_deepctr_wrote_parse_as_tensorflow_parses_them(real_data):
    records = next(
        iter(tf.data.TFRecordDataset(str(real_data / "formats/deepctr/criteo_sample.tr.tfrecords")).batch(50))
    )
    types = {"I1": tf.float32, "C26": tf.int64}
    wanted = tf.io.parse_example(records, {name: tf.io.FixedLenFeature([], t) for name, t in types.items()})
    found = parse_examples(records, tfctr.data.presets.CRITEO.features)
    assert found["I1"].numpy().tolist() == wanted["I1"].numpy().tolist()
    assert list(map(int, found["C26"].numpy())) == wanted["C26"].numpy().tolist()


@pytest.mark.parametrize(
    ("build", "task"),
    [
        (tfctr.Linear, "regression"),
        (lambda layout, **options: tfctr.DeepFM(layout, 2, (3,), head="concat", **options), "regression"),
        (lambda layout, **options: tfctr.Poly2(layout, 64, **options), "binary"),
        (lambda layout, **options: tfctr.FM(layout, 2, order=3, **options), "ranking"),
        (lambda layout, **options: tfctr.FFM(layout, 2, normalize=True, **options), "binary"),
    ],
)
def test_every_model_and_task_is_served_and_restored(build, task, runtime, tmp_path):
    encoder = logs.fitted(dataclasses.replace(logs.SMALL_SCHEMA, task=task, group="user"), logs.log())
    model = logs.randomized(build(encoder.layout, activation="sigmoid" if task == "binary" else None))
    runtime.load(tfctr.export(model, encoder, tmp_path, validate=False))
    expected, scores = (
        keras_predictions(model, encoder),
        runtime.run("classify", {"inputs": EXAMPLES})["scores"],
    )
    assert scores.shape == (4, 2 if task == "binary" else 1)
    assert_close(scores[:, -1], expected)
    assert_close(runtime.run("rank", logs.served(encoder))["prediction"], expected)
    assert_close(keras_predictions(*tfctr.restore(tmp_path)), expected)
    predictor, padded = tfctr.load(tmp_path), {"ids": np.array([[2, -1, 99]], np.int32)}
    assert_close(predictor.predict(COLUMNS), expected)
    assert_close(predictor.score(padded), model(padded)[:, 0])


@pytest.mark.parametrize("build", [tfctr.FM, tfctr.FFM, lambda layout: tfctr.DeepFM(layout, 2, (3,))])
def test_libffm_rows_are_served(build, runtime, tmp_path):
    lines = ["0:1:1 1:5:0.5", "0:2:1 2:7:2 1:5:1", "", "0:99:1 9:1:1"]
    encoder = logs.fitted(tfctr.Schema(features=[tfctr.SparseRow()]), {"features": lines[:2]})
    model = logs.randomized(build(encoder.layout))
    runtime.load(tfctr.export(model, encoder, tmp_path))
    expected = keras_predictions(model, encoder, {"features": lines})
    assert_close(runtime.run("serving_default", {"features": lines})["prediction"], expected)
    assert_close(tfctr.load(tmp_path).predict({"features": lines}), expected)


def test_the_runtime_fuses_no_product_of_a_plain_request(encoder, tmp_path):
    model = tfctr.DeepFM(encoder.layout, 4, (8, 8))
    version, v1 = tfctr.export(model, encoder, tmp_path, validate=False), tf.compat.v1
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(version)).signature_def["serving_default"]
        feeds = {tensor.name: COLUMNS[name] for name, tensor in signature.inputs.items()}
        options, run = v1.RunOptions(output_partition_graphs=True), v1.RunMetadata()
        session.run(signature.outputs["prediction"].name, feeds, options, run)
    products = [node.op for graph in run.partition_graphs for node in graph.node if "MatMul" in node.op]
    assert len(products) == 3 and not any("Fused" in op for op in products)
    assert not any("call" in vars(layer) for layer in model.hidden_layers)


def test_a_dense_layer_whose_activation_was_removed_is_served(encoder, tmp_path):
    inputs, last = encoder.layout.inputs(), keras.layers.Dense(1, activation="sigmoid")
    model = keras.Model(inputs, last(tfctr.FM(encoder.layout, 4, activation=None)(inputs)))
    last.activation = None
    served = tfctr.load(tfctr.export(model, encoder, tmp_path, validate=False)).predict(COLUMNS)
    assert_close(served, keras_predictions(model, encoder))
