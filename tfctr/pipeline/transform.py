"""Transform: fit the encoder, and encode the rows once for all epochs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, take
from tfctr.data.ahead import run_ahead
from tfctr.errors import InputError
from tfctr.pipeline import negatives
from tfctr.pipeline.artifacts import Artifact, Store
from tfctr.pipeline.example_gen import Examples
from tfctr.pipeline.items import collect_items
from tfctr.pipeline.published import Published
from tfctr.pipeline.sampling import uncorrected_rate, weigh_negatives
from tfctr.pipeline.splitting import TRAIN, VALIDATION
from tfctr.pipeline.training.defaults import numeric_encoding
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.preprocessing.extension import extend
from tfctr.preprocessing.statistics import Statistics
from tfctr.schema import Schema
from tfctr.serving.restorer import restore
from tfctr.settings import Settings
from tfctr.terminal import progress


class Transformed:
    """The encoder, and the rows as the loss sees them.

    Their weights average 1, and a regression's labels are standardised. `calibration` is the scale and
    shift that turn a score learnt on them into the true one.
    """

    def __init__(self, artifact: Artifact) -> None:
        self.artifact, self.about = artifact, artifact.about
        self.train, self.validation = (EncodedRows(artifact.path / name) for name in ("train", "validation"))
        self.calibration: list[float] = self.about["calibration"]

    @cached_property
    def encoder(self) -> FeatureEncoder:
        return FeatureEncoder.load(self.artifact.path)

    @cached_property
    def catalogue(self) -> negatives.Catalogue | None:
        return negatives.Catalogue.load(self.artifact.path, self.encoder)

    @cached_property
    def old_rows(self) -> np.ndarray:
        """For a warm start: each table row's place in the old model, or -1."""
        return np.load(self.artifact.path / "old-rows.npy")


def transform(
    store: Store,
    examples: Examples,
    counted: Artifact,
    schema: Schema,
    settings: Settings,
    start: Published | None,
) -> Transformed:
    options = ("negative_rate", "downsample", "forget_after", "item", "item_features")
    inputs = [counted.key, start and start.key, [getattr(settings, name) for name in options]]

    def build(folder: Path) -> dict[str, Any]:
        statistics = Statistics(counted.path)
        if start:
            encoder, old_rows = extend(
                FeatureEncoder.load(start.assets), schema, statistics, settings.forget_after
            )
            np.save(folder / "old-rows.npy", old_rows)
        else:
            encoder = FeatureEncoder(schema)
            encoder.adapt_to(statistics, numeric_encoding(statistics.rows))
        encoder.save(folder)
        return _encode_splits(folder, examples, encoder, settings, start)

    return Transformed(store.get("Transform", inputs, build))


def _encode_splits(
    folder: Path, examples: Examples, encoder: FeatureEncoder, settings: Settings, start: Published | None
) -> dict[str, Any]:
    summary, task = encoder.statistics, encoder.schema.task
    if encoder.schema.weight and not summary["weight_mean"]:
        raise InputError(f'Every weight in "{encoder.schema.weight}" is 0, so there is nothing to learn.')
    file_rate = uncorrected_rate(settings.negative_rate, summary)
    calibration = [1.0, math.log(file_rate * settings.downsample)]
    if task == "regression":
        calibration = [summary["label_deviation"], summary["weighted_label_mean"]]
        if start:  # The old weights give the old scale.
            calibration = (
                start.training.get("calibration") or restore(start.version)[0].calibration.numpy().tolist()
            )

    def prepared(batch: pa.RecordBatch) -> Chunk:
        chunk = encode_chunk(encoder.encode, batch)
        if "weights" in chunk:
            chunk["weights"] = chunk["weights"] / np.float32(summary["weight_mean"])
        if task == "regression":
            scale, shift = np.array(calibration, np.float64)
            chunk["labels"] = ((chunk["labels"] - shift) / scale).astype(np.float32)
        if task != "ranking":
            chunk.pop("groups", None)
        return chunk

    def parts() -> Iterator[tuple[int, Chunk]]:
        random = np.random.default_rng(settings.seed)
        jobs = (lambda b=batch, s=splits: (prepared(b), s) for batch, splits in examples.split_batches())
        for chunk, splits in run_ahead(jobs, threads=1):
            kept = negatives.positives(chunk) if settings.item else np.ones(len(splits), bool)
            if settings.downsample < 1:
                kept = (chunk["labels"] > 0) | (random.random(len(splits)) < settings.downsample)
            for split in (TRAIN, VALIDATION):
                yield split, take(chunk, np.flatnonzero(kept & (splits == split)))

    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(EncodedRows.writer(folder / name)) for name in ("train", "validation")]
        advance = stack.enter_context(
            progress("Encoding", examples.rows["train"] + examples.rows["validation"])
        )
        for split, chunk in parts():
            if split == TRAIN or not examples.has_file("validation"):
                writers[split](chunk)
                advance(len(chunk["ids"]))
        for chunk in map(prepared, examples.batches("validation") if examples.has_file("validation") else ()):
            if settings.item:
                chunk = take(chunk, np.flatnonzero(negatives.positives(chunk)))
            # The file is not sampled, and the score is still that of the sampled rows.
            writers[VALIDATION](weigh_negatives(chunk, file_rate * settings.downsample))

    train, validation = EncodedRows(folder / "train"), EncodedRows(folder / "validation")
    if not len(train):
        raise InputError("No row has a label above 0, so there are no positives to rank.")
    if settings.item:
        negatives.write_items(collect_items(examples, train, encoder, settings, start), folder)
    elif task == "ranking":
        for rows in filter(len, (train, validation)):
            rows.sort_by_group()
    # The whole log gives the click rate more exactly than its validation rows, if those are typical of it.
    clicks, typical = summary["weighted_label_mean"], examples.about["validation_by"] == "random"
    true_rate = clicks / (clicks + (1 - clicks) / file_rate) if typical and task == "binary" else None
    return {"calibration": calibration, "file_rate": file_rate, "true_rate": true_rate}
