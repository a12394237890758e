"""With `threads=1` a run gives the same weights: in any process, and after a resume."""

import subprocess
import sys

import numpy as np
import pytest

import tfctr
from tests.logs import log, saved
from tfctr.registry import TASKS
from tfctr.training import checkpoints, loop
from tfctr.training.engines import one_thread

pytestmark = pytest.mark.slow

# Batches this large are split among threads, which changes their rounding.
OPTIONS = {"model": "deepfm", "hidden_units": "128,64", "batch_size": 2048, "dropout": 0.3, "epochs": 3}
OPTIONS |= {"label": "click", "search": False, "threads": 1}

TRAIN = f"""
import sys, tensorflow as tf, tfctr
tf.config.threading.set_intra_op_parallelism_threads(4)
tf.constant(1) + 1
tfctr.train(sys.argv[1], output=sys.argv[2], **{OPTIONS})
"""


def weights(path):
    return np.concatenate([array.ravel() for array in tfctr.restore(path)[0].get_weights()])


def test_a_running_tensorflow_gives_the_weights_of_a_fresh_one(tmp_path):
    data = saved(log(6000), tmp_path / "log.csv")
    scripts = {"running": TRAIN, "imported": TRAIN.replace("\ntf.co", "\n# ")}
    processes = [
        subprocess.Popen([sys.executable, "-c", script, data, tmp_path / name], stderr=subprocess.PIPE)
        for name, script in scripts.items()
    ]
    for process in processes:
        messages = process.communicate(timeout=300)[1]
        assert process.returncode == 0, messages
    assert np.array_equal(weights(tmp_path / "running"), weights(tmp_path / "imported"))


def test_a_resume_with_dropout_gives_the_same_weights(train, tmp_path, monkeypatch, caplog):
    data, learn = saved(log(1500), tmp_path / "log.csv"), loop.Loop._learn
    options = {**OPTIONS, "batch_size": 256, "refit": False}
    whole = train(data, output=tmp_path / "whole", **options)

    def interrupted(self, check):
        if check == 2:
            raise KeyboardInterrupt
        return learn(self, check)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop.Loop, "_learn", interrupted)
        train(data, **options)
    caplog.set_level("INFO", "tfctr")
    assert np.array_equal(weights(train(data, **options).version), weights(whole.version))
    assert "Resuming from the checkpoint" in caplog.text


def test_a_child_that_dies_is_an_error_and_is_replaced(monkeypatch):
    monkeypatch.setattr(one_thread, "has_one_tensorflow_thread", lambda: False)
    model, settings = (
        tfctr.Linear([3], activation=None),
        tfctr.Settings(model="linear", batch_size=2, threads=1),
    )
    engine = one_thread.graph_engine(model, TASKS["binary"](), tfctr.optimizers.SparseAdam(0.1), settings)
    rows = [{"ids": np.zeros((4, 1), np.int32), "labels": np.ones(4, np.float32)}]
    one_thread._child().kill()
    with pytest.raises(tfctr.TrainingError, match="died"):
        engine.learn(rows)
    assert engine.loss(rows) == pytest.approx(np.log(2))
