"""An export's predictions for a whole log, as a file."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr import data
from tfctr.data.ahead import run_ahead
from tfctr.data.writing import write_table
from tfctr.errors import InputError
from tfctr.machine import start_tensorflow
from tfctr.names import listed, match_names
from tfctr.schema import ROLES
from tfctr.serving.folders import PathLike
from tfctr.serving.metadata import read_schema
from tfctr.terminal import logger, progress

PREDICTION = "prediction"


def write_predictions(
    model: PathLike,
    source: Any,
    output: PathLike | None,
    keep: Sequence[str],
    skip_bad_rows: bool,
    encoding: str | None = None,
) -> None:
    if PREDICTION in keep:
        raise InputError(f'--keep cannot copy a column named "{PREDICTION}": the result has one.')
    schema = read_schema(model).read_with(encoding=encoding)
    rows = data.read(source, schema, labels=False, keep=keep, skip_bad_rows=skip_bad_rows, serving=True)
    rows.check_output(output)
    in_training = match_names([*filter(None, (getattr(schema, role) for role in ROLES))], rows.unread)
    if unused := [name for name in rows.unread if name not in in_training.values()]:
        logger.info(f"The model does not read the column(s) {listed(unused)}.")
    start_tensorflow(bulk=True)
    from tfctr.saved_model.predictor import load

    predictor = load(model)

    def predict(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(
            {**{n: batch[data.kept(n)] for n in keep}, PREDICTION: predictor.predict_batch(batch)}
        )

    def results() -> Iterator[pa.RecordBatch]:
        result = None
        with progress("Predicting") as advance:
            for result in run_ahead((functools.partial(predict, batch) for batch in rows), threads=1):
                yield result
                advance(len(result))
        if result is None:  # No rows still get a header.
            yield pa.record_batch(
                {**{n: pa.array([], pa.string()) for n in keep}, PREDICTION: np.empty(0, np.float32)}
            )

    write_table(results(), output)
    predictor.encoder.report_cuts()
