"""A user's function as the model."""

import subprocess
import sys
import tempfile

import keras
import numpy as np
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose

import tfctr
from tests.logs import clicks, log, saved, shuffled
from tests.shortcuts import skip_signatures_and_report

pytestmark = pytest.mark.slow

TEST, CHANCES = clicks(2000, seed=9)
SOURCE = """import keras, tfctr

def build(layout):
    batch = layout.inputs()
    factors = tfctr.FeatureEmbedding(layout, 4)(batch)
    return keras.Model(batch, tfctr.FMInteraction()(factors))
"""


def pairs(layout, embedding_dim=4):
    batch = layout.inputs()
    return keras.Model(batch, tfctr.FMInteraction()(tfctr.FeatureEmbedding(layout, embedding_dim)(batch)))


def with_head(*make_layers):
    def build(layout):
        batch = layout.inputs()
        hidden = ops.reshape(tfctr.FeatureEmbedding(layout, 4)(batch), (-1, 4 * layout.num_slots))
        for make in make_layers:
            hidden = make()(hidden)
        return keras.Model(batch, hidden)

    return build


def train(model, rows=None, **options):
    options = {"search": False, "epochs": 8, "learning_rate": 0.03, **options}
    return tfctr.train(log(4000) if rows is None else rows, label="click", model=model, **options)


def assert_fits(result, least=0.9):
    predicted = result.predict(TEST)
    assert np.corrcoef(predicted, CHANCES)[0, 1] > least
    assert predicted.mean() == pytest.approx(CHANCES.mean(), rel=0.06)


def test_it_is_searched_reported_quantised_and_warm_started(tmp_path, caplog):
    output, day = tmp_path / "model", saved(log(4000, sites=16), tmp_path / "0.csv")
    with caplog.at_level("INFO", "tfctr"):
        first = train(pairs, day, output=output, search=True, quantize="int8", embedding_dim=6)
    assert "Searched " in caplog.text and "when a column is shuffled" in first.report.read_text("utf-8")
    assert isinstance(first.predictor.model.network.layers[-1], tfctr.FMInteraction)

    day = saved(log(4000, seed=1), tmp_path / "1.csv")
    with pytest.raises(tfctr.InputError, match=r"function .*:pairs.*Name it again"):
        tfctr.train(day, output=output, warm_start=output)
    second = tfctr.train(day, output=output, warm_start=output, model=pairs)
    assert second.settings.embedding_dim == 6 and len(second.predictor.encoder.vocabulary("site")) == 20
    assert_fits(second)


def test_a_sigmoid_at_the_end_is_not_applied_twice():
    hidden = lambda: layers.Dense(16, "relu")  # noqa: E731
    raw, squashed = (
        train(with_head(hidden, lambda a=a: layers.Dense(1, a)), epochs=12) for a in (None, "sigmoid")
    )
    assert_allclose(squashed.predict(TEST), raw.predict(TEST), atol=1e-3)
    assert_fits(squashed)


def test_dropout_and_batch_normalisation_act_only_in_training(tmp_path):
    stack = [lambda: layers.Dense(32), layers.BatchNormalization, layers.ReLU, lambda: layers.Dropout(0.2)]
    result = train(with_head(*stack, lambda: layers.Dense(1)), output=tmp_path / "model")
    assert_fits(result)
    assert_allclose(result.predict(TEST[:1]), result.predict(TEST)[:1], rtol=1e-5)
    [normalizer] = [x for x in result.predictor.model.network.layers if hasattr(x, "moving_variance")]
    assert not np.allclose(normalizer.moving_variance, 1, atol=0.1)


class Shrinking(layers.Layer):
    def call(self, scores):
        self.add_loss(100 * ops.mean(ops.square(scores)))
        return scores


@pytest.mark.parametrize(
    "head",
    [
        [lambda: layers.Dense(1), Shrinking],
        [lambda: layers.Dense(1, kernel_regularizer=keras.regularizers.L2(100))],
    ],
    ids=["add_loss", "regularizer"],
)
def test_added_losses_are_trained_on(head):
    free, held = (train(with_head(*stack), epochs=1) for stack in ([lambda: layers.Dense(1)], head))
    assert held.predict(TEST).std() < free.predict(TEST).std() / 3


def test_the_users_optimizer_and_callbacks_are_used():
    seen = []

    def note(epoch, logs):
        seen.append((type(watcher.model.optimizer).__name__, sorted(logs)))
        watcher.model.stop_training = epoch == 1

    watcher = keras.callbacks.LambdaCallback(on_epoch_end=note)
    result = train(pairs, optimizer=keras.optimizers.RMSprop(0.05), callbacks=[watcher], learning_rate=None)
    assert seen == [("RMSprop", ["loss", "val_loss"])] * 2
    assert result.settings.learning_rate == pytest.approx(0.05)


def test_editing_the_function_trains_anew_and_only_naming_it_runs_it(tmp_path, monkeypatch):
    skip_signatures_and_report(monkeypatch)
    file, rows, output = tmp_path / "mine.py", saved(log(2000), tmp_path / "log.csv"), tmp_path / "model"

    def was_trained(source):
        file.write_text(source)
        result = train(f"{file}:build", rows, output=output, force=True, epochs=2)
        return not next(timing for timing in result.timings if timing.component == "Trainer").cached

    assert [was_trained(text) for text in (SOURCE, SOURCE, SOURCE.replace(", 4", ", 5"))] == [
        True,
        False,
        True,
    ]

    file.write_text("raise SystemExit")
    (tmp_path / "settings.toml").write_text(f"model = '{file}:build'")
    with pytest.raises(tfctr.InputError, match="runs no code"):
        tfctr.train(rows, label="click", config=tmp_path / "settings.toml")
    assert tfctr.load(output).predict(TEST).shape == (2000,)


def test_the_commands_train_and_tune_a_function_in_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    saved(log(2000), tmp_path / "log.csv")
    shared = "log.csv --label click --epochs 2 --workdir work"
    for command in (
        f"tune {shared} --model mine:build --trials 2 --output best.toml",
        f"train {shared} --config best.toml --model mine.py:build --no-search --force --output model",
    ):
        done = subprocess.run(
            [sys.executable, "-m", "tfctr", *command.split()], cwd=tmp_path, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
    assert tfctr.load(tmp_path / "model").predict(TEST).std() > 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda layout: None, "must return a keras.Model"),
        (lambda: None, "must take the layout"),
        (with_head(lambda: layers.Dense(2)), "one number a row"),
        (with_head(lambda shared=layers.Dense(1): shared), "weights that it made before"),  # noqa: B008
    ],
)
def test_a_function_that_cannot_work_is_explained(build, message):
    with pytest.raises(tfctr.InputError, match=message):
        train(build, log(500))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"model": "ffm", "normalize": True, "init_scale": 0.1}, {"normalize": True, "init_scale": 0.1}),
        ({"model": "poly2", "num_buckets": 512}, {"num_buckets": 512}),
    ],
)
def test_a_models_own_options_reach_it(options, expected):
    config = train(**options, epochs=1).predictor.model.get_config()
    assert {name: config[name] for name in expected} == expected


def test_with_no_output_nothing_is_left_and_checks_only_warn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = train("fm", learning_rate=None, epochs=None, search=True)
    assert result.version is None and result.report is None
    assert_fits(result)
    leaky = train("fm", log(2000).assign(paid=lambda rows: rows.click * 1.5))
    assert any('"paid"' in warning for warning in leaky.warnings)
    noise = train("fm", shuffled(log(4000)), test=shuffled(TEST), l2=0, early_stopping=False, learning_rate=1)
    assert any("gate would refuse" in warning for warning in noise.warnings)
    assert list(tmp_path.iterdir()) == []


def test_a_regression_refuses_a_bounded_output():
    with pytest.raises(tfctr.InputError, match="ends in an activation"):
        train(with_head(lambda: layers.Dense(1, "softplus")), log(500), task="regression")


def test_weights_that_a_warm_start_would_misplace_stop_it(tmp_path, monkeypatch):
    skip_signatures_and_report(monkeypatch)

    def two_tables(layout):
        batch = layout.inputs()
        flat = [layers.Flatten()(tfctr.FeatureEmbedding(layout, width)(batch)) for width in (2, 3)]
        return keras.Model(batch, layers.Dense(1)(layers.Concatenate()(flat)))

    options = {"output": tmp_path / "model", "warm_start": tmp_path / "model", "force": True, "epochs": 2}
    train(two_tables, log(1000), **options)
    rows = log(1000, seed=1).assign(brand=lambda rows: rows.ad.str[:2])
    with pytest.raises(tfctr.InputError, match="give other predictions"):
        train(two_tables, rows, categorical=["brand"], **options)
