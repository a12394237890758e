"""InfraValidator: a version is published only after it has loaded and answered as a server runs it."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr.errors import GateError
from tfctr.models.calling import predictions
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model import model_server
from tfctr.saved_model.runtime_process import RuntimeProcess
from tfctr.saved_model.warmup import Request, read_warmup, requests_for
from tfctr.serving.columns import generated_rows, request_columns
from tfctr.serving.metadata import ASSETS

_ROWS = 32
_TOLERANCE = 1e-4  # of the largest prediction, or of 1: sums in another order round differently


class InfraValidator:
    """Make it before writing the version, so that its process starts up meanwhile, and close it after."""

    def __init__(self) -> None:
        self._runner = model_server.ModelServer() if model_server.is_available() else RuntimeProcess()

    def check(self, version: Path, model: keras.Model, encoder: FeatureEncoder) -> None:
        """Raise GateError unless the warm-up requests run, and every signature agrees with `model`."""
        try:
            self._runner.load(version)
            for request in read_warmup(version / ASSETS):
                self._runner.run(*request)
            for request, expected in _cases(model, encoder):
                _compare(request.signature, self._runner.run(*request), expected)
        except RuntimeError as error:
            raise GateError(
                f"The export failed in {self._runner.name}, so it was not published: {error}"
            ) from None

    def close(self) -> None:
        self._runner.close()


def _cases(model: keras.Model, encoder: FeatureEncoder) -> Iterator[tuple[Request, np.ndarray]]:
    schema = encoder.schema
    rows = generated_rows(schema, _ROWS, missing=0.2, vocabulary=encoder.vocabulary)
    shared = rows.schema.names[::2] if rows.num_columns > 1 else []
    candidates = pa.record_batch(
        {name: rows[name].take([0] * _ROWS) if name in shared else rows[name] for name in rows.schema.names}
    )
    with tf.device("CPU"):  # A GPU multiplies with fewer digits.
        both = predictions(
            model, encoder.completed(encoder.encode(pa.concat_batches([rows, candidates]), count_cuts=False))
        ).numpy()
    if not np.isfinite(both).all():
        raise GateError("The model predicts NaN or infinity, so it was not published.")
    columns = request_columns(rows, schema)
    for request in requests_for(columns, schema):
        yield request, both[:_ROWS]
    for signature in ("serving_default", "rank"):
        yield Request(signature, {name: values[:1] for name, values in columns.items()}), both[:1]
    yield Request("rank", {name: v[:1] if name in shared else v for name, v in columns.items()}), both[_ROWS:]


def _compare(signature: str, outputs: dict[str, np.ndarray], expected: np.ndarray) -> None:
    found = outputs["scores"][:, -1] if signature == "classify" else next(iter(outputs.values()))
    if found.shape != expected.shape:
        raise RuntimeError(f'"{signature}" gave {len(found)} predictions for {len(expected)} rows.')
    gap = np.abs(found - expected).max()
    if not gap <= _TOLERANCE * max(1, np.abs(expected).max()):
        raise RuntimeError(
            f'"{signature}" differs from the Keras model by {gap:.2g}. '
            "A prediction must depend on its own row alone, and on nothing random."
        )
