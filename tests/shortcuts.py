"""Steps that most tests of training can do without, since other tests cover them."""

import tensorflow as tf

from tfctr.pipeline import flow
from tfctr.pipeline.components import pusher
from tfctr.saved_model import exporter


def skip_signatures_and_report(monkeypatch):
    export = pusher.export
    monkeypatch.setattr(pusher, "export", lambda *given, **options: export(*given, validate=False, **options))
    monkeypatch.setattr(exporter, "write_saved_model", write_only_weights)
    monkeypatch.setattr(flow, "write_report", lambda run: None)


def write_only_weights(model, encoder, weights, folder, catalogue):
    """Tracing the signatures is most of a small run's time."""
    module = tf.Module()
    module.weights = weights
    tf.saved_model.save(module, str(folder))
