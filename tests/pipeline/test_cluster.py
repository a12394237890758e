"""Training on several devices, and in several processes that talk over loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import tfctr
from tests.logs import log, saved

# The batch is odd, and an epoch's stretches end in short batches, so the shares are uneven.
OPTIONS = {"label": "click", "model": "deepfm", "hidden_units": "8", "batch_size": 67, "epochs": 2}
OPTIONS |= {"search": False, "early_stopping": False, "threads": 1}

TRAIN = """
import json, sys, time
import tfctr
from tfctr.pipeline.components import trainer
from tfctr.training import checkpoints

checkpoints.CHECKPOINT_SECONDS = checkpoints.CHECKPOINT_COST = 0
if sys.argv[3] == "two devices":
    import tensorflow as tf
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
if sys.argv[3] == "stall":
    def stall(history):
        if len(history.points) == 3:
            print("stalled", flush=True)
            time.sleep(600)
    trainer._log_check = stall
print(tfctr.train(sys.argv[1], **json.loads(sys.argv[2])).version)
"""


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    data = saved(log(3431), folder / "log.csv")
    return data, tfctr.train(data, output=folder / "model", **OPTIONS).version


@pytest.fixture
def start(alone, tmp_path):
    started = []

    def run(mode="", **environment):
        options = json.dumps({**OPTIONS, "output": str(tmp_path / "model")})
        command = [sys.executable, "-c", TRAIN, str(alone[0]), options, mode]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env={**os.environ, **environment}, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def start_workers(start, modes, chief="worker"):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]
    cluster = {"worker": addresses} if chief == "worker" else {chief: addresses[:1], "worker": addresses[1:]}
    tasks = [{"type": role, "index": i} for role in cluster for i in range(len(cluster[role]))]
    configs = [json.dumps({"cluster": cluster, "task": task}) for task in tasks]
    return [
        start(mode, TF_CONFIG=config, no_grpc_proxy="*") for mode, config in zip(modes, configs, strict=True)
    ]


def assert_same_weights(first, second):
    for ours, theirs in zip(*(tfctr.restore(path)[0].get_weights() for path in (first, second)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.slow
def test_two_devices_give_the_weights_of_one(alone, start, tmp_path):
    process = start("two devices")
    _, messages = process.communicate(timeout=300)
    assert process.returncode == 0 and "2 devices" in messages, messages
    assert_same_weights(tmp_path / "model", alone[1])


@pytest.mark.slow
def test_two_workers_resume_after_one_is_killed_and_give_the_weights_of_one(alone, start, tmp_path):
    chief, other = start_workers(start, ["", "stall"])
    assert other.stdout.readline() == "stalled\n", other.stderr.read()
    while not list(tmp_path.glob(".tfctr/model/artifacts/Trainer-*/scratch/*/checkpoint")):
        assert chief.poll() is None
        time.sleep(0.1)
    other.kill()
    chief.communicate(timeout=300)
    assert chief.returncode != 0 and not (tmp_path / "model").exists()

    workers = start_workers(start, ["", ""], chief="master")
    (published, messages), (nothing, _) = (worker.communicate(timeout=300) for worker in workers)
    assert [worker.returncode for worker in workers] == [0, 0], messages
    assert "Resuming from the checkpoint" in messages
    assert (published.strip(), nothing.strip()) == (str(tmp_path / "model" / "1"), "None")
    assert [path.name for path in (tmp_path / "model").iterdir() if path.is_dir()] == ["1"]
    assert_same_weights(tmp_path / "model", alone[1])
