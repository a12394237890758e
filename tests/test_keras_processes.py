"""What can only be checked in a fresh process."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfctr
from tests.batches import LAYOUT, random_batch, random_model
from tfctr.backend.registration import SAVED_CLASSES

ROOT = Path(__file__).resolve().parents[1]


def run(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    "imports",
    [
        "import importlib, tfctr; importlib.reload(tfctr); assert 'keras' not in sys.modules; import keras",
        "import keras, tfctr",
    ],
)
def test_a_keras_file_loads_without_custom_objects(imports, tmp_path):
    inputs, ids = LAYOUT.inputs(), random_batch()["ids"]
    pairs = tfctr.FMInteraction()(tfctr.FeatureEmbedding(LAYOUT, 2)(inputs))
    model = keras.Model(inputs, pairs + random_model("concat", activation=None)(inputs))
    model.compile(
        tfctr.optimizers.SparseAdam(), tfctr.losses.PairwiseLogistic(), metrics=[tfctr.metrics.AUC()]
    )
    model.save(tmp_path / "model.keras")
    script = f"""import sys; {imports}; import numpy
model = keras.models.load_model(sys.argv[1])
assert (type(model.optimizer).__name__, type(model.loss).__name__) == ("SparseAdam", "PairwiseLogistic")
print(*numpy.ravel(model(numpy.array({ids.tolist()}))))"""
    printed = run("-c", script, tmp_path / "model.keras")
    assert_allclose(np.array(printed.split(), float), np.ravel(model(ids)), atol=1e-6)


def test_every_registered_class_has_a_stand_in():
    listed = {
        f"tfctr>{n}": getattr(importlib.import_module(f"tfctr.{m}"), n)
        for m, names in SAVED_CLASSES.items()
        for n in names
    }
    modules = tuple(f"tfctr.{module}" for module in SAVED_CLASSES)
    registered = keras.saving.get_custom_objects()
    assert {name: x for name, x in registered.items() if x.__module__.startswith(modules)} == listed


@pytest.mark.slow
def test_two_mirrored_replicas_train_as_one_does():
    run("-m", "tests.optimizers.mirrored")


@pytest.mark.slow
def test_the_layers_pass_on_jax():
    pytest.importorskip("jax")
    report = run("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/layers", KERAS_BACKEND="jax")
    assert "1 skipped" in report  # The test that skips itself on JAX shows that JAX was in use.
