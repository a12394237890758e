"""Evaluator: score the candidate on rows that it has not seen, and judge it against the published model."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, thinned
from tfctr.data import GROUP
from tfctr.evaluation import gate, scoring
from tfctr.evaluation.evidence import Signal, usual_signal
from tfctr.evaluation.raw_sample import RawSample, positive_rows
from tfctr.features.strings import fingerprint_column
from tfctr.models.scorer import Scorer
from tfctr.pipeline.components.example_gen import Examples
from tfctr.pipeline.components.example_validator import DataCheck, describe_fault
from tfctr.pipeline.components.trainer import Trained
from tfctr.pipeline.job import Job
from tfctr.pipeline.rows.keys import GATE, mix
from tfctr.pipeline.rows.splitting import FEWEST_TO_GATE
from tfctr.preprocessing.catalogue import OWN_ITEM, load_task
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.published import Published
from tfctr.tasks.base import Task
from tfctr.tasks.label import Label
from tfctr.training.data import Transformed
from tfctr.training.downsampling import weigh_negatives

HELD_OUT, MOST_SCORED = "held out", 4_000_000
# Of the loss. On the validation rows, a candidate is scored before it has trained on all of its rows.
_HANDICAP = 0.03


@dataclass
class Evaluation:
    scored: dict[str, Chunk]  # by "validation", and "test" or "held out"
    gate_rows: str | None = None  # which of those the gate judged by
    published: Chunk | None = None  # the published model on the gate's rows
    sample: RawSample | None = None  # some of the gate's rows as they were read
    skills: dict[str, gate.Skill] = field(default_factory=dict)  # by label, as are the signals
    signals: dict[str, Signal | None] = field(default_factory=dict)  # what the next run's data should show
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # what speaks for the candidate
    doubts: list[str] = field(default_factory=list)  # what the gate has too few rows to tell

    @property
    def verdict(self) -> str:
        if self.refusals:
            return f"forced. {' '.join(self.refusals)}"
        return " ".join(["cannot tell." if self.doubts else "passed.", *self.doubts, *self.findings])


def evaluator(
    job: Job, examples: Examples, check: DataCheck, data: Transformed, trained: Trained
) -> Evaluation:
    published, test_is_unseen = job.published, _test_is_unseen(job, examples)
    task, predict = data.task, Scorer(trained.model, data.encoder)
    has_test = examples.rows["test"] > 0
    gate_rows = "test" if has_test and test_is_unseen else HELD_OUT if _has_held_out(examples, task) else None
    result = Evaluation({} if trained.validation is None else {"validation": trained.validation}, gate_rows)
    for name in (HELD_OUT, "test"):
        if name == gate_rows or (name == "test" and has_test):
            batches = _raw_rows(examples, name)
            if name == gate_rows:
                result.sample = RawSample(
                    task, min(examples.rows[name], MOST_SCORED), data.encoder.layout.num_slots
                )
                batches = result.sample.watch(batches)
            result.scored[name] = scoring.score(task, predict, _encoded(batches, name, data, data.encoder))
    if has_test and not test_is_unseen:
        result.warnings.append(
            "The test file was trained or validated on, so its scores flatter and the gate ignores it."
        )

    result.refusals += map(describe_fault, check.faults)
    for label in task.labels:
        _measure(result, label, check, published or job.start)
        if published is None:
            _judge_first(result, label)
        else:
            _judge_data(result, label, check, published)
    if published:
        result.refusals += filter(None, _compare(result, job, examples, check, data, trained))
        result.warnings += result.doubts
    for label in task.labels if gate_rows else ():
        # Held-out rows come from the whole log, so they cannot judge a rate that was fitted to its end.
        if label.task.has_classes and not (gate_rows == HELD_OUT and trained.about["follows_recent_rows"]):
            fault = gate.miscalibrated(label.of(result.scored[str(gate_rows)]))
            result.refusals += [label.says(fault)] if fault else []
    return result


def _measure(result: Evaluation, label: Label, check: DataCheck, previous: Published | None) -> None:
    signal = None
    if unseen := [
        scored for name, scored in result.scored.items() if name in ("validation", result.gate_rows)
    ]:
        most = label.of(max(unseen, key=lambda scored: len(scored["labels"])))
        result.skills[label.name] = gate.Skill.of(label.task, most)
        signal = Signal.of(label.task, most)._replace(on_new_rows=False)
    usual = usual_signal(previous, label) if previous and check.checked and not check.faults else None
    result.signals[label.name] = _next_signal(signal, check.signals.get(label.name), usual)


def _next_signal(validated: Signal | None, today: Signal | None, usual: Signal | None) -> Signal | None:
    """What the next run's data is expected to show. A day of a few rows must not replace a good measure."""
    if today and today.is_real:
        is_rough = usual and usual.is_real and today.error > 2 * usual.error
        return usual if is_rough else today
    return usual if usual and usual.is_real else validated


def _judge_first(result: Evaluation, label: Label) -> None:
    if (skill := result.skills.get(label.name)) is None:
        result.doubts[:] = ["There are too few rows to keep any back, so the model is unmeasured."]
    elif skill.high < 0:
        result.refusals.append(
            label.says(f"It is worse than a constant: its loss is {-skill.value:.1%} higher.")
        )
    elif skill.low > 0:
        result.findings.append(
            label.says(f"As a first version, it has a loss {skill.value:.1%} below a constant's.")
        )
    else:
        saved = f"it saves {skill.value:.1%} of a constant's loss"
        result.doubts.append(label.says(f"The model is not measurably better than a constant: {saved}."))
        result.warnings.append(result.doubts[-1])


def _judge_data(result: Evaluation, label: Label, check: DataCheck, published: Published) -> None:
    if not (signal := check.signals.get(label.name)):
        return
    name = f"version {published.version.name}"
    if not (usual := usual_signal(published, label)) or usual.can_be_missed(signal):
        doubt = (
            f"The gate cannot tell whether the labels of the {check.rows:,} new rows are sound: the rows are "
            f"too few for how well {name} predicts."
        )
        result.doubts.append(label.says(doubt))
    else:
        result.findings.append(label.says(f"The {check.rows:,} new rows are as {name} expects."))


def _has_held_out(examples: Examples, task: Task) -> bool:
    """Rows with no positive cannot judge a ranking."""
    if task.by_group:
        return any(len(positive_rows(batch)) for batch in _raw_rows(examples, HELD_OUT))
    return examples.rows[HELD_OUT] > 0


def _test_is_unseen(job: Job, examples: Examples) -> bool:
    if (test := job.sources.get("test")) is None:
        return True
    others = [source for name, source in job.sources.items() if name != "test"]
    trained = {part.digest for model in job.earlier_models for part in model.parts}
    trained.update(*(source.digests for source in others))
    same_object = any(test.rows.source is other.rows.source for other in others)  # in memory, so no digest
    parts = [*examples.parts, *(part for model in job.earlier_models for part in model.parts)]
    same_rows = any([part.rows, part.fingerprint] == examples.about["test_part"] for part in parts)
    return trained.isdisjoint(test.digests) and not same_object and not same_rows


def _compare(
    result: Evaluation, job: Job, examples: Examples, check: DataCheck, data: Transformed, trained: Trained
) -> Iterator[str | None]:
    schema, published = data.encoder.schema, job.published
    assert published
    if change := gate.changed_inputs(schema, published.schema):
        yield change
        return
    if data.task.positives_only != published.has_items:
        yield "Only one of it and the published model ranks with --item, so they cannot be compared."
        return
    for label in data.task.labels if result.skills and not check.faults else ():
        old = label.record(published.training).get("skill", gate.ASSUMED_SKILL)
        if old > 0 and (loss := gate.lost_its_skill(result.skills[label.name], old)):
            yield label.says(loss)
    rows, before = examples.rows["train"] + examples.rows["validation"], published.rows_trained
    if result.gate_rows is None and not job.start and before > max(FEWEST_TO_GATE, 2 * rows):
        yield (  # A log that was cut short must not slip past the gate.
            f"There are too few rows to compare with the published model: {rows:,}, where it trained on "
            f"{before:,}. Check the log, or pass --test."
        )
    pairs = list(_paired_rows(result, job, examples, check, data, trained))
    for label in () if check.faults else data.task.labels:  # Broken rows cannot say which model is better.
        own = [(label.of(new), label.of(old), tolerance) for new, old, tolerance in pairs]
        comparisons = [gate.Comparison.of(label.task, *pair) for pair in own if len(pair[0]["labels"])]
        _weigh(result, label, comparisons, f"version {published.version.name}")


def _weigh(result: Evaluation, label: Label, comparisons: list[gate.Comparison], name: str) -> None:
    if worse := [comparison for comparison in comparisons if comparison.is_worse]:
        result.refusals.append(label.says(f"It is worse than the published model, beyond noise: {worse[0]}."))
    elif clear := [comparison for comparison in comparisons if comparison.is_clear]:
        result.findings.append(label.says(f"It is no worse than {name}: {clear[0]}."))
    else:
        figures = f": {comparisons[-1]}" if comparisons else ""
        doubt = f"There are too few rows to compare with {name}, so the gate cannot tell which is better"
        result.doubts.append(label.says(f"{doubt}{figures}. For more, pass --test."))


def _paired_rows(
    result: Evaluation, job: Job, examples: Examples, check: DataCheck, data: Transformed, trained: Trained
) -> Iterator[tuple[Chunk, Chunk, float]]:
    """The two models on the gate's rows, and on the validation rows if neither has trained on those.

    Each pair comes with its tolerance.
    """
    published, name, places = job.published, result.gate_rows, trained.validation_places
    assert published
    all_new = check.all_new and (published.knows_its_rows or _has_new_names(examples, published))
    # The first release trained on the copies of a held-out row, and on all of a row's counted events.
    may_have_seen = examples.about["has_copies"] and not (all_new or published.knows_its_rows)
    new, old = [], []
    if name == "test" or (name and not may_have_seen):
        result.published = _published_on(_raw_rows(examples, name), name, published, data)
        new, old = [result.scored[name]], [result.published]
    if name != "test" and all_new and places is not None:
        own = result.scored["validation"]
        scored = _published_on(_rows_at(examples, places), HELD_OUT, published, data)
        other = {**own, "predictions": scored["predictions"]}
        if job.start and job.start.key == published.key:  # The candidate has seen all that the other has.
            new, old = [gate.pooled([*new, own])], [gate.pooled([*old, other])]
        else:
            yield own, other, _HANDICAP
    yield from zip(new, old, itertools.repeat(gate.TOLERANCE), strict=False)


def _published_on(
    batches: Iterable[pa.RecordBatch], name: str, published: Published, data: Transformed
) -> Chunk:
    encoder = published.predictor.encoder
    # The candidate's items, so that both rank each positive among the very same negatives.
    return scoring.score(
        load_task(data.folder, encoder), published.predict, _encoded(batches, name, data, encoder)
    )


def _has_new_names(examples: Examples, published: Published) -> bool:
    """For a model that recorded no rows: whether no part can be one of its files, grown since."""
    known = {file["name"] for file in published.trained_files}
    renamed = any(part.name in known for part in examples.parts)
    return bool(known) and not renamed and not published.unfinished_files


def _raw_rows(examples: Examples, name: str) -> Iterator[pa.RecordBatch]:
    """Of very many rows, the same share of each batch, since all that are scored stay in memory."""
    held_out = (batch.filter(splits == GATE) for batch, splits in examples.split_batches() if GATE in splits)
    batches = examples.batches(name) if name == "test" else held_out
    if (share := MOST_SCORED / max(examples.rows[name], 1)) >= 1:
        return batches

    def thin(batch: pa.RecordBatch) -> pa.RecordBatch:
        if GROUP in batch.schema.names:  # A group may lie in several batches.
            return batch.filter(mix(fingerprint_column(batch[GROUP]).view(np.uint64)) < share * 2**64)
        return batch.take(thinned(len(batch), round(len(batch) * share)))

    return filter(len, map(thin, batches))


def _rows_at(examples: Examples, places: np.ndarray) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch, _ in examples.split_batches():
        if len(own := places[slice(*np.searchsorted(places, [start, start + len(batch)]))]):
            yield batch.take(own - start)
        start += len(batch)


def _encoded(
    batches: Iterable[pa.RecordBatch],
    name: str,
    data: Transformed,
    encoder: FeatureEncoder,
) -> Iterator[Chunk]:
    """Held-out rows are a part of DATA, so they are as down-sampled as it is. A test file is not."""

    def encode(batch: pa.RecordBatch) -> Chunk:
        chunk = encode_chunk(encoder.encode, batch)
        if data.task.catalogue and encoder is not data.encoder:
            chunk[OWN_ITEM] = data.task.catalogue.places(data.encoder.encode(batch, count_cuts=False))
        return chunk

    weight = 1 / data.about["file_rate"] if name == HELD_OUT else 1
    return (weigh_negatives(chunk, weight) for chunk in map(encode, batches))
