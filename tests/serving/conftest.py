import contextlib

import pytest

import tfctr
from tests.serving import logs
from tfctr.saved_model.runtime_process import RuntimeProcess
from tfctr.serving import archive, deployment, mending


@pytest.fixture(scope="session")
def encoder():
    """Fitted to a log with every kind of column, under awkward names."""
    return logs.fitted(logs.SCHEMA, logs.log())


@pytest.fixture(scope="session")
def small_encoder():
    return logs.fitted(logs.SMALL_SCHEMA, logs.log())


@pytest.fixture(scope="session")
def model(encoder):
    return logs.randomized(tfctr.DeepFM(encoder.layout, embedding_dim=4, hidden_units=(8, 8), dropout=0.5))


@pytest.fixture(scope="session")
def version(model, encoder, tmp_path_factory):
    return tfctr.export(
        model, encoder, tmp_path_factory.mktemp("models") / "ctr", metadata={"metrics": {"auc": 0.5}}
    )


@pytest.fixture(scope="session")
def runtime():
    """The C++ runtime in a process of its own. Load a version first."""
    with contextlib.closing(RuntimeProcess()) as process:
        yield process


@pytest.fixture(scope="session")
def _stand_in(version):
    from tests.serving.stand_in import StandIn

    with contextlib.closing(StandIn(version, "ctr")) as server:
        yield server


@pytest.fixture
def server(_stand_in):
    _stand_in.requests.clear()
    _stand_in.outages = 0
    yield _stand_in
    _stand_in.open.set()


@pytest.fixture
def clock(monkeypatch):
    """The deployment code's time. It passes only in `sleep`, and with it a stand-in server's."""
    from tests.serving.traffic import SimulatedTraffic

    simulated = SimulatedTraffic()
    for module in (archive, deployment, mending):
        monkeypatch.setattr(module, "time", simulated)
    return simulated
