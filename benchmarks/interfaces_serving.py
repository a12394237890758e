"""The cases of interfaces.py that call an export: its signatures, and the client."""

import contextlib
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
from harness import HERE, Measurement, measure
from interfaces_inputs import USER_COLUMNS, Case, Inputs, timed

from tfctr.saved_model.runtime import Session
from tfctr.serving import Client
from tfctr.serving.columns import Columns, read_columns
from tfctr.serving.metadata import read_schema

_REQUESTS, _CANDIDATES = 100, 100
_PROTOCOLS = ("rest", "grpc")
_SPAWN = multiprocessing.get_context("spawn")

processes = contextlib.ExitStack()  # Those that the cases share. Closing it ends them.


def signature(name: str, inputs: Inputs, rows: int) -> Measurement:
    """The rows as 100 requests to the C++ runtime, so it is the request that grows."""
    from tfctr.saved_model.warmup import requests_for

    schema = read_schema(inputs.version)
    columns = read_columns(inputs.log(inputs.rows), schema, limit=max(rows // _REQUESTS, 1))
    request = dict(requests_for(columns, schema))[name]
    if name == "rank":
        request = {key: values[:1] if key in USER_COLUMNS else values for key, values in request.items()}
    return _process_without_tensorflow().submit(_time_requests, inputs.version, name, request).result()


@functools.cache
def _process_without_tensorflow() -> ProcessPoolExecutor:
    return processes.enter_context(ProcessPoolExecutor(1, _SPAWN))


def _time_requests(version: Path, name: str, request: Columns) -> Measurement:
    with Session(version).prepared(name, request) as call:
        call()  # The first call builds the graph.
        return timed(lambda: [call() for _ in range(_REQUESTS)])


def client(
    protocol: str, calls: Callable[..., Callable[[], object]], inputs: Inputs, rows: int
) -> Measurement:
    """The client's processor time. The server is a slow stand-in, in another process, and is not counted."""
    table = inputs.table(inputs.rows)[:rows]
    with Client(_addresses(inputs.version)[protocol], "shop") as connected:
        connected.predict(table[:1])
        return timed(calls(connected, table), time.process_time)


def client_start(protocol: str, inputs: Inputs, rows: int) -> Measurement:
    """A program that imports the client and sends one request."""
    program = "import sys; from tfctr.serving import Client; Client(sys.argv[1], 'shop').predict(sys.argv[2])"
    return measure(sys.executable, "-c", program, _addresses(inputs.version)[protocol], inputs.log(rows))


def in_bulk(connected: Client, table: pa.Table) -> Callable[[], object]:
    return lambda: connected.predict(table)


def row_by_row(connected: Client, table: pa.Table) -> Callable[[], object]:
    dicts = table.to_pylist()
    return lambda: [connected.predict(row) for row in dicts]


def ranking(connected: Client, table: pa.Table) -> Callable[[], object]:
    users = table.select(USER_COLUMNS).to_pylist()[::_CANDIDATES]
    items = table.drop_columns(list(USER_COLUMNS))[:_CANDIDATES].to_pylist()
    return lambda: [connected.rank(user, items) for user in users]


@functools.cache
def _addresses(version: Path) -> dict[str, str]:
    return processes.enter_context(_stand_in(version))


@contextlib.contextmanager
def _stand_in(version: Path) -> Iterator[dict[str, str]]:
    ours, theirs = _SPAWN.Pipe()
    (process := _SPAWN.Process(target=_serve, args=[version, theirs])).start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        ours.close()
        process.join()


def _serve(version: Path, parent: Any) -> None:
    from tfctr.machine import start_tensorflow

    start_tensorflow()
    sys.path.append(str(HERE.parent))
    from tests.serving.stand_in import StandIn

    with contextlib.closing(StandIn(version, "shop")) as server:
        parent.send(server.addresses)
        parent.poll(None)  # until the parent closes its end


CASES = [
    *(
        Case(f"signature/{name}", functools.partial(signature, name), 5)
        for name in ("serving_default", "examples", "rank", "classify", "regress")
    ),
    *(
        Case(f"command/{protocol}-client", functools.partial(client_start, protocol), 1000)
        for protocol in _PROTOCOLS
    ),
    *(
        Case(f"client/{protocol}-{name}", functools.partial(client, protocol, calls), divisor)
        for protocol in _PROTOCOLS
        for name, calls, divisor in [
            ("bulk", in_bulk, 25),
            ("one-row", row_by_row, 1000),
            ("rank", ranking, 100),
        ]
    ),
]
