"""A strict stand-in for TensorFlow Serving on loopback, with the C++ runtime behind it.

It keeps the real server's rules for requests, and its protobufs for gRPC and metadata. Its rules for versions
and labels are in stand_in_versions.py.
"""

import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc

from tfctr.saved_model.runtime_process import RuntimeProcess

_PATH = re.compile(r"/v1/models/([^/:]+)(?:/versions/(\d+)|/labels/([^/:]+))?(:predict|/metadata)")
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    404: grpc.StatusCode.NOT_FOUND,
    503: grpc.StatusCode.UNAVAILABLE,
}


class Refusal(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def signatures_of(version):
    return SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def


class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Serves one version as the model `name`, version 1, labelled "stable"."""

    def __init__(self, version, name, grpc_address="127.0.0.1:0"):
        self.name = name
        self.requests = []  # (signature, inputs) of each Predict call that was well-formed
        self.outages = 0  # so many of the next Predict calls are answered "unavailable"
        self.compact = False  # whether gRPC answers fill tensor_content, as a server can be told to
        self.open = threading.Event()  # clear it, and Predict calls hang
        self.open.set()
        self._lock, self._runtime = threading.Lock(), RuntimeProcess()
        self.switch_to(version)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _RestHandler)
        self._http.stand_in = self
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(4))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, self._grpc)
        port = self._grpc.add_insecure_port(grpc_address)
        self._grpc.start()
        self.addresses = {
            "rest": f"http://127.0.0.1:{self._http.server_port}",
            "grpc": f"grpc://127.0.0.1:{port}",
        }

    def switch_to(self, version):
        self._runtime.load(version)
        self.signatures = signatures_of(version)

    def close(self):
        self.open.set()
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(0).wait()
        self._runtime.close()

    def find(self, name, version, label):
        if name != self.name or version not in (None, 1):
            raise Refusal(f"Servable not found for request: {name}", 404)
        if label not in (None, "stable"):
            raise Refusal(f"Unrecognized servable version label: {label}")

    def inputs_of(self, signature):
        if signature not in self.signatures:
            raise Refusal(f'Serving signature name: "{signature}" not found in signature def')
        return self.signatures[signature].inputs

    def run(self, signature, inputs):
        self.requests.append((signature, inputs))
        self.open.wait()
        if self.outages:
            self.outages -= 1
            raise Refusal("The server is busy", 503)
        try:
            with self._lock:
                return self._runtime.run(signature, inputs)
        except RuntimeError as error:
            raise Refusal(str(error)) from None

    def Predict(self, request, context):
        signature = request.model_spec.signature_name or "serving_default"
        try:
            self._find_spec(request.model_spec)
            wanted = {name: info.dtype for name, info in self.inputs_of(signature).items()}
            if {name: tensor.dtype for name, tensor in request.inputs.items()} != wanted:
                raise Refusal("input names or types do not match the signature")
            outputs = self.run(signature, {name: tf.make_ndarray(t) for name, t in request.inputs.items()})
        except Refusal as refusal:
            context.abort(_CODES[refusal.status], str(refusal))
        types = {name: info.dtype for name, info in self.signatures[signature].outputs.items()}
        return predict_pb2.PredictResponse(
            outputs={
                name: tf.make_tensor_proto(values if self.compact else values.tolist(), types[name])
                for name, values in outputs.items()
            }
        )

    def GetModelMetadata(self, request, context):
        try:
            self._find_spec(request.model_spec)
            if list(request.metadata_field) != ["signature_def"]:
                raise Refusal("GetModelMetadataRequest must specify at least one metadata_field")
        except Refusal as refusal:
            context.abort(_CODES[refusal.status], str(refusal))
        response = get_model_metadata_pb2.GetModelMetadataResponse()
        response.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=self.signatures)
        )
        return response

    def _find_spec(self, spec):
        self.find(
            spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label or None
        )


class _RestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer("/metadata", self._metadata)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._answer(":predict", lambda stand_in: self._predict(stand_in, body))

    def log_message(self, *arguments):
        pass

    def _answer(self, resource, respond):
        try:
            match = _PATH.fullmatch(self.path)
            if not match or match[4] != resource:
                raise Refusal(f"Malformed request: {self.command} {self.path}")
            self.server.stand_in.find(
                unquote(match[1]), match[2] and int(match[2]), match[3] and unquote(match[3])
            )
            status, answer = 200, respond(self.server.stand_in)
        except Refusal as refusal:
            status, answer = refusal.status, {"error": str(refusal)}
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _metadata(self, stand_in):
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=stand_in.signatures)
        return {"metadata": {"signature_def": json_format.MessageToDict(signatures, True, True)}}

    def _predict(self, stand_in, body):
        request = json.loads(body)
        signature = request.get("signature_name", "serving_default")
        wanted = stand_in.inputs_of(signature)
        if ("inputs" in request) == ("instances" in request):
            raise Refusal("Expecting only one of the 'inputs' and 'instances' keys")
        if "instances" in request:
            if any(set(row) != set(wanted) for row in request["instances"]):
                raise Refusal(f"keys must be equal to: {','.join(wanted)}")
            given = {name: [row[name] for row in request["instances"]] for name in wanted}
        else:
            given = request["inputs"]
        if absent := [name for name in wanted if name not in given]:
            raise Refusal(f"Missing named input: {absent[0]} in 'inputs' object.")
        outputs = stand_in.run(
            signature, {name: _tensor(given[name], info.dtype) for name, info in wanted.items()}
        )
        named = {name: (x.astype(str) if x.dtype == object else x).tolist() for name, x in outputs.items()}
        return {
            "outputs" if "inputs" in request else "predictions": named
            if len(named) > 1
            else named["prediction"]
        }


def _tensor(value, dtype):
    if isinstance(value, list):
        items = [_tensor(item, dtype) for item in value]
        if len({np.shape(item) for item in items}) > 1:
            raise Refusal("Encountered list at unexpected size")
        return np.array(items, object)
    if dtype == tf.string and isinstance(value, dict) and list(value) == ["b64"]:
        return base64.b64decode(value["b64"])
    if type(value) not in ([str] if dtype == tf.string else [int, float]):
        raise Refusal(f"JSON Value: {json.dumps(value)} is not of expected type: {tf.as_dtype(dtype).name}")
    return value
