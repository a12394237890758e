import pytest

import tfctr
from tests.logs import QUICK
from tfctr.pipeline import flow
from tfctr.pipeline.components import pusher


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`tfctr.train` into this test's folder, without the steps that other tests cover."""
    export = pusher.export
    monkeypatch.setattr(pusher, "export", lambda *given, **options: export(*given, validate=False, **options))
    monkeypatch.setattr(flow, "write_report", lambda run: None)

    def run(data, **options):
        options = {"label": "click", "output": tmp_path / "model", **QUICK, **options}
        if options["model"] in ("linear", "poly2"):
            del options["embedding_dim"]
        return tfctr.train(data, **options)

    return run
