"""What a run makes of TF_CONFIG and of the machine's GPUs."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tfctr import InputError, machine
from tfctr.training import cluster


@pytest.fixture
def number(monkeypatch):
    def read(role, index, **counts):
        jobs = {job: [f"{job}{i}:2222" for i in range(count)] for job, count in counts.items()}
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs, "task": {"type": role, "index": index}}))
        return cluster.worker_number()

    return read


@pytest.mark.parametrize("chief", ["chief", "master"])
def test_the_master_is_the_chief(number, chief):
    assert number(chief, 0, **{chief: 1}) is None
    assert number(chief, 0, worker=1, ps=0, **{chief: 1}) == 0
    assert number("worker", 1, worker=2, **{chief: 1}) == 2


@pytest.mark.parametrize(
    ("role", "index", "counts", "message"),
    [
        ("ps", 0, {"master": 1, "ps": 1}, '"ps"'),
        ("master", 0, {"master": 1, "ps": 1}, '"ps"'),
        ("worker", 0, {"worker": 2, "evaluator": 1}, '"evaluator"'),
        ("evaluator", 0, {"worker": 1}, '"evaluator"'),
        ("chief", 0, {"chief": 1, "master": 1}, "more than one chief"),
        ("worker", 0, {"master": 1}, "must be JSON"),
        ("worker", 1, {"worker": 1}, "must be JSON"),
    ],
)
def test_a_node_that_would_train_alone_or_wait_for_ever_is_refused(number, role, index, counts, message):
    with pytest.raises(InputError, match=message):
        number(role, index, **counts)


def test_no_int32_is_reduced_since_a_gpu_refuses_it(monkeypatch):
    strategy, reduced = tf.distribute.OneDeviceStrategy("CPU:0"), []
    reduce = strategy.reduce
    monkeypatch.setattr(
        strategy, "reduce", lambda op, x, axis: reduced.append(x.dtype) or reduce(op, x, axis)
    )
    workers, steps = cluster.Cluster(strategy, worker=0), np.int32([7])
    assert workers.share({"é": [1]}) == {"é": [1]}
    workers.require_same([1])
    workers.share_arrays({"steps": steps})
    assert set(reduced) == {tf.int64} and steps == 7


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="TensorFlow can use a GPU")
@pytest.mark.parametrize(
    ("device", "visible", "warned"), [("nvidia0", "0", True), ("nvidia0", "-1", False), ("null", "0", False)]
)
def test_a_run_names_its_device_and_an_unused_gpu(tmp_path, monkeypatch, caplog, device, visible, warned):
    (tmp_path / "dev" / device).mkdir(parents=True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(cluster, "has_nvidia_gpu", lambda: machine.has_nvidia_gpu(tmp_path))
    caplog.set_level("INFO", "tfctr")
    cluster.find_cluster(distribute=False)
    assert "Device: CPU." in caplog.text
    assert ("pip install '.[gpu]'" in caplog.text) == warned
