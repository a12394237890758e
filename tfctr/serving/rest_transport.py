"""TensorFlow Serving's REST API."""

import json
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import urllib3

from tfctr.errors import InputError
from tfctr.serving.columns import Columns
from tfctr.serving.transport import ServerError, Target
from tfctr.tasks.base import PREDICTION

_TRANSIENT = (408, 429, 502, 503, 504)


def model_url(address: str, target: Target) -> str:
    url = f"{address.rstrip('/')}/v1/models/{quote(target.model, safe='')}"
    if isinstance(target.version, str):
        return f"{url}/labels/{quote(target.version, safe='')}"
    return url if target.version is None else f"{url}/versions/{target.version}"


def request_body(signature: str, columns: Columns) -> dict[str, Any]:
    """The columnar form, which is the one that lets `rank` take columns of two lengths."""
    return {"signature_name": signature, "inputs": {name: _plain(values) for name, values in columns.items()}}


class RestTransport:
    def __init__(self, address: str, target: Target, timeout: float) -> None:
        try:
            parsed = urllib3.util.parse_url(model_url(address, target))
        except urllib3.exceptions.LocationParseError:
            raise InputError(
                "The address has a bad host or port. Write it like http://localhost:8501."
            ) from None
        # urllib3 does not send a password, and errors must not show it.
        self._url = parsed._replace(auth=None).url
        self._pool = urllib3.PoolManager(timeout=timeout, retries=False, maxsize=16)

    def input_descriptions(self, signature: str) -> dict[str, str]:
        signatures = self._ask("GET", "/metadata", "metadata")["signature_def"]["signature_def"]
        inputs = signatures.get(signature, {}).get("inputs", {})
        return {
            name: (info["tensor_shape"].get("dim") or [{}])[0].get("name", "")
            for name, info in inputs.items()
        }

    def predict(self, signature: str, columns: Columns) -> dict[str, np.ndarray]:
        body = json.dumps(request_body(signature, columns), separators=(",", ":")).encode()
        outputs = self._ask("POST", ":predict", "outputs", body)
        named = (
            outputs if isinstance(outputs, dict) else {PREDICTION: outputs}
        )  # One output comes with no name.
        arrays = {name: np.array(values) for name, values in named.items()}
        return {name: x.astype(object if x.dtype.kind == "U" else np.float32) for name, x in arrays.items()}

    def close(self) -> None:
        self._pool.clear()

    def _ask(self, method: str, suffix: str, key: str, body: bytes | None = None) -> Any:
        """The answer's value under `key`."""
        url = self._url + suffix
        try:
            response = self._pool.request(
                method, url, body=body, headers={"Content-Type": "application/json"}
            )
        except urllib3.exceptions.HTTPError as error:
            raise ServerError(f"{url} did not answer: {error}", transient=True) from None
        try:
            answer = response.json()
            if response.status == 200:
                return answer[key]
            text = answer["error"]
        except (ValueError, LookupError, TypeError):  # A proxy's page, say.
            text = response.data[:500].decode(errors="replace")
        raise ServerError(f"{url} answered {response.status}: {text}", response.status in _TRANSIENT)


def _plain(values: np.ndarray) -> Any:
    if values.dtype != np.float32:
        return values.tolist()
    # The shortest decimal that reads back as the same float32: 0.1, and not 0.10000000149011612.
    shortest = pa.array(values.ravel()).cast(pa.string()).cast(pa.float64())
    return shortest.to_numpy().reshape(values.shape).tolist()
