"""The C++ runtime in a child process, which answers one line of JSON with another."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.saved_model.runtime import Arrays, Session, library


class RuntimeProcess:
    """Loads one version and runs its signatures. Whatever goes wrong, a crash too, is a RuntimeError."""

    name = "TensorFlow's C++ runtime"

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # The child must find this tfctr, and must leave a training GPU alone.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": "-1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
        )

    def load(self, version: Path) -> None:
        self._ask({"version": str(version.absolute())})

    def run(self, signature: str, inputs: Mapping[str, Any]) -> Arrays:
        return _from_json(self._ask({"signature": signature, "inputs": _to_json(inputs)}))

    def close(self) -> None:
        with self._log, contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _ask(self, question: Mapping[str, Any]) -> Any:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(question).encode() + b"\n")
            self._process.stdin.flush()
        if not (line := self._process.stdout.readline()):
            status = self._process.wait()
            self._log.seek(0)
            log = self._log.read()[-1000:].decode(errors="replace")
            raise RuntimeError(f"The process ended with status {status}. {log}")
        answer = json.loads(line)
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["outputs"]


def _to_json(arrays: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        value = value.encode() if isinstance(value, str) else value
        return value.decode("latin-1") if isinstance(value, bytes) else value

    objects = {name: np.asarray(values, object) for name, values in arrays.items()}
    return {name: [array.shape, [plain(value) for value in array.flat]] for name, array in objects.items()}


def _from_json(encoded: Mapping[str, Any]) -> Arrays:
    def array(values: list[Any]) -> np.ndarray:
        if values and isinstance(values[0], str):
            return np.array([value.encode("latin-1") for value in values], object)
        return np.array(values)

    return {name: array(values).reshape(shape) for name, (shape, values) in encoded.items()}


def _serve() -> None:
    library()  # Takes a second, while the parent is still writing the version.
    for question in map(json.loads, sys.stdin):
        try:
            if "version" in question:
                session, outputs = Session(question["version"]), {}
            else:
                outputs = session.run(question["signature"], _from_json(question["inputs"]))
            print(json.dumps({"outputs": _to_json(outputs)}), flush=True)
        except RuntimeError as error:
            print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    _serve()
