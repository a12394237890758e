"""TensorFlow Serving's gRPC API. Its messages are written by field number, so no TensorFlow is imported."""

import math

import grpc
import numpy as np

from tfctr.serving import wire
from tfctr.serving.columns import Columns
from tfctr.serving.transport import ServerError, Target

_SERVICE = "/tensorflow.serving.PredictionService"
_TRANSIENT = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)
# Like the REST transport, go straight to the address, whatever proxy the environment names.
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]

# A TensorProto's fields, and its types.
_DTYPE, _SHAPE, _CONTENT, _FLOATS, _STRINGS = 1, 2, 4, 5, 8
_DTYPES = {"float32": 1, "float64": 2, "int32": 3, "object": 7}


class GrpcTransport:
    def __init__(self, address: str, target: Target, timeout: float) -> None:
        self._address, self._target, self._timeout = address, target, timeout
        scheme, _, host = address.rstrip("/").partition("://")
        if scheme == "grpcs":
            self._channel = grpc.secure_channel(host, grpc.ssl_channel_credentials(), _OPTIONS)
        else:
            self._channel = grpc.insecure_channel(host, _OPTIONS)

    def input_descriptions(self, signature: str) -> dict[str, str]:
        response = self._ask("GetModelMetadata", self._target.model_spec() + wire.field(2, "signature_def"))
        (signatures,) = wire.read(wire.read_map(response, 2)["signature_def"], 2)  # metadata -> Any.value
        inputs = wire.read_map(wire.read_map(signatures, 1).get(signature, b""), 1)
        # TensorInfo.tensor_shape.dim.name
        return {name: b"".join(wire.read(info, 3, 2, 2)[:1]).decode() for name, info in inputs.items()}

    def predict(self, signature: str, columns: Columns) -> dict[str, np.ndarray]:
        inputs = wire.map_field(2, {name: _tensor(values) for name, values in columns.items()})
        response = self._ask("Predict", self._target.model_spec(signature) + inputs)
        return {name: _array(tensor) for name, tensor in wire.read_map(response, 1).items()}

    def close(self) -> None:
        self._channel.close()

    def _ask(self, method: str, request: bytes) -> bytes:
        try:
            return self._channel.unary_unary(f"{_SERVICE}/{method}")(request, timeout=self._timeout)
        except grpc.RpcError as error:
            message = f"{self._address} gave {error.code().name}: {error.details()}"
            raise ServerError(message, error.code() in _TRANSIENT) from None


def _tensor(values: np.ndarray) -> bytes:
    dims = wire.field(2, *(wire.integer_field(1, size) for size in values.shape))
    data = (
        wire.field(_STRINGS, *values.flat)
        if values.dtype == object
        else wire.field(_CONTENT, values.tobytes())
    )
    return wire.integer_field(_DTYPE, _DTYPES[values.dtype.name]) + wire.field(_SHAPE, dims) + data


def _array(tensor: bytes) -> np.ndarray:
    shape = [sum(wire.read(dim, 1)) for dim in wire.read(tensor, _SHAPE, 2)]
    content = b"".join(wire.read(tensor, _CONTENT))
    if wire.read(tensor, _DTYPE) != [_DTYPES["object"]]:
        # A server fills one of the two fields, and their bytes are alike.
        return np.frombuffer(content + b"".join(wire.read(tensor, _FLOATS)), "<f4").reshape(shape)
    texts = wire.split_strings(content, math.prod(shape)) if content else wire.read(tensor, _STRINGS)
    return np.array([text.decode() for text in texts], object).reshape(shape)
