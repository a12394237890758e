"""The script, as a process: what it prints, and what is left when it is killed.

TFCTR_KILLS=20 makes this a longer trial.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tfctr
from tfctr.data.synthetic import write_criteo
from tfctr.serving.folders import numbered

SCRIPT = Path(__file__).parents[2] / "pipelines" / "criteo_train.py"


@pytest.mark.slow
def test_a_kill_at_any_moment_harms_no_version_and_the_rerun_gives_the_same_model(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # Importing TensorFlow here has set it.
    data, output = write_criteo(tmp_path / "log.tsv", 20_000), tmp_path / "model"
    options = ["--model", "deepfm", "--hidden-units", "16", "--epochs", "3", "--no-search", "--threads", "1"]

    def command(workdir):
        return [sys.executable, SCRIPT, data, "--output", output, "--workdir", tmp_path / workdir, *options]

    start = time.monotonic()
    first = subprocess.run(command("first"), capture_output=True, text=True, check=True)
    seconds = time.monotonic() - start
    assert "AUC" in first.stdout and "rows/s" in first.stderr
    assert not [word for word in ("oneDNN", "cuda", "absl", "WARNING", ".cc:") if word in first.stderr]
    expected = tfctr.load(output / "1").predict(data)

    kills, landed = int(os.environ.get("TFCTR_KILLS", "1")), 0
    for number, share in enumerate((np.arange(kills) + np.random.default_rng(0).random(kills)) / kills):
        process = subprocess.Popen(
            command(f"run-{number}"), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        time.sleep((0.1 + 0.9 * share) * seconds)
        process.kill()
        landed += process.wait() == -signal.SIGKILL
        left = numbered(output)
        subprocess.run(command(f"run-{number}"), capture_output=True, check=True)
        for version in {output / "1", left[-1], numbered(output)[-1]}:
            assert np.array_equal(tfctr.load(version).predict(data), expected)
        assert len(numbered(output)) == len(left) + 1
    print(f"{landed} of {kills} kills came before the run's end.")
    assert landed
