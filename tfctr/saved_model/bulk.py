"""An export's predictions or recommendations for a whole log, as a file."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr import data
from tfctr.data.ahead import run_ahead
from tfctr.data.on_cluster import mapped
from tfctr.data.writing import write_table
from tfctr.distributed.shipping import Shipped
from tfctr.distributed.workers import Workers
from tfctr.errors import InputError
from tfctr.machine import start_tensorflow
from tfctr.names import listed, match_names
from tfctr.preprocessing.catalogue import has_items, read_items
from tfctr.preprocessing.inference import infer_schema
from tfctr.schema import Schema
from tfctr.serving.columns import check_top, exclusions, request_columns, user_schema
from tfctr.serving.folders import PathLike, resolve
from tfctr.serving.metadata import assets_path, read_schema
from tfctr.storage.reading import local_copy
from tfctr.terminal import logger, progress

_USERS_AT_ONCE = 1024


def write_predictions(
    model: PathLike,
    source: Any,
    output: PathLike | None,
    keep: Sequence[str],
    skip_bad_rows: bool,
    encoding: str | None = None,
    workers: Workers | None = None,
) -> None:
    schema = read_schema(model).read_with(encoding=encoding)
    task = schema.objective
    no_rows = task.named(np.empty((0, task.num_outputs) if task.columns else 0, np.float32))
    _check_keep(keep, no_rows)
    rows = data.read(source, schema, labels=False, keep=keep, skip_bad_rows=skip_bad_rows, serving=True)
    rows.check_output(output)
    in_training = match_names([name for _, name in schema.roles], rows.unread)
    if unused := [name for name in rows.unread if name not in in_training.values()]:
        logger.info(f"The model does not read the column(s) {listed(unused)}.")
    version = local_copy(resolve(model))
    load = (
        Shipped(workers, _load, version, version.rglob("*"))
        if workers
        else functools.cache(lambda: _load(version))
    )

    def predict(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(
            {**{n: batch[data.kept(n)] for n in keep}, **task.named(load().predict_batch(batch))}
        )

    if workers:
        predicted: Iterator[pa.RecordBatch] = (result for _, result in mapped(rows, predict, workers))
    else:
        load()
        predicted = run_ahead((functools.partial(predict, batch) for batch in rows), threads=1)

    def results() -> Iterator[pa.RecordBatch]:
        result = None
        with progress("Predicting") as advance:
            for result in predicted:
                yield result
                advance(len(result))
        if result is None:  # No rows still get a header.
            yield pa.record_batch({**{n: pa.array([], pa.string()) for n in keep}, **no_rows})

    write_table(results(), output)
    if not workers:
        load().encoder.report_cuts()


def _load(model: PathLike) -> Any:
    start_tensorflow(bulk=True)
    from tfctr.saved_model.predictor import load

    return load(model)


def write_recommendations(
    model: PathLike,
    source: Any,
    output: PathLike | None,
    top: int,
    exclude: str | None,
    keep: Sequence[str],
    skip_bad_rows: bool,
    encoding: str | None = None,
) -> None:
    """A line for each user and item. `exclude` names a column with a list of items to leave out."""
    check_top(top)
    items = read_items(assets).column_names if has_items(assets := assets_path(model)) else None
    whole = read_schema(model).read_with(encoding=encoding)
    schema = user_schema(whole, items)
    empty = {"row": pa.int64(), "rank": pa.int64(), "item": pa.string(), "score": pa.float32()}
    _check_keep(keep, empty)
    rows = data.read(
        source, schema, labels=False, keep=[*keep, *filter(None, [exclude])], skip_bad_rows=skip_bad_rows
    )
    rows.check_output(output)
    lists = exclude and _list_column(source, exclude, whole, skip_bad_rows)
    predictor = _load(model)

    def results() -> Iterator[pa.RecordBatch]:
        first = 1
        with progress("Recommending") as advance:
            for users in (b[i : i + _USERS_AT_ONCE] for b in rows for i in range(0, len(b), _USERS_AT_ONCE)):
                left_out = lists and pc.split_pattern(
                    lists.convert(users[data.kept(exclude or "")]), lists.separator
                )
                found = predictor.recommend_columns(
                    request_columns(users, schema),
                    top,
                    exclusions(left_out and left_out.to_pylist(), len(users)),
                )
                own, ranks = cells = np.nonzero(found["items"] != "")
                lines = own + first, ranks + 1, found["items"][cells], found["scores"][cells]
                columns = {
                    name: pa.array(values, kind)
                    for (name, kind), values in zip(empty.items(), lines, strict=True)
                }
                yield pa.record_batch(
                    {**{name: users[data.kept(name)].take(own) for name in keep}, **columns}
                )
                first += len(users)
                advance(len(users))
        if first == 1:
            yield pa.RecordBatch.from_pylist([], pa.schema(dict.fromkeys(keep, pa.string()) | empty))

    write_table(results(), output)


def _list_column(source: Any, name: str, schema: Schema, skip_bad_rows: bool) -> Any:
    """As the model reads that column, if it does."""
    known = [
        feature for feature in schema.features if feature.joined_by and match_names([name], [feature.name])
    ]
    if known:
        return known[0]
    found = infer_schema(
        source, multi_valued=[name], encoding=schema.encoding, skip_bad_rows=skip_bad_rows
    ).schema
    return found[match_names([name], [feature.name for feature in found.features])[name]]


def _check_keep(keep: Sequence[str], results: Collection[str]) -> None:
    if taken := [name for name in keep if name in results]:
        raise InputError(f'--keep cannot copy a column named "{taken[0]}": the result has one.')
