"""Reading, counting, encoding, training and predicting on a Ray cluster of two nodes, on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.logs import log, saved
from tests.pipeline.test_cluster import OPTIONS, assert_same_weights
from tfctr.data import on_cluster
from tfctr.distributed.workers import PRIVATE, connected
from tfctr.errors import WorkerLostError
from tfctr.pipeline.components import trainer
from tfctr.saved_model.bulk import write_predictions
from tfctr.training import checkpoints

pytestmark = pytest.mark.slow
os.environ.update(PRIVATE)
SCHEMA = tfctr.Schema(label="click", features=[tfctr.Categorical("site"), tfctr.Numeric("price")])


class Nodes:
    def __init__(self, cluster, address):
        self._cluster, self.address, self._second = cluster, address, cluster.add_node(num_cpus=1)

    def replace_second(self):
        self._cluster.remove_node(self._second, allow_graceful=False)
        self._second = self._cluster.add_node(num_cpus=1)


@pytest.fixture(scope="module")
def nodes():
    from ray.cluster_utils import Cluster

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    patience = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    head = {
        "num_cpus": 1,
        "include_dashboard": False,
        "ray_client_server_port": port,
        "_system_config": patience,
    }
    cluster = Cluster(initialize_head=True, head_node_args=head)
    yield Nodes(cluster, f"ray://127.0.0.1:{port}")
    cluster.shutdown()


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(on_cluster, "PIECE_BYTES", (9000, 9000))


def read(source, workers, schema=SCHEMA, **options):
    pairs = on_cluster.mapped(
        tfctr.data.read(source, schema, **options), lambda batch: batch.to_pylist(), workers
    )
    return str([row for _, rows in pairs for row in rows])


def test_shared_pieces_give_the_rows_and_the_messages_of_one_machine(nodes, small_pieces, tmp_path, caplog):
    rows = log(2500)
    rows.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",", lineterminator="\r\n")
    rows.to_csv(tmp_path / "b.csv.gz", index=False)
    rows[:500].to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    rows.to_parquet(tmp_path / "d.parquet", row_group_size=900)
    long_values = saved(
        rows[:300].assign(site=["a" + "\n" * 200 + "b"] * 300), tmp_path / "other" / "lines.csv"
    )
    bad = saved(
        rows.assign(price=np.where(rows.index == 2000, "12 USD", rows.price)), tmp_path / "other" / "bad.csv"
    )
    with connected(nodes.address, 2) as workers, caplog.at_level("INFO", "tfctr"):
        assert read(tmp_path / "*.*", workers) == read(tmp_path / "*.*", None)
        assert read(bad, workers, skip_bad_rows=True) == read(bad, None, skip_bad_rows=True)
        assert "on this machine" not in caplog.text and caplog.text.count("skipped 1 bad row") == 2
        assert read([long_values, rows], workers) == read([long_values, rows], None)
        with pytest.raises(tfctr.InputError, match='line 2,002, column "price"'):
            read(bad, workers)

        halves, seen = tfctr.data.read(saved(log(8000), tmp_path / "other" / "long.csv"), SCHEMA), Counter()
        # As on a real log, a piece outlasts its scheduling.
        for _, (parser, count) in on_cluster.mapped(
            halves, lambda batch: time.sleep(0.3) or (os.getpid(), len(batch)), workers
        ):
            seen[parser] += count
        assert seen.total() == 8000 and max(seen.values()) < 0.75 * 8000


def test_two_nodes_give_one_machines_model_although_a_node_is_lost(
    nodes, small_pieces, train, tmp_path, monkeypatch, caplog
):
    for shard, rows in enumerate([6000, 40, 900]):
        saved(log(rows, shard), tmp_path / "logs" / f"{shard}.csv")
    options = {**OPTIONS, "batch_size": 267, "threads": None}
    alone = train(tmp_path / "logs", **options | {"output": tmp_path / "alone"})

    def lose_a_node_once(module, name, when):
        def replacement(*arguments):
            if when(*arguments):
                monkeypatch.setattr(module, name, original)
                nodes.replace_second()
            return original(*arguments)

        original = getattr(module, name)
        monkeypatch.setattr(module, name, replacement)

    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_COST", 0)
    lose_a_node_once(sys.modules["tfctr.pipeline.components.example_gen"], "placed", lambda *_: True)
    lose_a_node_once(trainer, "_log_check", lambda history: len(history.points) == 2)
    with pytest.raises(WorkerLostError):
        train(tmp_path / "logs", cluster=nodes.address, workers=2, **options)
    assert not (tmp_path / "model").exists()

    with caplog.at_level("INFO", "tfctr"):
        together = train(tmp_path / "logs", cluster=nodes.address, workers=2, **options)
    assert "Resuming from the checkpoint" in caplog.text
    ours, theirs = (result.predictor.encoder for result in (together, alone))
    assert ours.vocabulary("ad") == theirs.vocabulary("ad") and ours.fitted == theirs.fitted
    assert together.scores["held out"] == pytest.approx(alone.scores["held out"], abs=1e-4)
    assert_same_weights(together.version, alone.version)

    with connected(nodes.address, 2) as workers:
        write_predictions(
            alone.version, tmp_path / "logs", tmp_path / "scores.csv", ["ad"], False, None, workers
        )
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "scores.csv").prediction, alone.predict(tmp_path / "logs"), atol=1e-6
    )


LISTENERS = """
import psutil
from tfctr.distributed.workers import connected

with connected("local", 1) as workers:
    assert list(workers.map(lambda x: [x, -x], [1, 2])) == [1, -1, 2, -2]
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    print(*{c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"})
"""


def test_a_local_cluster_listens_on_loopback_alone():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    done = subprocess.run([sys.executable, "-c", LISTENERS], env=environment, capture_output=True, text=True)
    assert done.stdout.split() and {ip.removeprefix("::ffff:") for ip in done.stdout.split()} <= {
        "127.0.0.1",
        "::1",
    }, done.stderr
