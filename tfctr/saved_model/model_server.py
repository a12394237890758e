"""A private `tensorflow_model_server`, for trying a version before it is published."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import grpc

from tfctr.saved_model.runtime import Arrays
from tfctr.saved_model.warmup import Request, predict_request, read_tensors
from tfctr.serving.columns import Columns

BINARY = "tensorflow_model_server"
_MODEL = "candidate"
_PATIENCE = 600  # seconds


def is_available() -> bool:
    return bool(shutil.which(BINARY) and _socket_parent())


def _socket_parent() -> str | None:
    """Not every TMPDIR will do: a socket's path has about 100 bytes at most, and gRPC reads it as a URL."""
    folders = (tempfile.gettempdir(), "/tmp", "/var/tmp")
    return next(
        (f for f in folders if re.fullmatch(r"[\w./-]{1,70}", f, re.ASCII) and os.access(f, os.W_OK)), None
    )


class ModelServer:
    """Loads one version and runs its signatures, over a Unix socket: no port is opened."""

    name = BINARY

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="tfctr-", dir=_socket_parent())
        self._folder = Path(self._temporary.name)
        self._process: subprocess.Popen | None = None

    def load(self, version: Path) -> None:
        base, socket = self._folder / "model", self._folder / "socket"
        base.mkdir()
        (base / "1").symlink_to(version.absolute())
        flags = {"port": 0, "grpc_socket_path": socket, "model_name": _MODEL, "model_base_path": base}
        command = [
            BINARY,
            "--max_num_load_retries=0",
            *(f"--{flag}={value}" for flag, value in flags.items()),
        ]
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        # The server listens only once the model is loaded and warmed up, and exits if that fails.
        deadline = time.monotonic() + _PATIENCE
        while not socket.exists():
            if self._process.poll() is not None or time.monotonic() > deadline:
                log_text = (self._folder / "log").read_text(errors="replace")
                raise RuntimeError(f"The server did not start. {log_text[-1000:]}")
            time.sleep(0.05)

    def run(self, signature: str, inputs: Columns) -> Arrays:
        request = predict_request(Request(signature, inputs), _MODEL)
        with grpc.insecure_channel(
            f"unix:{self._folder / 'socket'}", [("grpc.enable_http_proxy", 0)]
        ) as channel:
            predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
            try:
                return read_tensors(predict(request, timeout=_PATIENCE, wait_for_ready=True), 1)
            except grpc.RpcError as error:
                raise RuntimeError(error.details()) from None

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._temporary.cleanup()
