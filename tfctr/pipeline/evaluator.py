"""Evaluator: score the candidate on rows that it has not learnt, and judge it against the published model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from tfctr.chunks import Chunk
from tfctr.pipeline import gate, scoring
from tfctr.pipeline.example_gen import Examples, positive_rows
from tfctr.pipeline.job import Job
from tfctr.pipeline.negatives import OWN_ITEM, Catalogue, has_items
from tfctr.pipeline.published import Published
from tfctr.pipeline.sampling import weigh_negatives
from tfctr.pipeline.splitting import FEWEST_TO_GATE, GATE
from tfctr.pipeline.trainer import Trained
from tfctr.pipeline.transform import Transformed
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.serving.predictor import load
from tfctr.serving.scorer import Scorer

HELD_OUT = "held out"


@dataclass
class Evaluation:
    scored: dict[str, Chunk]  # by "validation", and "test" or "held out"
    gate_rows: str | None = None  # which of those the gate judged by
    published: Chunk | None = None  # the published model on the gate's rows
    skill: gate.Skill | None = None
    lost_its_skill: bool = False
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def evaluator(job: Job, examples: Examples, data: Transformed, trained: Trained) -> Evaluation:
    published, test_is_unseen = job.published, _test_is_unseen(job)
    task, predict = data.encoder.schema.task, Scorer(trained.model, data.encoder)
    has_test = examples.rows["test"] > 0
    gate_rows = "test" if has_test and test_is_unseen else HELD_OUT if _has_held_out(examples, task) else None
    result = Evaluation({} if trained.validation is None else {"validation": trained.validation}, gate_rows)
    for name in (HELD_OUT, "test"):
        if name == gate_rows or (name == "test" and has_test):
            rows = _encoded_rows(examples, data, name, data.encoder, data.catalogue)
            result.scored[name] = scoring.score(predict, rows)
    if has_test and not test_is_unseen:
        result.warnings.append(
            "The test file was trained or validated on, so its scores flatter and the gate ignores it."
        )

    unseen = [scored for name, scored in result.scored.items() if name in ("validation", gate_rows)]
    if unseen:
        result.skill = gate.Skill.of(task, max(unseen, key=lambda scored: len(scored["labels"])))
    calibration = gate.miscalibrated(result.scored[gate_rows]) if gate_rows and task == "binary" else None
    if published is None:
        result.warnings += filter(
            None, [calibration, result.skill and gate.no_better_than_a_constant(result.skill)]
        )
    else:
        result.refusals += filter(None, [*_compare(result, examples, data, published), calibration])
    return result


def _has_held_out(examples: Examples, task: str) -> bool:
    """Rows with no positive cannot judge a ranking."""
    if task == "ranking":
        return any(len(positive_rows(batch)) for batch in _raw_rows(examples, HELD_OUT))
    return examples.rows[HELD_OUT] > 0


def _test_is_unseen(job: Job) -> bool:
    if (test := job.sources.get("test")) is None:
        return True
    others = [source for name, source in job.sources.items() if name != "test"]
    learnt = {d for model in job.earlier_models for d in (*model.learnt_digests, *model.unfinished_files)}
    learnt.update(*(source.digests for source in others))
    same_object = any(test.rows.source is other.rows.source for other in others)  # in memory, so no digest
    return learnt.isdisjoint(test.digests) and not same_object


def _compare(
    result: Evaluation, examples: Examples, data: Transformed, published: Published
) -> Iterator[str | None]:
    schema = data.encoder.schema
    if change := gate.changed_inputs(schema, published.schema):
        yield change
        return
    if bool(data.catalogue) != has_items(published.assets):
        yield "Only one of it and the published model ranks with --item, so they cannot be compared."
        return
    if result.skill and (old_skill := published.training.get("skill", gate.ASSUMED_SKILL)) > 0:
        reason = gate.lost_its_skill(result.skill, old_skill)
        result.lost_its_skill = reason is not None
        yield reason
    if result.gate_rows is None:
        too_few = "There are too few rows to compare with the published model"
        rows, before = examples.rows["train"] + examples.rows["validation"], published.rows_learnt
        if before > max(FEWEST_TO_GATE, 2 * rows):  # A log that was cut short must not slip past the gate.
            yield f"{too_few}: {rows:,}, where it learnt from {before:,}. Check the log, or pass --test."
        else:
            result.warnings.append(f"{too_few}. Pass --test.")
        return
    old = load(published.version)
    # The candidate's items, so that both rank each positive among the very same negatives.
    catalogue = Catalogue.load(data.artifact.path, old.encoder)
    chunks = _encoded_rows(examples, data, result.gate_rows, old.encoder, catalogue)
    result.published = scoring.score(old.score, chunks)
    yield gate.worse(schema.task, result.scored[result.gate_rows], result.published)


def _raw_rows(examples: Examples, name: str) -> Iterator[pa.RecordBatch]:
    if name == "test":
        return examples.batches(name)
    return (batch.filter(splits == GATE) for batch, splits in examples.split_batches() if GATE in splits)


def _encoded_rows(
    examples: Examples, data: Transformed, name: str, encoder: FeatureEncoder, catalogue: Catalogue | None
) -> Iterator[Chunk]:
    """Held-out rows are a part of DATA, so they are as down-sampled as it is. A test file is not."""

    def encode(batch: pa.RecordBatch) -> Chunk:
        chunk = encode_chunk(encoder.encode, batch)
        if data.catalogue and encoder is not data.encoder:
            chunk[OWN_ITEM] = data.catalogue.places(data.encoder.encode(batch, count_cuts=False))
        return chunk

    weight = 1 / data.about["file_rate"] if name == HELD_OUT else 1
    chunks = scoring.with_negatives(map(encode, _raw_rows(examples, name)), catalogue)
    return (weigh_negatives(chunk, weight) for chunk in chunks)
