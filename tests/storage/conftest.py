"""An S3 server on loopback, behind a proxy that a test can watch and make fail."""

import logging
import threading
import uuid
from datetime import timedelta

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from tests.pipeline.conftest import train  # noqa: F401
from tfctr.storage import buckets

KEY, SECRET = "AKIATESTKEY", "not-a-real-secret"


class Store:
    def __init__(self):
        self._app, self.requests, self.intercept = DomainDispatcherApplication(create_backend_app), [], None

    def __call__(self, environ, respond):
        self.requests.append(request := (environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        reply = self.intercept and self.intercept(*request, environ, respond)
        return self._app(environ, respond) if reply is None else reply

    def put(self, key, content):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=content)

    def keys(self, prefix=""):
        listed = self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        return [found["Key"] for found in listed.get("Contents", ())]


@pytest.fixture
def store(monkeypatch, tmp_path):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, store := Store(), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.port}"
    environment = {
        **dict.fromkeys(["AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"], address),
        **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], str(tmp_path / "none")),
        **{"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"},
        **{"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"},
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(buckets.RETRIES["backoff"], "init_backoff", timedelta(milliseconds=1))
    monkeypatch.chdir(tmp_path)
    store.client, store.bucket = boto3.Session().client("s3"), f"logs{uuid.uuid4().hex[:8]}"
    store.client.create_bucket(Bucket=store.bucket)
    store.url = f"s3://{store.bucket}"
    yield store
    server.shutdown()
