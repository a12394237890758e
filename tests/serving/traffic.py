"""Steady requests to a server that watches a model folder: the stand-in, or the real one."""

import contextlib
import itertools
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import grpc
import pytest
from tensorflow_serving.apis import prediction_service_pb2_grpc
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tests.serving.stand_in import Refusal
from tests.serving.stand_in_versions import TICKS_A_SECOND, Versions
from tfctr.saved_model.warmup import predict_request, read_warmup

needs_real_server = pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH"
)


class Traffic:
    """`answers` has, for the default (None) and for each label, the version or the error of every request."""

    def __init__(self):
        self.answers = {}

    def seen(self, label=None):
        """The answers, each run of equal ones once."""
        return [answer for answer, _ in itertools.groupby(self.answers[label])]

    def _ask_all(self):
        for label, answers in list(self.answers.items()):
            answers.append(self._ask(label))


class SimulatedTraffic(Traffic):
    """It stands in for the `time` module too, so waiting takes no time, and the server acts meanwhile."""

    def __init__(self, load_seconds=0.5):
        super().__init__()
        self.load_seconds, self.most_loaded = load_seconds, 0
        self._server, self._now = None, 1.8e9

    def start(self, folder, *labels):
        self._server = Versions(folder, self.load_seconds)
        self.answers = {label: [] for label in (None, *labels)}
        self._ask_all()

    def time(self):
        return self._now

    def sleep(self, seconds):
        self._now += seconds
        for _ in range(round(seconds * TICKS_A_SECOND) if self._server else 0):
            self._server.tick()
            self.most_loaded = max(self.most_loaded, len(self._server.loaded))
            self._ask_all()

    def settle(self, expected):
        self.sleep(10 + 6 * self.load_seconds)

    def _ask(self, label):
        try:
            return self._server.find(label)
        except Refusal as refusal:
            return str(refusal)


class RealTraffic(Traffic):
    """A request every 20 ms, over a Unix socket, to a server with the flags of the folder's compose.yaml."""

    sleep = staticmethod(time.sleep)

    def __init__(self, *flags):
        super().__init__()
        self._flags, self._stack, self._stop = flags, contextlib.ExitStack(), threading.Event()

    def start(self, folder, *labels):
        own = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self._folder, self._config = folder, own / "models.config"
        flags = [f"--model_base_path={folder}", f"--model_name={folder.name}"]
        if (folder / "compose.yaml").exists():
            self._copy_config()
            flags = [word for word in (folder / "compose.yaml").read_text().split() if word.startswith("--")]
            flags = [flag.replace(f"/models/{folder.name}", str(own)) for flag in flags]
        command = ["tensorflow_model_server", "--port=0", f"--grpc_socket_path={own}/s", *flags, *self._flags]
        self._stack.callback(self._stack.enter_context(subprocess.Popen(command)).kill)
        channel = grpc.insecure_channel(f"unix:{own}/s", [("grpc.enable_http_proxy", 0)])
        grpc.channel_ready_future(self._stack.enter_context(channel)).result(timeout=120)
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        request = next(iter(read_warmup(next(folder.glob("*/assets.extra")))))
        self._request = predict_request(request, folder.name)
        self.settle(dict.fromkeys(labels))
        self.answers = {label: [] for label in (None, *labels)}
        self._ask_all()
        (thread := threading.Thread(target=self._keep_asking)).start()
        self._stack.callback(thread.join)

    def settle(self, expected):
        """Wait until each label answers with its expected version, or with any if that is None."""
        deadline = time.monotonic() + 60
        for label, version in expected.items():
            while time.monotonic() < deadline:
                if isinstance(answer := self._ask(label), int) and version in (answer, None):
                    break
                time.sleep(0.1)
        time.sleep(2)  # For what follows a change, such as unloading.

    def close(self):
        self._stop.set()
        self._stack.close()

    def _keep_asking(self):
        while not self._stop.wait(0.02):
            if self._config.exists():
                self._copy_config()
            self._ask_all()

    def _copy_config(self):
        """The config names the folder as the container mounts it."""
        text = (self._folder / "models.config").read_text()
        partial = self._config.with_suffix(".partial")
        partial.write_text(text.replace(f"/models/{self._folder.name}", str(self._folder)))
        partial.replace(self._config)

    def _ask(self, label):
        request = PredictRequest.FromString(self._request)
        if label:
            request.model_spec.version_label = label
        try:
            return self._stub.Predict(request, timeout=60).model_spec.version.value
        except grpc.RpcError as error:
            return error.details()
