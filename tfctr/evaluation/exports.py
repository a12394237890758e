"""An export judged on a whole log: its measures, and what it leans on."""

from __future__ import annotations

import collections
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from tfctr import data
from tfctr.data.rows import scoring_schema
from tfctr.data.writing import write_table
from tfctr.evaluation import scoring
from tfctr.machine import start_tensorflow
from tfctr.preprocessing.catalogue import load_task
from tfctr.serving.folders import PathLike
from tfctr.serving.metadata import assets_path, read_schema

if TYPE_CHECKING:
    from tfctr.explain import Summary


def evaluate_export(
    model: PathLike, source: Any, skip_bad_rows: bool = False, **reading: str | None
) -> dict[str, float]:
    schema = scoring_schema(source, read_schema(model).read_with(**reading), skip_bad_rows)
    rows = data.read(source, schema, labels=True, skip_bad_rows=skip_bad_rows, serving=True)
    start_tensorflow(bulk=True)
    from tfctr.preprocessing.datasets import encode_chunk
    from tfctr.saved_model.predictor import load

    predictor = load(model)
    chunks = (encode_chunk(predictor.encoder.encode, batch) for batch in rows)
    task = load_task(assets_path(model), predictor.encoder)
    scored = scoring.score(task, predictor.score, chunks)
    predictor.encoder.report_cuts()
    return scoring.measure(task, scored)


def explain_export(
    model: PathLike,
    source: Any,
    row: int,
    sample: int,
    output: PathLike | None,
    skip_bad_rows: bool,
    label: str | None = None,
    **reading: str | None,
) -> tuple[Summary, dict[str, Any]]:
    """The log's summary, and one row's prediction and parts. Every row's parts go to `output`."""
    schema = read_schema(model).read_with(**reading)
    column = schema.objective.output_named(label)
    read = functools.partial(data.read, source, schema, skip_bad_rows=skip_bad_rows, serving=True)
    labelled = read()
    rows = read(labels=False) if schema.trials else labelled  # With its labels, a counted row is two.
    rows.check_output(output)
    start_tensorflow(bulk=True)
    from tfctr.explain import parts, summary
    from tfctr.saved_model.predictor import load
    from tfctr.saved_model.restorer import NotRebuildable

    predictor = load(model)
    if output:
        parts.check_can_split(predictor.model)
    try:
        network = predictor.model
    except NotRebuildable:
        network = None  # Importance needs only predictions.
    encoder, keeper = predictor.encoder, summary.RowKeeper(rows, row)
    add_negatives = functools.partial(
        load_task(assets_path(model), encoder).for_training, random=np.random.default_rng(0)
    )
    batches = keeper if rows is labelled else labelled
    found = summary.summarize(network, encoder, batches, sample, predictor.score, add_negatives, label)
    if batches is not keeper:
        collections.deque(keeper, maxlen=0)
    if output:
        write_table(summary.split_rows(network, encoder, rows, column), output)
    batch = encoder.encode(keeper.row, count_cuts=False)
    split: dict[str, Any] = {"number": row, "prediction": float(predictor.score(batch).ravel()[column])}
    if names := schema.objective.columns:
        split |= {"label": names[column], "given": (schema.nested or {}).get(names[column])}
    if parts.can_split(network):
        own = parts.contributions(network, batch, column)
        split |= {"score": float(own.score[0]), "parts": own.to_arrow().drop_columns("row").to_pylist()}
    return found, split
