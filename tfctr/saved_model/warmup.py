"""Requests for every signature, and the file of them that a server replays before it takes traffic."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tfctr.features.base import Feature
from tfctr.preprocessing.catalogue import Catalogue
from tfctr.schema import Schema
from tfctr.serving import wire
from tfctr.serving.columns import Columns, exclusions, recommend_inputs
from tfctr.serving.transport import Target

WARMUP_FILE = "tf_serving_warmup_requests"

# Field numbers in a PredictionLog.
_EXAMPLE_LOGS = {"classify": 2, "regress": 3}
_PREDICT_LOG = 6


class Request(NamedTuple):
    signature: str
    inputs: Columns


def requests_for(columns: Columns, schema: Schema) -> list[Request]:
    """The same rows, once through each signature."""
    rows = len(next(iter(columns.values())))
    examples = np.array([_example(columns, row, schema) for row in range(rows)], object)
    return [
        Request("serving_default", columns),
        Request("rank", columns),
        Request("examples", {"examples": examples}),
        *(
            Request(signature, {"inputs": examples})
            for signature in _EXAMPLE_LOGS
            if signature != "regress" or not schema.objective.columns
        ),
    ]


def recommend_requests(columns: Columns, catalogue: Catalogue | None) -> list[Request]:
    """For the first row's user, if there is such a signature."""
    user = {name: x[:1] for name, x in columns.items() if catalogue and name not in catalogue.columns}
    exclude, top = recommend_inputs(user)
    return (
        [Request("recommend", {**user, exclude: exclusions(None, 1), top: np.array(3, np.int32)})]
        if user
        else []
    )


def predict_request(request: Request, model: str = "") -> bytes:
    """A serialized PredictRequest."""
    tensors = {
        name: tf.make_tensor_proto(values).SerializeToString() for name, values in request.inputs.items()
    }
    return Target(model).model_spec(request.signature) + wire.map_field(2, tensors)


def read_tensors(message: bytes, number: int) -> dict[str, np.ndarray]:
    return {
        name: tf.make_ndarray(TensorProto.FromString(t)) for name, t in wire.read_map(message, number).items()
    }


def write_warmup(assets: Path, requests: Iterable[Request]) -> None:
    with tf.io.TFRecordWriter(str(assets / WARMUP_FILE)) as writer:
        for request in requests:
            if request.signature in _EXAMPLE_LOGS:
                example_list = wire.field(1, wire.field(1, *request.inputs["inputs"]))
                message = Target("").model_spec(request.signature) + wire.field(2, example_list)
            else:
                message = predict_request(request)
            writer.write(
                wire.field(_EXAMPLE_LOGS.get(request.signature, _PREDICT_LOG), wire.field(1, message))
            )


def read_warmup(assets: Path) -> Iterator[Request]:
    for record in tf.data.TFRecordDataset(str(assets / WARMUP_FILE)).as_numpy_iterator():
        for number in (_PREDICT_LOG, *_EXAMPLE_LOGS.values()):
            for message in wire.read(record, number, 1):
                if number == _PREDICT_LOG:
                    inputs = read_tensors(message, 2)
                else:
                    inputs = {"inputs": np.array(wire.read(message, 2, 1, 1), object)}
                yield Request(wire.read(message, 1, 3)[0].decode(), inputs)


def _example(columns: Mapping[str, np.ndarray], row: int, schema: Schema) -> bytes:
    example = tf.train.Example()
    for feature in schema.served_features:
        value = columns[feature.name][row]
        missing = value == "" if feature.is_text else np.isnan(value).all()
        if not missing:
            _fill(example.features.feature[feature.name], feature, value)
    return example.SerializeToString(deterministic=True)


def _fill(target: tf.train.Feature, feature: Feature, value: np.ndarray | str) -> None:
    if isinstance(value, str):
        items = value.split(feature.joined_by) if feature.joined_by else [value]
        target.bytes_list.value.extend(item.encode() for item in items)
    elif not feature.example_rule.most[1]:  # It takes no floats.
        target.int64_list.value.append(int(value))
    else:
        target.float_list.value.extend(np.ravel(value))
