"""Evaluator: score the candidate on rows that it has not learnt from, and judge it against the published model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from tfctr.pipeline import gate, scoring
from tfctr.pipeline.example_gen import Examples
from tfctr.pipeline.negatives import CATALOGUE_FILE, Catalogue
from tfctr.pipeline.published import Published
from tfctr.pipeline.sampling import weigh_negatives
from tfctr.pipeline.splitting import GATE
from tfctr.pipeline.trainer import Trained
from tfctr.pipeline.transform import Transformed
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoded_rows import Chunk
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.serving.predictor import load

HELD_OUT = "held out"


@dataclass
class Evaluation:
    scored: dict[str, Chunk]  # by "validation", and "test" or "held out"
    gate_rows: str | None = None  # which of those the gate judged by
    published: Chunk | None = None  # the published model on the gate's rows
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def evaluator(
    examples: Examples, data: Transformed, trained: Trained, published: Published | None, test_is_unseen: bool
) -> Evaluation:
    schema, predict = data.encoder.schema, scoring.scorer(trained.model)

    gate_rows = (
        "test" if examples.rows["test"] and test_is_unseen else HELD_OUT if examples.rows[HELD_OUT] else None
    )
    result = Evaluation({} if trained.validation is None else {"validation": trained.validation}, gate_rows)
    for name in (HELD_OUT, "test"):
        if name == gate_rows or (name == "test" and examples.rows["test"]):
            result.scored[name] = scoring.score(
                predict, encoded_rows(examples, data, name, data.encoder, data.catalogue)
            )
    if examples.rows["test"] and not test_is_unseen:
        result.warnings.append(
            "The test file was trained on, so its scores flatter, and the gate does not use it."
        )

    calibration = (
        gate.miscalibrated(result.scored[gate_rows]) if gate_rows and schema.task == "binary" else None
    )
    if published is None:
        largest = max(result.scored.values(), key=lambda scored: len(scored["labels"]), default=None)
        result.warnings += filter(
            None, [calibration, largest and gate.no_better_than_a_constant(schema.task, largest)]
        )
    elif change := gate.changed_inputs(schema, published.schema):
        result.refusals.append(change)
    elif bool(data.catalogue) != (published.assets / CATALOGUE_FILE).exists():
        result.refusals.append(
            "Only one of it and the published model ranks with --item, so they cannot be compared."
        )
    elif gate_rows is None:
        result.warnings.append("There are too few rows to compare with the published model. Pass --test.")
    else:
        old = load(published.version)
        rows = encoded_rows(examples, data, gate_rows, old.encoder, Catalogue.load(published.assets))
        result.published = scoring.score(old.score, rows)
        result.refusals += filter(
            None, [gate.worse(schema.task, result.scored[gate_rows], result.published), calibration]
        )
    return result


def raw_rows(examples: Examples, name: str) -> Iterator[pa.RecordBatch]:
    if name == "test":
        return examples.batches(name)
    return (batch.filter(splits == GATE) for batch, splits in examples.split_batches() if GATE in splits)


def encoded_rows(
    examples: Examples, data: Transformed, name: str, encoder: FeatureEncoder, catalogue: Catalogue | None
) -> Iterator[Chunk]:
    """Held-out rows are a part of DATA, so they are as down-sampled as it is. A test file is not."""
    weight = 1 / data.about["file_rate"] if name == HELD_OUT else 1
    chunks = (encode_chunk(encoder.encode, batch) for batch in raw_rows(examples, name))
    return (weigh_negatives(chunk, weight) for chunk in scoring.with_negatives(chunks, catalogue))
