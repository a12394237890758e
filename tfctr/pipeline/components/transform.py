"""Transform: fit the encoder, and encode the rows once for all epochs."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.chunks import Chunk, take
from tfctr.data.ahead import run_ahead
from tfctr.distributed.shipping import Shipped
from tfctr.distributed.workers import Workers
from tfctr.errors import InputError
from tfctr.models.kind import FEW_ROWS
from tfctr.pipeline.artifacts import Artifact
from tfctr.pipeline.components.example_gen import Examples
from tfctr.pipeline.job import Job
from tfctr.pipeline.rows.items import collect_items
from tfctr.pipeline.rows.keys import BAD, GATE, TRAIN, VALIDATION, Keys
from tfctr.pipeline.rows.times import DAY
from tfctr.preprocessing import catalogue
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.preprocessing.extension import extend
from tfctr.preprocessing.statistics import Statistics
from tfctr.saved_model.published import Published
from tfctr.settings import Settings
from tfctr.tasks.base import Task
from tfctr.tasks.label import Label
from tfctr.terminal import progress
from tfctr.training.data import OLD_ROWS_FILE, PLACES_FILE, SETS, TIMES_FILE, Transformed
from tfctr.training.downsampling import uncorrected_rate, weigh_negatives

_RECENT_ROWS = 200_000


def transform(job: Job, examples: Examples, counted: Artifact, outdated: Sequence[str]) -> Transformed:
    """`outdated` has the digests of the parts from before a change in the click rate."""
    schema, start, has_trees = job.schema, job.start, job.wants_trees
    settings = job.settings.only(
        "seed", "negative_rate", "downsample", "forget_after", "item", "item_features"
    )

    def build(folder: Path) -> dict[str, Any]:
        statistics = Statistics(counted.path)
        # Pieces fit a smooth curve to few rows. Bins need more rows, and a fraction of the slots.
        numbers = "piecewise" if statistics.rows <= FEW_ROWS else "quantile"
        if start:
            encoder, old_rows = extend(
                start.predictor.encoder, schema, statistics, settings.forget_after, numbers
            )
            np.save(folder / OLD_ROWS_FILE, old_rows)
        else:
            encoder = FeatureEncoder(schema)
            # Trees tell an id that was seen once from a new one, and a small log has room for them all.
            encoder.adapt_to(statistics, numbers, 1 if has_trees and statistics.rows <= FEW_ROWS else None)
        encoder.save(folder)
        encoded = _encoded(examples, encoder, folder, job.workers)
        about = _encode_splits(
            folder, examples, encoded, encoder, settings, start, _recent(examples, outdated)
        )
        bounds = _bounds(encoder, start) if job.task.standardises_labels else None
        return {
            **about,
            "bounds": bounds,
            "outdated": outdated,
            **{name: examples.about[name] for name in ("validation_by", "label_means")},
        }

    artifact = job.store.get(
        "Transform", [counted.key, start and start.key, settings.given, outdated, has_trees], build
    )
    return Transformed(artifact.path, artifact.about, job.settings.negatives)


def _bounds(encoder: FeatureEncoder, start: Published | None) -> Any:
    """The lowest and the highest label, between which a regression's predictions stay; or each label's."""
    task, earlier = encoder.schema.objective, start and start.bounds

    def bounds(label: Label) -> list[float] | None:
        before = earlier and (earlier if label.index is None else earlier[label.index])
        ends = [*(label.record(encoder.statistics)["label_range"] or ()), *(before or ())]
        return [min(ends), max(ends)] if label.task.standardises_labels else None

    return list(map(bounds, task.labels)) if task.columns else bounds(task.labels[0])


def _standardisation(task: Task, summary: Mapping[str, Any]) -> list[Any]:
    """The labels' deviation and mean, or 1 and 0 for those that stay as they are."""
    records = [(label.task.standardises_labels, label.record(summary)) for label in task.labels]
    pairs = [
        (own["label_deviation"] or 1, own["weighted_label_mean"]) if does else (1, 0) for does, own in records
    ]
    return np.transpose(pairs).astype(float).squeeze().tolist()


def _recent(examples: Examples, outdated: Sequence[str]) -> Iterator[np.ndarray]:
    """For each batch, which of its rows are in a sample of the last week's, less the outdated ones.

    A whole week evens out the weekdays. If the whole log is recent, the sample is empty.
    """
    latest, parts = examples.about["latest_time"], [part.digest in outdated for part in examples.parts]

    def recent(keys: Keys) -> np.ndarray:
        in_time = True if latest is None else (keys["time"] > latest - 7 * DAY) & (keys["time"] <= latest)
        return in_time & ~np.array(parts)[keys["part"]]

    count = sum(int(recent(keys).sum()) for keys in examples.keys.batches(VALIDATION))
    share = _RECENT_ROWS / count if 0 < count < examples.keys.count(VALIDATION) else 0
    random = np.random.default_rng(0)
    return (recent(keys) & (random.random(len(keys["row"])) < share) for keys in examples.keys.batches(BAD))


def _encoded(
    examples: Examples, encoder: FeatureEncoder, folder: Path, workers: Workers | None
) -> Iterator[Chunk]:
    batches = (batch for batch, _ in examples.split_batches())
    if workers is None:
        return run_ahead(
            (functools.partial(encode_chunk, encoder.encode, batch) for batch in batches), threads=1
        )
    shipped = Shipped(workers, FeatureEncoder.load, folder, list(folder.iterdir()))
    return workers.map(lambda batch: [encode_chunk(shipped().encode, batch)], batches)


def _encode_splits(
    folder: Path,
    examples: Examples,
    encoded: Iterator[Chunk],
    encoder: FeatureEncoder,
    settings: Settings,
    start: Published | None,
    recent: Iterator[np.ndarray],
) -> dict[str, Any]:
    summary, task = encoder.statistics, encoder.schema.objective
    if encoder.schema.weight and not summary["weight_mean"]:
        raise InputError(f'Every weight in "{encoder.schema.weight}" is 0, so there is nothing to learn.')
    file_rate = uncorrected_rate(settings.negative_rate, encoder.schema, summary)
    calibration = [1.0, math.log(file_rate * settings.downsample)]
    if task.standardises_labels:
        calibration = _standardisation(task, summary)
        if start:  # The old weights give the old scale.
            calibration = (
                start.training.get("calibration") or start.predictor.model.calibration.numpy().tolist()
            )

    def prepared(chunk: Chunk) -> Chunk:
        if "weights" in chunk:
            chunk["weights"] = chunk["weights"] / np.float32(summary["weight_mean"])
        if task.standardises_labels:
            scale, shift = np.array(calibration, np.float64)
            chunk["labels"] = ((chunk["labels"] - shift) / scale).astype(np.float32)
        if not task.by_group:
            chunk.pop("groups", None)
        return chunk

    def parts() -> Iterator[tuple[str, Chunk]]:
        random, first, all_splits = np.random.default_rng(settings.seed), 0, examples.keys.splits
        for chunk, is_recent, keys in zip(
            map(prepared, encoded), recent, examples.keys.batches(BAD), strict=True
        ):
            splits = np.array(all_splits[first : first + len(is_recent)])
            kept = catalogue.positives(chunk) if settings.item else np.ones(len(splits), bool)
            if settings.downsample < 1:
                kept = (chunk["labels"] > 0) | (random.random(len(splits)) < settings.downsample)
            chosen = [splits == TRAIN, splits == VALIDATION, is_recent & (splits <= VALIDATION)]
            for name, rows in zip(SETS[:3], chosen, strict=True):
                yield name, take(chunk, np.flatnonzero(kept & rows))
            for name, rows in zip(SETS[:2], chosen, strict=False) if encoder.schema.time else ():
                with (folder / name / TIMES_FILE).open("ab") as file:
                    keys["time"][kept & rows].tofile(file)
            # Calibration uses their features. They are few, so all negatives stay.
            if any(label.task.activation for label in task.labels):
                held_out = take(chunk, np.flatnonzero(splits == GATE))
                yield "held-out", weigh_negatives(held_out, settings.downsample)
            places.append(first + np.flatnonzero(kept & (splits == VALIDATION)))
            first += len(splits)
            advance(int(np.count_nonzero(splits <= VALIDATION)))

    places: list[np.ndarray] = []
    with contextlib.ExitStack() as stack:
        writers = {name: stack.enter_context(EncodedRows.writer(folder / name)) for name in SETS}
        advance = stack.enter_context(
            progress("Encoding", examples.rows["train"] + examples.rows["validation"])
        )
        for name, chunk in parts():
            if name != "validation" or not examples.has_file("validation"):
                writers[name](chunk)
        for batch in examples.batches("validation") if examples.has_file("validation") else ():
            chunk = prepared(encode_chunk(encoder.encode, batch))
            if settings.item:
                chunk = take(chunk, np.flatnonzero(catalogue.positives(chunk)))
            # The file is not sampled, and the score is still that of the sampled rows.
            writers["validation"](weigh_negatives(chunk, file_rate * settings.downsample))

    train, validation = EncodedRows(folder / "train"), EncodedRows(folder / "validation")
    if not len(train):
        raise InputError("No row has a label above 0, so there are no positives to rank.")
    if settings.item:
        catalogue.write_items(collect_items(examples, train, encoder, settings, start), folder)
    elif task.by_group:
        for rows in filter(len, (train, validation)):
            rows.sort_by_group()
    elif not examples.has_file("validation"):
        np.save(folder / PLACES_FILE, np.concatenate(places))
    return {"calibration": calibration, "file_rate": file_rate}
