"""InfraValidator: a version is published only after it has loaded and answered as a server runs it."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfctr.errors import GateError
from tfctr.models.calling import predictions
from tfctr.preprocessing.catalogue import Catalogue
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model import model_server
from tfctr.saved_model.runtime_process import RuntimeProcess
from tfctr.saved_model.warmup import Request, read_warmup, recommend_requests, requests_for
from tfctr.serving.columns import generated_rows, request_columns
from tfctr.serving.metadata import ASSETS
from tfctr.tasks.base import PREDICTION, Task
from tfctr.values.columns import plain

_ROWS = 32
_TOLERANCE = 1e-4  # of the largest prediction, or of 1: sums in another order round differently


class InfraValidator:
    """Make it before writing the version, so that its process starts up meanwhile, and close it after."""

    def __init__(self) -> None:
        self._runner = model_server.ModelServer() if model_server.is_available() else RuntimeProcess()

    def check(
        self, version: Path, model: keras.Model, encoder: FeatureEncoder, catalogue: Catalogue | None = None
    ) -> None:
        """Raise GateError unless the warm-up requests run, and every signature agrees with `model`."""
        try:
            self._runner.load(version)
            for request in read_warmup(version / ASSETS):
                self._runner.run(*request)
            for request, expected in _cases(model, encoder):
                _compare(request.signature, self._runner.run(*request), expected, encoder.schema.objective)
            if catalogue:
                self._check_recommend(model, catalogue)
        except RuntimeError as error:
            raise GateError(
                f"The export failed in {self._runner.name}, so it was not published: {error}"
            ) from None

    def _check_recommend(self, model: keras.Model, catalogue: Catalogue) -> None:
        """The scores of the items that it gives must be the model's."""
        encoder, schema = catalogue.encoder, catalogue.encoder.schema
        user = generated_rows(schema, 1, vocabulary=encoder.vocabulary)
        for request in recommend_requests(request_columns(user, schema), catalogue):
            found = self._runner.run(*request)
            places = pc.index_in(pa.array(found["items"][0], pa.string()), catalogue.items.column(0))
            items, rows = catalogue.items.take(places), user.take([0] * len(places))
            own = {
                name: plain(items[name]) if name in catalogue.columns else rows[name]
                for name in rows.schema.names
            }
            batch = encoder.encode(pa.record_batch(own), count_cuts=False)
            with tf.device("CPU"):
                expected = predictions(
                    model, encoder.completed({**batch, "ids": encoder.rematched(batch["ids"])})
                )
            _compare(request.signature, {PREDICTION: found["scores"][0]}, expected.numpy(), schema.objective)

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
            model,
            encoder.completed(encoder.encode(pa.concat_batches([rows, candidates]), count_cuts=False)),
            schema.objective.columns,
        ).numpy()
    if not np.isfinite(both).all():
        raise GateError("The model predicts NaN or infinity, so it was not published.")
    columns = request_columns(rows, schema)
    for request in requests_for(columns, schema):
        yield request, both[:_ROWS]
    for signature in ("serving_default", "rank"):
        yield Request(signature, {name: values[:1] for name, values in columns.items()}), both[:1]
    yield Request("rank", {name: v[:1] if name in shared else v for name, v in columns.items()}), both[_ROWS:]


def _compare(signature: str, outputs: dict[str, np.ndarray], expected: np.ndarray, task: Task) -> None:
    if signature == "classify":
        found = outputs["scores"] if task.columns else outputs["scores"][:, -1]
    else:
        found = (
            np.column_stack([outputs[name] for name in task.output_names])
            if task.columns
            else next(iter(outputs.values()))
        )
    if found.shape != expected.shape:
        raise RuntimeError(f'"{signature}" gave {len(found)} predictions for {len(expected)} rows.')
    gap = np.abs(found - expected).max()
    if not gap <= _TOLERANCE * max(1, np.abs(expected).max()):
        raise RuntimeError(
            f'"{signature}" differs from the Keras model by {gap:.2g}. '
            "A prediction must depend on its own row alone, and on nothing random."
        )
