import contextlib
import errno
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import tfctr
from tests.serving import logs
from tests.serving.logs import COLUMNS, keras_predictions
from tests.serving.test_versions import listing
from tfctr.errors import GateError, InputError, TfctrError
from tfctr.saved_model import bulk_scorer, exporter
from tfctr.saved_model.pairing import check_pair
from tfctr.saved_model.runtime_process import RuntimeProcess
from tfctr.serving.metadata import assets_path, read_metadata


def stored_shapes(version):
    return dict(tf.train.list_variables(str(version / "variables" / "variables")))


@keras.saving.register_keras_serializable("tests")
class Towers(keras.Model):
    """Makes its Dense weights on the first call, and leaves `scale` out of its config."""

    def __init__(self, layout, scale=1.0, **kwargs):
        super().__init__(**kwargs)
        self.embedding, self.dense, self.scale = (
            tfctr.FeatureEmbedding(layout, 3),
            keras.layers.Dense(1),
            scale,
        )

    def call(self, batch):
        return self.dense(keras.ops.sum(self.embedding(batch), axis=1)) * self.scale

    def get_config(self):
        return {"layout": self.embedding.layout.get_config()}


def functional(layout, last=None):
    inputs = layout.inputs()
    pairs = tfctr.FMInteraction(reduce=False)(tfctr.FeatureEmbedding(layout, 3)(inputs))
    joined = keras.layers.Concatenate()(
        [keras.layers.BatchNormalization()(pairs), tfctr.FM(layout, 2, activation=None)(inputs)]
    )
    output = keras.layers.Dense(1, activation="sigmoid")(keras.layers.Dropout(0.5)(joined))
    return keras.Model(inputs, last(output) if last else output)


def sequential(layout):
    layers = [tfctr.FeatureEmbedding(layout, 3), tfctr.FMInteraction(), keras.layers.Activation("sigmoid")]
    return keras.Sequential([keras.Input((layout.num_slots,), dtype="int32"), *layers])


def subclassed(layout, **options):
    model = Towers(layout, **options)
    model({"ids": np.zeros((1, layout.num_slots), np.int32)})
    return model


def prepared(model):
    for weight in logs.randomized(model).weights:
        if weight.name == "moving_variance":
            weight.assign(keras.ops.abs(weight) + 0.5)
    return model


def own_predictions(model, encoder):
    batch = encoder(logs.served(encoder))
    return np.ravel(model(batch["ids"] if isinstance(model, keras.Sequential) else batch))


@pytest.mark.parametrize("build", [functional, sequential, subclassed])
def test_a_users_own_model_is_served_and_restored(build, small_encoder, runtime, tmp_path):
    model = prepared(build(small_encoder.layout))
    expected = own_predictions(model, small_encoder)
    runtime.load(tfctr.export(model, small_encoder, tmp_path, validate=False))
    assert_allclose(runtime.run("rank", logs.served(small_encoder))["prediction"], expected, atol=1e-5)
    assert_allclose(own_predictions(*tfctr.restore(tmp_path)), expected, atol=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda layout: functional(layout, keras.layers.Lambda(lambda x: x / 2)),
        lambda layout: subclassed(layout, scale=3.0),
    ],
    ids=["lambda", "incomplete config"],
)
def test_a_model_that_cannot_be_rebuilt_is_refused_by_restore_and_still_predicts(
    build, small_encoder, tmp_path
):
    model = prepared(build(small_encoder.layout))
    tfctr.export(model, small_encoder, tmp_path, validate=False)
    with pytest.raises(InputError, match="cannot be rebuilt"):
        tfctr.restore(tmp_path)
    assert_allclose(tfctr.load(tmp_path).predict(COLUMNS), own_predictions(model, small_encoder), atol=1e-6)


def test_a_trained_mixed_precision_model_is_exported_in_float32_with_each_weight_once(
    small_encoder, runtime, tmp_path
):
    layout = small_encoder.layout
    model = logs.randomized(tfctr.DeepFM(layout, 5, (7,), dtype="mixed_bfloat16"))
    model.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
    model.optimizer.build(model.trainable_weights)
    version = tfctr.export(model, small_encoder, tmp_path, validate=False)
    assert model.hidden_layers[0].compute_dtype == "bfloat16"
    stored = [shape for key, shape in stored_shapes(version).items() if "vocabularies" not in key and shape]
    assert sorted(stored) == sorted(list(weight.shape) for weight in model.weights)

    plain = tfctr.DeepFM(layout, 5, (7,))
    plain.set_weights(model.get_weights())
    expected = keras_predictions(plain, small_encoder)
    runtime.load(version)
    assert_allclose(
        runtime.run("serving_default", logs.served(small_encoder))["prediction"], expected, atol=1e-6
    )
    restored, _ = tfctr.restore(version)
    assert not restored.compiled
    assert_allclose(keras_predictions(restored, small_encoder), expected, atol=1e-6)


def test_an_unseen_category_gets_the_row_that_rare_values_trained(tmp_path):
    schema = tfctr.Schema(label="click", features=[tfctr.Categorical("site", min_count=2)])
    log = {"site": ["common"] * 100 + [f"rare{i}" for i in range(100)], "click": [0] * 100 + [1] * 100}
    encoder = logs.fitted(schema, log)
    model = tfctr.FM(encoder.layout, 2)
    model.compile(tfctr.optimizers.SparseAdam(0.5), "binary_crossentropy")
    model.fit(
        encoder({"site": log["site"]}),
        np.array(log["click"], "float32"),
        10,
        shuffle=False,
        epochs=3,
        verbose=0,
    )
    tfctr.export(model, encoder, tmp_path, validate=False)
    common, rare, unseen, other = tfctr.load(tmp_path).predict({"site": ["common", "rare1", "new", "newer"]})
    assert common < 0.1 < 0.9 < rare == unseen == other


def test_a_moved_export_and_a_keras_file_open_in_a_fresh_process(version, model, encoder, tmp_path):
    shutil.copytree(version, tmp_path / "moved here")
    model.save(tmp_path / "model.keras")
    code = (
        "import tfctr, keras; from numpy import nan\n"
        f"columns = {COLUMNS!a}\n"
        "model = keras.models.load_model('model.keras'); restored, encoder = tfctr.restore('moved here')\n"
        "print(*model(encoder(columns)).numpy().ravel(), *restored(encoder(columns)).numpy().ravel())\n"
        "print(*tfctr.load('moved here').predict(columns))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True
    ).stdout
    assert_allclose(
        np.array(printed.split(), float), np.tile(keras_predictions(model, encoder), 3), atol=1e-6
    )


def test_vocabularies_stay_outside_the_graph_and_metadata_is_kept(version):
    assert b"Oslo" not in (version / "saved_model.pb").read_bytes()
    metadata = read_metadata(version.parent)
    assert (metadata["metrics"], metadata["model_class"]) == ({"auc": 0.5}, "DeepFM")
    assert tfctr.Schema.from_config(metadata["schema"]) == logs.SCHEMA


def test_predictions_keep_their_order_across_slices_and_ignore_training_only_columns(version, model, encoder):
    predictor, log = tfctr.load(version), logs.log(20_000)
    batch = next(iter(tfctr.data.read(log, logs.SCHEMA)))
    expected = np.ravel(model(encoder.encode(batch.drop_columns("position"))))
    assert_allclose(predictor.predict(log)[: len(batch)], expected, atol=1e-6)
    assert_allclose(predictor.predict_batch(batch), expected, atol=1e-6)
    assert predictor.predict({name: [] for name in COLUMNS}).shape == (0,)


@pytest.mark.parametrize(
    "file",
    ["variables/variables.data-00000-of-00001", "assets.extra/vocabulary.parquet", "assets.extra/tfctr.json"],
)
def test_a_partial_copy_is_called_damaged(version, file, tmp_path):
    os.truncate(shutil.copytree(version, tmp_path / "1") / file, 10)
    with pytest.raises(InputError, match="Copy or export the version again"):
        tfctr.load(tmp_path)


def test_a_full_disk_leaves_no_version(small_encoder, tmp_path, monkeypatch):
    def no_space(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(exporter, "write_warmup", no_space)
    with pytest.raises(TfctrError, match="No space left"):
        tfctr.export(tfctr.Linear(small_encoder.layout), small_encoder, tmp_path)
    assert listing(tmp_path) == []


def test_bad_arguments_are_refused_before_anything_is_written(small_encoder, version, tmp_path):
    model, layout = tfctr.Linear(small_encoder.layout), small_encoder.layout
    (tmp_path / "file").touch()
    for cause, arguments, options in [
        ("float16 or int8", (model, small_encoder, tmp_path), {"quantize": "int4"}),
        ("1 or more", (model, small_encoder, tmp_path), {"keep": 0}),
        ("was built for", (tfctr.Linear([3, 3, 3]), small_encoder, tmp_path), {}),
        ("is one version", (model, small_encoder, version), {}),
        ("not a folder", (model, small_encoder, tmp_path / "file"), {}),
        ("one number a row", (functional(layout, keras.layers.Dense(2)), small_encoder, tmp_path), {}),
    ]:
        with pytest.raises(InputError, match=cause):
            tfctr.export(*arguments, **options)
    assert listing(tmp_path) == ["file"]


@pytest.mark.parametrize("build", [tfctr.FM, functional, sequential, subclassed])
def test_another_encoder_of_the_same_sizes_is_refused(build, small_encoder, tmp_path):
    log, schema = logs.log(), logs.SMALL_SCHEMA
    model = build(small_encoder.layout)
    for name, other in [("user", log["user"] + 10), ("user", 9 - log["user"]), ("a b", log["a b"] * 2)]:
        encoder = logs.fitted(schema, log | {name: other})
        assert encoder.layout == small_encoder.layout
        with pytest.raises(InputError, match=f'another encoder: the ids of "{name}"'):
            tfctr.export(model, encoder, tmp_path)
    with pytest.raises(InputError, match="in the order user, a b"):
        layout = tfctr.FeatureLayout(small_encoder.layout.fields[::-1])
        check_pair(functional(small_encoder.layout), layout)
    assert listing(tmp_path) == []


def test_a_saved_model_knows_its_encoder_however_that_is_made_again(model, encoder, tmp_path):
    model.save(tmp_path / "model.keras")
    encoder.save(tmp_path)
    saved = keras.models.load_model(tmp_path / "model.keras")
    for same in (tfctr.FeatureEncoder.load(tmp_path), logs.fitted(logs.SCHEMA, logs.log())):
        check_pair(saved, same.layout)
    check_pair(tfctr.FM(encoder.layout.sizes), encoder.layout)  # Plain sizes say nothing about the ids.
    with pytest.raises(InputError, match="another encoder"):
        check_pair(saved, logs.fitted(logs.SCHEMA, logs.log() | {"user": logs.log()["user"] + 10}).layout)


def test_a_keras_file_of_the_first_release_is_exported(tmp_path):
    release = Path(__file__).parents[1] / "released" / "fcba2b3"
    encoder = tfctr.FeatureEncoder.load(release / "exports/binary/1/assets.extra")
    model = keras.models.load_model(release / "keras/stacked.keras")
    assert tfctr.export(model, encoder, tmp_path, validate=False).name == "1"


def test_an_export_leaves_someone_elses_files_alone(small_encoder, tmp_path):
    (tmp_path / "labels.json").write_text('["cat", "dog"]')
    version = tfctr.export(tfctr.Linear(small_encoder.layout), small_encoder, tmp_path, validate=False)
    assert version.name == "1" and (tmp_path / "labels.json").read_text() == '["cat", "dog"]'


class Through(keras.layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: tf.ensure_shape(tf.py_function(lambda x: x, [x], tf.float32), x.shape), "PyFunc"),
        (lambda x: x - tf.reduce_mean(x), "differs from the Keras model"),
        (lambda x: x * np.nan, "NaN"),
    ],
)
def test_a_version_that_fails_in_the_runtime_is_never_published(function, cause, small_encoder, tmp_path):
    model = logs.randomized(
        keras.Sequential(
            [keras.Input((3,), dtype="int32"), *sequential(small_encoder.layout).layers, Through(function)]
        )
    )
    with pytest.raises(GateError, match=cause):
        tfctr.export(model, small_encoder, tmp_path)
    assert listing(tmp_path) == []


def test_a_layer_compiled_with_xla_is_exported_without(small_encoder, tmp_path):
    layers = [
        *sequential(small_encoder.layout).layers,
        Through(tf.function(lambda x: x / 2, jit_compile=True)),
    ]
    version = tfctr.export(
        keras.Sequential([keras.Input((3,), dtype="int32"), *layers]), small_encoder, tmp_path, validate=False
    )
    assert b"_XlaMustCompile" not in (version / "saved_model.pb").read_bytes()


_SERVER = """#!{python}
import pathlib, sys, time
sys.path.insert(0, {root!r})
import tfctr
from tests.serving.stand_in import StandIn
flags = dict(argument[2:].split("=") for argument in sys.argv[1:])
pathlib.Path({marker!r}).write_text(flags["port"])
version = pathlib.Path(flags["model_base_path"], "1")
server = StandIn(version, flags["model_name"], "unix:" + flags["grpc_socket_path"])
time.sleep(60)
"""


def test_a_server_on_the_path_does_the_validating(small_encoder, tmp_path, monkeypatch):
    binary, marker, model = (
        tmp_path / "tensorflow_model_server",
        tmp_path / "port",
        tfctr.Linear(small_encoder.layout),
    )
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    (deep := tmp_path / ("x" * 99)).mkdir()  # Too long for a socket's path.
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    binary.write_text("#!/bin/sh\necho Op type not registered; exit 1")
    binary.chmod(0o755)
    with pytest.raises(GateError, match=r"tensorflow_model_server.*Op type not registered"):
        tfctr.export(model, small_encoder, tmp_path / "ctr")
    binary.write_text(
        _SERVER.format(python=sys.executable, root=str(Path(__file__).parents[2]), marker=str(marker))
    )
    assert tfctr.export(logs.randomized(model), small_encoder, tmp_path / "ctr").name == "1"
    assert marker.read_text() == "0"


@pytest.mark.parametrize(
    ("kind", "bytes_a_row", "error"), [("int8", 16 + 2, 0.5 / 127), ("float16", 32, 2**-11)]
)
def test_quantized_tables_are_small_close_and_the_same_everywhere(
    kind, bytes_a_row, error, small_encoder, runtime, tmp_path
):
    model = logs.randomized(tfctr.FM(small_encoder.layout, 16))
    table = (
        model.embedding.table.numpy()
        * np.logspace(-3, 0, small_encoder.layout.num_rows, dtype="float32")[:, None]
    )
    table[0] = 0
    model.embedding.table.assign(table)
    before = keras_predictions(model, small_encoder)
    version = tfctr.export(model, small_encoder, tmp_path, quantize=kind, validate=kind == "int8")
    assert_array_equal(keras_predictions(model, small_encoder), before)

    reader = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    stored = sum(
        reader.get_tensor(key).nbytes
        for key in stored_shapes(version)
        if key.startswith(("weights", "other"))
    )
    assert (
        stored == len(table) * (bytes_a_row + 2) + 3 * 4
    )  # With the first-order weights, bias and calibration.
    restored, _ = tfctr.restore(version)
    assert (
        np.abs(restored.embedding.table.numpy() - table).max(axis=1)
        <= 1.01 * error * np.abs(table).max(axis=1)
    ).all()
    runtime.load(version)
    found = runtime.run("serving_default", logs.served(small_encoder))["prediction"]
    assert_allclose(found, keras_predictions(restored, small_encoder), atol=1e-6)


def test_int8_costs_under_a_thousandth_of_auc_on_criteo(real_data, tmp_path):
    schema, test = tfctr.data.presets.CRITEO, real_data / "criteo" / "test.tsv"
    rows = tfctr.data.read(real_data / "criteo" / "train.tsv", schema)
    encoder = logs.fitted(schema, rows)
    model = tfctr.FM(encoder.layout, 16, seed=0)
    model.compile(tfctr.optimizers.SparseAdam(0.003), "binary_crossentropy")
    model.fit(encoder.dataset(rows, 512), verbose=0, shuffle=False)
    tfctr.export(model, encoder, tmp_path, quantize="int8", validate=False)
    held_out = tfctr.data.read(test, schema)
    labels = np.concatenate([batch[tfctr.data.LABEL] for batch in held_out])
    full = roc_auc_score(labels, np.concatenate([model(encoder.encode(batch))[:, 0] for batch in held_out]))
    small = roc_auc_score(labels, tfctr.load(tmp_path).predict(test))
    assert full > 0.7
    assert abs(full - small) < 0.001


def test_a_table_beyond_the_range_of_float16_is_stored_in_full(small_encoder, tmp_path):
    model = tfctr.Linear(small_encoder.layout, activation=None)
    model.linear_embedding.table.assign(np.full(model.linear_embedding.table.shape, 1e5))
    tfctr.export(model, small_encoder, tmp_path, quantize="float16", validate=False)
    assert tfctr.load(tmp_path).predict(COLUMNS).tolist() == [3e5] * 4


def test_extra_files_travel_with_a_version_and_old_versions_are_pruned(small_encoder, tmp_path):
    (tmp_path / "report.html").write_text("hello")
    files, model = {"report.html": tmp_path / "report.html"}, tfctr.Linear(small_encoder.layout)
    tfctr.export(
        model, small_encoder, tmp_path / "ctr", validate=False, extra_files=files, metadata={"rows": 5}
    )
    exporter.export_again(tmp_path / "ctr", validate=False, keep=1)
    assert [path.name for path in (tmp_path / "ctr").iterdir() if path.is_dir()] == ["2"]
    assert (assets_path(tmp_path / "ctr") / "report.html").read_text() == "hello"
    assert read_metadata(tmp_path / "ctr")["rows"] == 5


def test_a_printed_list_in_a_request_is_refused_and_not_misread(tmp_path):
    features = [tfctr.MultiValued("plain"), tfctr.MultiValued("tags", separator=",", bracketed=True)]
    encoder = tfctr.FeatureEncoder(schema := tfctr.Schema(features=features))
    encoder.adapt(tfctr.data.read({"plain": ["['a', 'b']"], "tags": ["[a, b]"]}, schema))
    joined = {"plain": ["a|b"], "tags": ["a,b"]}
    with contextlib.closing(RuntimeProcess()) as runtime:
        runtime.load(tfctr.export(tfctr.Linear(encoder.layout), encoder, tmp_path, validate=False))
        assert runtime.run("serving_default", joined)["prediction"].shape == (1,)
        for name, text in [("plain", "['a', 'b']"), ("tags", "[a, b]"), ("tags", "WrappedArray(a, b)")]:
            with pytest.raises(RuntimeError, match=f"column {name} takes its items joined by"):
                runtime.run("serving_default", {**joined, name: [text]})


def test_a_long_logs_predictions_from_the_kernel_are_the_graphs(small_encoder, tmp_path, monkeypatch):
    model = logs.randomized(tfctr.FFM(small_encoder.layout))
    model.calibration.assign([0.7, -0.3])
    predictor, rows = tfctr.load(tfctr.export(model, small_encoder, tmp_path)), logs.log()
    expected = predictor.predict(rows)
    assert "_solver" not in vars(predictor._scorer)
    monkeypatch.setattr(bulk_scorer, "GRAPH_NUMBERS", 0)
    monkeypatch.setattr(bulk_scorer, "_FEWEST_ROWS", 1)
    np.testing.assert_allclose(predictor.predict(rows), expected, atol=1e-5)
    assert "_solver" in vars(predictor._scorer)
