import pytest

import tfctr
from tests.logs import QUICK
from tests.shortcuts import skip_signatures_and_report


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`tfctr.train` into this test's folder, without the steps that other tests cover."""
    skip_signatures_and_report(monkeypatch)

    def run(data, **options):
        options = {"label": "click", "output": tmp_path / "model", **QUICK, **options}
        if options["model"] in ("linear", "poly2"):
            del options["embedding_dim"]
        return tfctr.train(data, **options)

    return run
