"""TensorFlow's C++ runtime, the core of TensorFlow Serving, driven through its C API.

Use it in a process that never imports TensorFlow, so that nothing from Python can help a graph run.
"""

import contextlib
import ctypes
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.serving import wire

Arrays = dict[str, np.ndarray]

_STRING, _STRING_SIZE = 7, 24  # TF_STRING, sizeof(TF_TString)
_DTYPES: dict[int, Any] = {1: np.float32, 2: np.float64, 3: np.int32, 9: np.int64, _STRING: object}

_PROTOTYPES: dict[str, list[Any]] = {  # The result's type, then the arguments'.
    "TF_NewStatus": [c_void_p],
    "TF_GetCode": [c_int, c_void_p],
    "TF_Message": [c_char_p, c_void_p],
    "TF_NewGraph": [c_void_p],
    "TF_NewBuffer": [c_void_p],
    "TF_NewSessionOptions": [c_void_p],
    "TF_LoadSessionFromSavedModel": [c_void_p, *[c_void_p] * 4, c_int, *[c_void_p] * 3],
    "TF_GraphOperationByName": [c_void_p, c_void_p, c_char_p],
    "TF_SessionRun": [
        None,
        *[c_void_p] * 4,
        c_int,
        c_void_p,
        c_void_p,
        c_int,
        c_void_p,
        c_int,
        *[c_void_p] * 2,
    ],
    "TF_AllocateTensor": [c_void_p, c_int, c_void_p, c_int, c_size_t],
    "TF_DeleteTensor": [None, c_void_p],
    "TF_TensorData": [c_void_p, c_void_p],
    "TF_TensorByteSize": [c_size_t, c_void_p],
    "TF_TensorType": [c_int, c_void_p],
    "TF_NumDims": [c_int, c_void_p],
    "TF_Dim": [c_int64, c_void_p, c_int],
    "TF_StringInit": [None, c_void_p],
    "TF_StringCopy": [None, c_void_p, c_char_p, c_size_t],
    "TF_StringDealloc": [None, c_void_p],
    "TF_StringGetDataPointer": [c_void_p, c_void_p],
    "TF_StringGetSize": [c_size_t, c_void_p],
}


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t))


@functools.cache
def library() -> ctypes.CDLL:
    """The C++ library inside the installed TensorFlow package."""
    spec = importlib.util.find_spec("tensorflow")
    files = sorted(Path(spec.origin).parent.glob("libtensorflow_cc.*")) if spec and spec.origin else []
    if not files:
        raise RuntimeError("this build of TensorFlow has no libtensorflow_cc")
    loaded = ctypes.CDLL(str(files[0]))
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


class Session:
    """A SavedModel, loaded as the server loads it, for the life of the process. Raises RuntimeError."""

    def __init__(self, version: str | os.PathLike[str]) -> None:
        api = library()
        self._status, self._graph, buffer = api.TF_NewStatus(), api.TF_NewGraph(), api.TF_NewBuffer()
        options, tags = api.TF_NewSessionOptions(), (c_char_p * 1)(b"serve")
        self._session = api.TF_LoadSessionFromSavedModel(
            options, None, os.fsencode(version), tags, 1, self._graph, buffer, self._status
        )
        self._check()
        meta_graph = _Buffer.from_address(buffer)
        self._signatures = wire.read_map(ctypes.string_at(meta_graph.data, meta_graph.length), 5)

    def run(self, signature: str, inputs: Mapping[str, Any]) -> Arrays:
        with self.prepared(signature, inputs) as call:
            return call()

    @contextlib.contextmanager
    def prepared(self, signature: str, inputs: Mapping[str, Any]) -> Iterator[Callable[[], Arrays]]:
        """A call whose input tensors are ready, so that it can be timed alone."""
        if signature not in self._signatures:
            raise RuntimeError(f'There is no signature "{signature}".')
        feeds, fetches = (wire.read_map(self._signatures[signature], number) for number in (1, 2))
        if set(inputs) != set(feeds):
            raise RuntimeError(f'"{signature}" takes {sorted(feeds)}, not {sorted(inputs)}.')
        with contextlib.ExitStack() as stack:
            tensors = [stack.enter_context(_tensor(inputs[k], wire.read(v, 2)[0])) for k, v in feeds.items()]
            results = (c_void_p * len(fetches))()
            feeding = (self._endpoints(feeds), (c_void_p * len(feeds))(*tensors), len(feeds))
            fetching = (self._endpoints(fetches), results, len(fetches))

            def call() -> Arrays:
                library().TF_SessionRun(self._session, None, *feeding, *fetching, None, 0, None, self._status)
                self._check()
                return {name: _consume(tensor) for name, tensor in zip(fetches, results, strict=True)}

            yield call

    def _endpoints(self, tensor_infos: Mapping[str, bytes]) -> ctypes.Array:
        names = [wire.read(info, 1)[0].split(b":") for info in tensor_infos.values()]
        endpoints = [_Output(library().TF_GraphOperationByName(self._graph, op), int(i)) for op, i in names]
        return (_Output * len(endpoints))(*endpoints)

    def _check(self) -> None:
        if library().TF_GetCode(self._status):
            raise RuntimeError(library().TF_Message(self._status).decode(errors="replace"))


@contextlib.contextmanager
def _tensor(values: Any, dtype: int) -> Iterator[int]:
    api, array = library(), np.asarray(values, _DTYPES[dtype], order="C")
    size = array.size * (_STRING_SIZE if dtype == _STRING else array.itemsize)
    tensor = api.TF_AllocateTensor(dtype, (c_int64 * array.ndim)(*array.shape), array.ndim, size)
    strings = _string_addresses(tensor)
    for address, value in zip(strings, array.flat, strict=False):
        text = value.encode() if isinstance(value, str) else value
        api.TF_StringInit(address)
        api.TF_StringCopy(address, text, len(text))
    if dtype != _STRING:
        ctypes.memmove(api.TF_TensorData(tensor), array.ctypes.data, size)
    try:
        yield tensor
    finally:
        for address in strings:
            api.TF_StringDealloc(address)
        api.TF_DeleteTensor(tensor)


def _consume(tensor: int) -> np.ndarray:
    api = library()
    shape = [api.TF_Dim(tensor, axis) for axis in range(api.TF_NumDims(tensor))]
    array = np.empty(shape, _DTYPES[api.TF_TensorType(tensor)])
    if array.dtype == object:
        for i, address in enumerate(_string_addresses(tensor)):
            array.flat[i] = ctypes.string_at(
                api.TF_StringGetDataPointer(address), api.TF_StringGetSize(address)
            )
    else:
        ctypes.memmove(array.ctypes.data, api.TF_TensorData(tensor), array.nbytes)
    api.TF_DeleteTensor(tensor)
    return array


def _string_addresses(tensor: int) -> range:
    api = library()
    if api.TF_TensorType(tensor) != _STRING:
        return range(0)
    start = api.TF_TensorData(tensor) or 0
    return range(start, start + api.TF_TensorByteSize(tensor), _STRING_SIZE)
