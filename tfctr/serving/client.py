"""A client for TensorFlow Serving that takes raw rows: dicts, DataFrames or files."""

import random
import time
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from tfctr.chunks import concatenate
from tfctr.errors import InputError
from tfctr.schema import Schema
from tfctr.serving.columns import (
    NO_CATALOGUE,
    Columns,
    alone_or_by_name,
    check_top,
    exclusions,
    read_columns,
    recommend_inputs,
)
from tfctr.serving.descriptions import schema_of_inputs
from tfctr.serving.grpc_transport import GrpcTransport
from tfctr.serving.rest_transport import RestTransport
from tfctr.serving.transport import ServerError, Target, Transport

T = TypeVar("T")

_DEFAULT = "serving_default"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0  # seconds


class Client:
    """Calls an exported model on a running TensorFlow Serving.

    It connects on the first call, and reads the model's features from the server.

    Args:
        address: `http://host:8501` or `https://…` for REST; `grpc://host:8500` or `grpcs://…` for gRPC.
        model: The name that the model is served under.
        version: A version's number or label. By default the newest.
        timeout: Seconds to wait for each attempt.
        retries: Further attempts when the server is unreachable, slow or overloaded.
        max_rows: Rows in one request. More are sent in several.

    Examples:
        >>> import tfctr
        >>> with tfctr.serving.Client("http://localhost:8501", "clicks", timeout=2.0) as client:
        ...     rows = [{"site": "news", "price": 9.5}]  # With a running server: client.predict(rows)
    """

    def __init__(
        self,
        address: str,
        model: str,
        *,
        version: int | str | None = None,
        timeout: float = 10.0,
        retries: int = 2,
        max_rows: int = 1000,
    ) -> None:
        if timeout <= 0 or retries < 0 or max_rows < 1:
            raise InputError("timeout and max_rows must be above 0, and retries 0 or more.")
        self._transport = _connect(address, Target(model, version), timeout)
        self._retries, self._max_rows = retries, max_rows
        self._schemas: dict[str, Schema] = {}  # by signature

    @property
    def schema(self) -> Schema:
        """The features that the served model takes."""
        return self._schema_of(_DEFAULT)

    def predict(self, rows: Any) -> Any:
        """One prediction for each row of a dict, a list of dicts, a dict of columns, a DataFrame or a file.

        For several labels or classes, it is a dict of such arrays, under the names of the outputs.
        """
        return self._with_schema(lambda schema: self._send(_DEFAULT, read_columns(rows, schema), {}))

    def recommend(self, users: Any, top: int = 10, exclude: Any = None) -> dict[str, np.ndarray]:
        """The catalogue's best "items" for each row of a user's columns, and their "scores", `[users, top]`.

        `exclude` has a list of items for each user. Where too few are left, the rest are "" and -inf.
        """
        check_top(top)

        def send(schema: Schema) -> Any:
            columns = read_columns(users, schema)
            exclude_input, top_input = recommend_inputs(columns)
            if not (count := len(next(iter(columns.values())))):
                return {"items": np.empty((0, top), object), "scores": np.empty((0, top), np.float32)}
            columns[exclude_input] = exclusions(exclude, count)
            return self._send("recommend", columns, {top_input: np.array(top, np.int32)})

        return self._with_schema(send, "recommend")

    def rank(self, shared: Mapping[str, Any], candidates: Any) -> Any:
        """One prediction a candidate. `shared` holds the other features' values, which are sent once."""

        def send(schema: Schema) -> Any:
            common = [feature for feature in schema.features if feature.name in shared]
            own = [feature for feature in schema.features if feature.name not in shared]
            if not own:
                raise InputError("Every feature is shared, so nothing tells the candidates apart.")
            once = read_columns([shared], Schema(features=common)) if common else {}
            return self._send("rank", read_columns(candidates, Schema(features=own)), once)

        return self._with_schema(send)

    def close(self) -> None:
        """Close the connections. A `with` block does this at its end."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _schema_of(self, signature: str) -> Schema:
        if signature not in self._schemas:
            inputs = self._retrying(self._transport.input_descriptions, signature)
            if signature != _DEFAULT:
                inputs = {f.name: inputs[f.name] for f in self.schema.features if inputs.get(f.name)}
                if not inputs:
                    raise InputError(NO_CATALOGUE)
            self._schemas[signature] = schema_of_inputs(inputs)
        return self._schemas[signature]

    def _with_schema(self, send: Callable[[Schema], Any], signature: str = _DEFAULT) -> Any:
        """A refusal may mean that the server has moved on to a version with other features."""
        remembered = self._schemas.get(signature)
        try:
            return send(self._schema_of(signature))
        except (InputError, ServerError) as error:
            if remembered is None or getattr(error, "transient", False):
                raise
            self._schemas.clear()
            if self._schema_of(signature) == remembered:
                raise
        return send(self._schema_of(signature))

    def _send(self, signature: str, columns: Columns, shared: Columns) -> Any:
        parts = []
        for start in range(0, len(next(iter(columns.values()))), self._max_rows):
            part = {name: values[start : start + self._max_rows] for name, values in columns.items()}
            parts.append(self._retrying(self._transport.predict, signature, {**shared, **part}))
        return (
            alone_or_by_name(dict(sorted(concatenate(parts).items()))) if parts else np.empty(0, np.float32)
        )

    def _retrying(self, ask: Callable[..., T], *arguments: Any) -> T:
        for attempt in range(self._retries):
            try:
                return ask(*arguments)
            except ServerError as error:
                if not error.transient:
                    raise
            time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.5, 1))
        return ask(*arguments)


def _connect(address: str, target: Target, timeout: float) -> Transport:
    if address.startswith(("http://", "https://")):
        return RestTransport(address, target, timeout)
    if address.startswith(("grpc://", "grpcs://")):
        return GrpcTransport(address, target, timeout)
    raise InputError(f'An address is like http://localhost:8501 or grpc://localhost:8500, not "{address}".')
