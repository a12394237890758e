"""ExampleValidator: judge the rows that the published model has not seen, by what it expects of them.

Every one of them is evidence, where a comparison of two models can use only the few that both hold out.
"""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, batch_of, concatenate, take
from tfctr.data.table import decoded
from tfctr.pipeline import drift, evidence
from tfctr.pipeline.evidence import Finding, Signal
from tfctr.pipeline.example_gen import Examples, with_splits
from tfctr.pipeline.job import Job
from tfctr.pipeline.negatives import Catalogue
from tfctr.pipeline.published import Published
from tfctr.pipeline.recognition import KEYS_FILE, mark_seen, spans_of
from tfctr.pipeline.row_keys import GATE, RowKeys
from tfctr.pipeline.sampling import uncorrected_rate, weigh_negatives
from tfctr.pipeline.set_aside import names_of
from tfctr.pipeline.times import DAY
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.statistics import compute_statistics
from tfctr.serving.lineage import Part, SetAside, now

_MOST_SCORED, _MOST_DESCRIBED = 1_000_000, 100_000  # rows in all; more would add little


@dataclass
class DataCheck:
    parts: list[Part]  # those with new rows
    rows: int  # how many are new
    all_new: bool
    checked: bool = False
    faults: list[SetAside] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unsure: bool = False  # Shuffled labels could have passed.
    # Of the newest day, for the next run to compare with:
    signal: Signal | None = None
    columns: dict[str, Any] = field(default_factory=dict)


@dataclass
class _NewRows:
    """A sample of one part's new rows."""

    part: Part
    day: float
    scored: Chunk
    described: Chunk  # fewer, with "rows": each slot's row of the table
    raw: list[pa.RecordBatch]  # the same few, as they were read


def example_validator(job: Job, examples: Examples) -> DataCheck:
    model = job.published or job.start
    with tempfile.TemporaryDirectory(dir=job.store.folder) as scratch:
        logged = RowKeys(examples.artifact.path / KEYS_FILE)
        logged.splits.tofile(splits := Path(scratch, "splits"))
        keys, used = RowKeys(logged.file, splits), np.count_nonzero(logged.splits <= GATE)
        if model and (job.trains_again or not job.start or job.start.key != model.key):
            mark_seen(keys, examples.parts, model, job.store)
        parts, rows = dict(_new_parts(keys, examples.parts)), int(np.count_nonzero(keys.splits <= GATE))
        check = DataCheck(list(parts.values()), rows, all_new=rows == used)
        if not (model and rows and _can_read(model, job)):
            return check
        found = _sample(job, examples, keys, parts, model, rows)
        for day in sorted({new.day for new in found}):
            _judge([new for new in found if new.day == day], check, job, examples, model, Path(scratch))
        return check


def _new_parts(keys: RowKeys, parts: Sequence[Part]) -> Iterator[tuple[int, Part]]:
    for index, (part, span) in enumerate(zip(parts, spans_of(parts), strict=True)):
        if (is_new := keys.splits[span] <= GATE).any():
            start, stop = int(is_new.argmax()), part.rows - int(is_new[::-1].argmax())
            yield (
                index,
                part if stop - start > 0.99 * part.rows else dataclasses.replace(part, new=(start, stop)),
            )


def _can_read(model: Published, job: Job) -> bool:
    """Whether the model takes these rows, and predicts their label."""
    old, new = model.schema, job.schema
    kinds = {(feature.name, feature.kind) for feature in new.features}
    same_label = (old.task, old.label, model.has_items) == (new.task, new.label, bool(job.settings.item))
    return same_label and all((feature.name, feature.kind) in kinds for feature in old.features)


def _sample(
    job: Job, examples: Examples, keys: RowKeys, parts: dict[int, Part], model: Published, rows: int
) -> list[_NewRows]:
    predictor, random = model.predictor, np.random.default_rng(0)
    layout, catalogue = predictor.encoder.layout, Catalogue.load(model.assets, predictor.encoder)
    scored_share = _MOST_SCORED / rows / (1 + job.settings.negatives * bool(catalogue))
    found: dict[int, list[Any]] = {}
    batches = (pair for pair in with_splits(examples.batches("data"), keys) if (pair[1] <= GATE).any())
    for (batch, splits), own in zip(batches, keys.batches(), strict=True):
        # A batch is sorted as its file is, and so is not sampled by its first rows.
        picked = random.permutation(np.flatnonzero(splits <= GATE))
        raw = batch.take(picked[: int(np.ceil(len(picked) * scored_share))])
        chunk = encode_chunk(lambda rows: predictor.encoder.encode(rows, count_cuts=False), raw)
        if (
            catalogue
            and len((chunk := catalogue.with_negatives(chunk, job.settings.negatives, random))["ids"]) == 0
        ):
            continue
        scored: Chunk = {key: chunk[key] for key in ("labels", "weights") if key in chunk}
        scored["predictions"] = model.predict(batch_of(chunk))
        few = int(np.ceil(len(picked) * _MOST_DESCRIBED / rows))
        ids = chunk["ids"][:few]
        table_rows = np.where(ids < 0, -1, ids + layout.offsets[layout.slot_fields])
        described = {**take(scored, np.arange(len(ids))), "rows": table_rows}
        found.setdefault(int(own["part"][0]), []).append((own["time"], scored, described, decoded(raw[:few])))
    sampled = []
    for index, pieces in found.items():
        times, scored_rows, described_rows, raw_rows = zip(*pieces, strict=True)
        day = float(np.median(np.concatenate([t[:: len(t) // 100 + 1] for t in times])) // DAY)
        sampled.append(
            _NewRows(parts[index], day, concatenate(scored_rows), concatenate(described_rows), list(raw_rows))
        )
    return sampled


def _judge(
    day: list[_NewRows], check: DataCheck, job: Job, examples: Examples, model: Published, scratch: Path
) -> None:
    """One day's parts, or all of them if they have no time."""
    task, counts = job.schema.task, examples.about["counts"]
    statistics = compute_statistics((batch for new in day for batch in new.raw), job.schema, scratch)
    negatives_weigh = 1 / uncorrected_rate(job.settings.negative_rate, statistics.summary, announce=False)

    def joined(group: Sequence[_NewRows], described: bool = False) -> Chunk:
        return weigh_negatives(
            concatenate(new.described if described else new.scored for new in group), negatives_weigh
        )

    def label_findings(group: Sequence[_NewRows]) -> list[Finding]:
        if not (scored := joined(group)).get("weights", np.ones(1)).any():
            return []
        findings = [evidence.moved_level(task, scored, model.statistics, counts)]
        if model.signal and (text := evidence.lost_signal(Signal.of(task, scored, counts), model.signal)):
            described = joined(group, described=True)
            findings.append(Finding(text, {"labels": evidence.profile(described["rows"], described, counts)}))
        return [finding for finding in findings if finding]

    def is_broken(group: Sequence[_NewRows]) -> bool:
        return bool(group) and any(finding.signs for finding in label_findings(group))

    check.checked, check.columns = True, drift.describe_columns(statistics, job.schema, model)
    columns = list(drift.column_findings(check.columns, statistics.rows, job.schema, model))
    blamed = day
    if len(day) > 1 and not any(finding.signs for finding in columns):
        # One broken file would hide among good ones. A file of one class may just be how the day is divided.
        broken_day = is_broken(day)
        alone = [new for new in day if (broken_day or np.ptp(new.scored["labels"])) and is_broken([new])]
        if alone and not is_broken([new for new in day if all(new is not other for other in alone)]):
            blamed = alone
    findings = [*label_findings(blamed), *columns]
    check.warnings += [f.text for f in findings if not f.signs and f.text not in check.warnings]
    if signs := {name: value for finding in findings for name, value in finding.signs.items()}:
        reason = " ".join(finding.text for finding in findings if finding.signs)
        check.faults.append(SetAside([new.part for new in blamed], reason, now(), signs=signs))
    elif (whole := joined(day)).get("weights", np.ones(1)).any():
        check.signal = Signal.of(task, whole, counts)
        check.unsure |= not model.signal or model.signal.can_be_missed(check.signal)


def describe_fault(fault: SetAside) -> str:
    return f"The new data looks broken ({names_of([part.name for part in fault.parts])}). {fault.reason}"
