"""ExampleValidator: judge the rows that the published model has not seen, by what it expects of them.

Every one of them is evidence, where a comparison of two models can use only the few that both hold out.
"""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.chunks import Chunk, concatenate
from tfctr.evaluation import drift, evidence
from tfctr.evaluation.evidence import Finding, Signal
from tfctr.pipeline.components.example_gen import Examples, with_splits
from tfctr.pipeline.job import Job
from tfctr.pipeline.rows import recognition
from tfctr.pipeline.rows.keys import GATE, RowKeys
from tfctr.pipeline.rows.new_rows import NewRows, new_parts, sample_by_day
from tfctr.pipeline.set_aside import names_of
from tfctr.preprocessing.statistics import compute_statistics
from tfctr.saved_model.published import Published
from tfctr.serving.lineage import Part, SetAside, now
from tfctr.tasks.label import Label
from tfctr.training.downsampling import uncorrected_rate, weigh_negatives

_FEWEST_FOR_A_BASELINE = 200  # rows. After fewer, the next day is compared with the day before them.
_LAST_ROWS = 500  # of a first log, which stand for its newest day


@dataclass
class DataCheck:
    parts: list[Part]  # those with new rows
    rows: int  # how many are new
    all_new: bool
    checked: bool = False
    faults: list[SetAside] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    signals: dict[str, Signal] = field(
        default_factory=dict
    )  # the published model's on all new rows, by label
    columns: dict[str, Any] = field(
        default_factory=dict
    )  # the newest day's, for the next run to compare with


def example_validator(job: Job, examples: Examples) -> DataCheck:
    model = job.published or job.start
    with tempfile.TemporaryDirectory(dir=job.store.folder) as scratch:
        logged = RowKeys(examples.artifact.path / recognition.KEYS_FILE)
        logged.splits.tofile(splits := Path(scratch, "splits"))
        keys, used = RowKeys(logged.file, splits), logged.count()
        if model and (job.trains_again or not job.start or job.start.key != model.key):
            recognition.mark_seen(keys, examples.parts, model, job.store)
        rows = keys.count()
        check = DataCheck(list(new_parts(keys, examples.parts)), rows, all_new=rows == used)
        if model and _can_read(model, job):
            check.columns = model.newest_columns
            if rows:
                recognition.keep_new_rows(keys, examples.parts, job.lineage, job.store)
                _Judge(job, model, examples.about["counts"], Path(scratch), check).judge(
                    sample_by_day(job, examples, keys, model)
                )
        elif not job.only_warns:
            check.columns = _last_columns(job, examples, keys, Path(scratch))
        return check


def describe_fault(fault: SetAside) -> str:
    return f"The new data looks broken ({names_of([part.name for part in fault.parts])}). {fault.reason}"


def _can_read(model: Published, job: Job) -> bool:
    """Whether the model takes these rows, and predicts their label."""
    old, new = model.schema, job.schema
    kinds = {(feature.name, feature.kind) for feature in new.features}
    same_label = (old.predicted, model.has_items) == (new.predicted, job.task.positives_only)
    return same_label and all((feature.name, feature.kind) in kinds for feature in old.features)


def _last_columns(job: Job, examples: Examples, keys: RowKeys, scratch: Path) -> dict[str, Any]:
    """They show a column that has one value a day, which all of the log's rows do not."""
    rows = []
    for batch, splits in with_splits(examples.batches("data", mapped=True), keys):
        if len(used := np.flatnonzero(splits <= GATE)[-_LAST_ROWS:]) >= _FEWEST_FOR_A_BASELINE:
            rows = [(batch, used)]
    last = [batch.take(used) for batch, used in rows]
    return drift.describe_columns(compute_statistics(last, job.schema, scratch), job.schema) if last else {}


@dataclass
class _Judge:
    job: Job
    model: Published
    counts: bool
    scratch: Path
    check: DataCheck
    negatives_weigh: float = 1.0

    def judge(self, days: Sequence[Sequence[NewRows]]) -> None:
        for day in days:
            self._judge_day(day)
        every = list(itertools.chain(*days))
        if len(days) > 1 and not self.check.faults:  # Days that are too small to show it alone.
            self._record(every, self._label_findings(every))
        self.check.checked = True
        if (scored := self._joined(every)) and not self.check.faults:
            self.check.signals = {
                own.name: Signal.of(own.task, own.of(scored), self.counts) for own in self.job.task.labels
            }

    def _judge_day(self, day: Sequence[NewRows]) -> None:
        schema = self.job.schema
        statistics = compute_statistics((batch for new in day for batch in new.raw), schema, self.scratch)
        rate = uncorrected_rate(self.job.settings.negative_rate, schema, statistics.summary, announce=False)
        self.negatives_weigh, columns = 1 / rate, drift.describe_columns(statistics, schema, self.model)
        findings = list(drift.column_findings(columns, statistics.rows, schema, self.model))
        if statistics.rows >= _FEWEST_FOR_A_BASELINE:
            self.check.columns = columns
        blamed = day if len(day) == 1 or any(finding.signs for finding in findings) else self._blame(day)
        self._record(blamed, [*self._label_findings(blamed), *findings])

    def _blame(self, day: Sequence[NewRows]) -> Sequence[NewRows]:
        """The files with broken labels, which would hide among good ones; or else all of them."""
        whole_day = self._is_broken(day)
        # A file of one class may just be how the day is divided.
        mixed = [new for new in day if whole_day or len(np.unique(self._joined([new]).get("labels", ()))) > 1]
        broken = [new for new in mixed if self._is_broken([new])]
        others = [new for new in day if all(new is not other for other in broken)]
        return broken if broken and not self._is_broken(others) else day

    def _is_broken(self, group: Sequence[NewRows]) -> bool:
        return any(finding.signs for finding in self._label_findings(group))

    def _label_findings(self, group: Sequence[NewRows]) -> list[Finding]:
        scored = self._joined(group)
        return [
            Finding(label.says(finding.text), finding.signs)
            for label in self.job.task.labels
            for finding in (self._findings_of(label, label.of(scored), group) if scored else ())
        ]

    def _findings_of(self, label: Label, scored: Chunk, group: Sequence[NewRows]) -> Iterator[Finding]:
        if not np.sum(scored.get("weights", len(scored["labels"]))):
            yield Finding("The label is empty in all of the new rows.", {})
            return
        task, usual = label.task, evidence.usual_signal(self.model, label)
        if moved := evidence.moved_level(task, scored, label.record(self.model.statistics), self.counts):
            yield moved
        if usual and (text := evidence.lost_signal(task, scored, usual, self.counts)):
            described = label.of(concatenate(chunk for new in group for chunk in new.described))
            yield Finding(
                text,
                {"labels": evidence.profile(weigh_negatives(described, self.negatives_weigh), self.counts)},
            )

    def _joined(self, group: Sequence[NewRows]) -> Chunk:
        """Empty if no row has any weight."""
        scored = (
            concatenate(chunk for new in group for chunk in new.scored) if group else {"labels": np.empty(0)}
        )
        has_rows = scored.get("weights", np.ones(len(scored["labels"]))).any()
        return weigh_negatives(scored, self.negatives_weigh) if has_rows else {}

    def _record(self, group: Sequence[NewRows], findings: Sequence[Finding]) -> None:
        warnings = self.check.warnings
        warnings += [
            finding.text for finding in findings if not finding.signs and finding.text not in warnings
        ]
        if signs := {name: value for finding in findings for name, value in finding.signs.items()}:
            reason = " ".join(finding.text for finding in findings if finding.signs)
            self.check.faults.append(SetAside([new.part for new in group], reason, now(), signs=signs))
