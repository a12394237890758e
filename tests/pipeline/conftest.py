import pytest
import tensorflow as tf

import tfctr
from tests.logs import QUICK
from tfctr.pipeline import flow
from tfctr.pipeline.components import pusher
from tfctr.saved_model import exporter


def write_only_weights(model, encoder, weights, folder):
    """Tracing the signatures is most of a small run's time."""
    module = tf.Module()
    module.weights = weights
    tf.saved_model.save(module, str(folder))


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`tfctr.train` into this test's folder, without the steps that other tests cover."""
    export = pusher.export
    monkeypatch.setattr(pusher, "export", lambda *given, **options: export(*given, validate=False, **options))
    monkeypatch.setattr(exporter, "write_saved_model", write_only_weights)
    monkeypatch.setattr(flow, "write_report", lambda run: None)

    def run(data, **options):
        options = {"label": "click", "output": tmp_path / "model", **QUICK, **options}
        if options["model"] in ("linear", "poly2"):
            del options["embedding_dim"]
        return tfctr.train(data, **options)

    return run
