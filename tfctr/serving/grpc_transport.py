"""TensorFlow Serving's gRPC API, which needs the `serving` extra."""

from collections.abc import Callable
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    model_pb2,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from tfctr.serving.columns import Columns
from tfctr.serving.transport import ServerError, Target

_TRANSIENT = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)
# Like the REST transport, go straight to the address, whatever proxy the environment names.
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


class GrpcTransport:
    def __init__(self, address: str, target: Target, timeout: float) -> None:
        self._address, self._target, self._timeout = address, target, timeout
        scheme, _, host = address.rstrip("/").partition("://")
        if scheme == "grpcs":
            self._channel = grpc.secure_channel(host, grpc.ssl_channel_credentials(), _OPTIONS)
        else:
            self._channel = grpc.insecure_channel(host, _OPTIONS)
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(self._channel)

    def input_descriptions(self) -> dict[str, str]:
        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec=self._model_spec(), metadata_field=["signature_def"]
        )
        signatures = get_model_metadata_pb2.SignatureDefMap()
        self._ask(self._stub.GetModelMetadata, request).metadata["signature_def"].Unpack(signatures)
        inputs = signatures.signature_def["serving_default"].inputs
        return {name: "".join(dim.name for dim in info.tensor_shape.dim[:1]) for name, info in inputs.items()}

    def predict(self, signature: str, columns: Columns) -> np.ndarray:
        inputs = {name: tf.make_tensor_proto(values) for name, values in columns.items()}
        request = predict_pb2.PredictRequest(model_spec=self._model_spec(signature), inputs=inputs)
        return tf.make_ndarray(self._ask(self._stub.Predict, request).outputs["prediction"])

    def close(self) -> None:
        self._channel.close()

    def _model_spec(self, signature: str = "") -> model_pb2.ModelSpec:
        spec = model_pb2.ModelSpec(name=self._target.model, signature_name=signature)
        if isinstance(self._target.version, str):
            spec.version_label = self._target.version
        elif self._target.version is not None:
            spec.version.value = self._target.version
        return spec

    def _ask(self, method: Callable[..., Any], request: Any) -> Any:
        try:
            return method(request, timeout=self._timeout)
        except grpc.RpcError as error:
            message = f"{self._address} gave {error.code().name}: {error.details()}"
            raise ServerError(message, error.code() in _TRANSIENT) from None
