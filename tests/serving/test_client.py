import json
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import urllib3
from numpy.testing import assert_allclose

import tfctr
from tests.serving import logs
from tests.serving.logs import COLUMNS, keras_predictions
from tests.serving.traffic import needs_real_server
from tfctr.errors import InputError
from tfctr.serving import Client, ServerError
from tfctr.serving.rest_transport import request_body

# The rows of COLUMNS, as a program holds them.
ROWS = [
    {
        **{"user": 7, "a b": 0.5, "a_b": -1, "城市": "北京", "class": ["x", "y"], "self": [0.1, 0.2, 0.3]},
        **{"Time": pd.Timestamp("2023-11-14 23:13:19"), "time": ["p:1", "q:3"], "unused": object()},
    },
    dict.fromkeys(["user", "a b", "class"]),
    {name: values[2] for name, values in COLUMNS.items()} | {"class": ["new", "x"], "time": ["new:2"]},
]
ROWS[2]["Time"] = pd.Timestamp(0)


@pytest.fixture(params=["rest", "grpc"])
def connect(request, server):
    clients = []

    def connect(model="ctr", **options):
        clients.append(Client(server.addresses[request.param], model, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def expected(model, encoder):
    return keras_predictions(model, encoder)


def test_rows_in_any_form_give_the_models_predictions(connect, expected):
    client = connect()
    assert_allclose(client.predict(ROWS), expected[:3], atol=1e-5)
    assert_allclose(client.predict(ROWS[0]), expected[:1], atol=1e-5)
    assert_allclose(client.predict(COLUMNS), expected, atol=1e-5)
    frame = pd.DataFrame(ROWS[:2])
    assert frame["user"].dtype == float  # None made the ids floats.
    assert_allclose(client.predict(frame), expected[:2], atol=1e-5)
    assert client.predict([]).shape == client.predict(frame[:0]).shape == (0,)


def test_a_large_request_is_split_and_keeps_its_order(connect, server, expected):
    assert_allclose(connect(max_rows=3).predict(COLUMNS), expected, atol=1e-5)
    assert [len(inputs["user"]) for _, inputs in server.requests] == [3, 1]


def test_one_user_and_500_candidates_send_the_user_once(connect, server):
    user = {name: ROWS[0][name] for name in ("user", "class", "self", "Time")}
    candidates = pd.DataFrame({name: values * 125 for name, values in COLUMNS.items() if name not in user})
    scores = connect().rank(user, candidates)
    ((signature, inputs),) = server.requests
    assert (signature, len(inputs["user"]), len(inputs["a b"])) == ("rank", 1, 500)
    assert_allclose(
        scores, connect().predict([user | row for row in candidates.to_dict("records")]), atol=1e-5
    )


def test_an_absent_column_is_named_before_anything_is_sent(connect, server):
    with pytest.raises(InputError, match="城市"):
        connect().predict({name: values for name, values in COLUMNS.items() if name != "城市"})
    assert not server.requests


def test_versions_and_labels_are_chosen_and_refusals_carry_the_servers_words(connect):
    assert len(connect(version=1).predict(COLUMNS)) == len(connect(version="stable").predict(COLUMNS)) == 4
    for options, words in [
        ({"model": "a/b?c"}, r"Servable not found for request: a/b\?c"),
        ({"version": 2}, "Servable not found"),
        ({"version": "canary"}, "Unrecognized servable version label: canary"),
    ]:
        with pytest.raises(ServerError, match=words):
            connect(**options).predict(COLUMNS)


def test_retries_are_bounded(connect, server):
    server.outages = 2
    assert len(connect(retries=2).predict(COLUMNS)) == 4
    server.outages = 10
    with pytest.raises(ServerError, match="The server is busy"):
        connect(retries=1).predict(COLUMNS)
    assert len(server.requests) == 3 + 2


def test_a_server_that_hangs_times_out(connect, server):
    server.open.clear()
    with pytest.raises(ServerError, match=r"timed out|DEADLINE_EXCEEDED"):
        connect(timeout=0.2, retries=0).predict(COLUMNS)


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_server_that_is_down_is_named(scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, and not listening.
        address = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
        with Client(address, "ctr", retries=0) as client, pytest.raises(ServerError, match=address):
            client.predict(COLUMNS)


@pytest.mark.parametrize("address", ["localhost:8501", "http://localhost:85o1", "http://[::1"])
def test_a_malformed_address_is_refused_at_once(address):
    with pytest.raises(InputError, match="like http://localhost:8501"):
        Client(address, "ctr")


def test_an_answer_of_another_service_is_a_server_error_that_hides_the_password(server, monkeypatch):
    monkeypatch.setattr("tests.serving.stand_in._RestHandler._metadata", lambda *_: {"status": "well"})
    address = server.addresses["rest"].replace("//", "//me:secret@")
    with Client(address, "ctr") as client, pytest.raises(ServerError, match=r"answered 200.*well") as refusal:
        client.predict(COLUMNS)
    assert "secret" not in str(refusal.value)


def test_grpc_reads_predictions_that_come_as_tensor_content(server, expected, monkeypatch):
    monkeypatch.setattr(server, "compact", True)
    with Client(server.addresses["grpc"], "ctr") as client:
        assert_allclose(client.predict(COLUMNS), expected, atol=1e-5)


def test_long_and_empty_strings_and_many_rows_arrive_intact(connect, server):
    users = ["", "é" * 64, "x" * 20_000, "7"] * 50
    connect().predict({name: values * 50 for name, values in COLUMNS.items()} | {"user": users})
    ((_, inputs),) = server.requests
    assert [user.decode() if isinstance(user, bytes) else user for user in inputs["user"]] == users


def test_the_client_follows_the_server_to_a_version_with_more_features(
    server, version, small_encoder, tmp_path
):
    server.switch_to(
        tfctr.export(tfctr.Linear(small_encoder.layout), small_encoder, tmp_path, validate=False)
    )
    with Client(server.addresses["rest"], "ctr") as client:
        try:
            before = client.predict(logs.served(small_encoder))
        finally:
            server.switch_to(version)
        assert before.tolist() == [0.5] * 4 != client.predict(COLUMNS).tolist()


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_the_client_does_not_import_tensorflow(server, expected, protocol):
    code = (
        "import json, sys; from tfctr.serving import Client, versions\n"
        "print(Client(sys.argv[1], 'ctr').predict(json.loads(sys.argv[2]))[0])\n"
        "assert 'tensorflow' not in sys.modules"
    )
    command = [sys.executable, "-c", code, server.addresses[protocol], json.dumps(COLUMNS)]
    assert float(subprocess.check_output(command)) == pytest.approx(expected[0], abs=1e-5)


def test_float32_values_survive_json_exactly():
    values = np.random.default_rng(0).integers(2**32, size=10_000, dtype=np.uint32).view(np.float32)
    sent = json.loads(json.dumps(request_body("rank", {"x": values})))["inputs"]["x"]
    np.testing.assert_array_equal(np.array(sent, np.float32), values)
    assert request_body("rank", {"x": np.float32([[0.1, -np.inf]])})["inputs"]["x"] == [[0.1, -np.inf]]


@needs_real_server
def test_the_real_server_answers_over_rest_and_grpc(version, expected):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        ports = {"grpc": first.getsockname()[1], "http": second.getsockname()[1]}
    flags = [
        f"--port={ports['grpc']}",
        f"--rest_api_port={ports['http']}",
        f"--model_base_path={version.parent}",
    ]
    with subprocess.Popen(["tensorflow_model_server", "--model_name=ctr", *flags]) as server:
        try:
            for scheme, port in ports.items():
                with Client(f"{scheme}://127.0.0.1:{port}", "ctr", retries=30) as client:
                    assert_allclose(client.predict(ROWS), expected[:3], atol=1e-5)
                    assert_allclose(client.rank({"user": 7}, COLUMNS)[0], expected[0], atol=1e-5)
            url = f"http://127.0.0.1:{ports['http']}/v1/models/ctr"
            body = {"signature_name": "rank", "inputs": COLUMNS | {"user": "7"}}
            error = urllib3.request("POST", f"{url}:predict", body=json.dumps(body)).json()["error"]
            assert "The column user must be a list" in error
            for vector, status in [([0, 0.5, 1], 400), ([0.0, 0.5, 1.0], 200), ([0, 1, 2], 200)]:
                body = {"signature_name": "classify", "examples": [{"self": vector}]}
                assert urllib3.request("POST", f"{url}:classify", json=body).status == status
        finally:
            server.kill()
