"""What a report is made from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from tfctr.chunks import Chunk
from tfctr.evaluation import scoring
from tfctr.tasks.base import Task
from tfctr.tasks.label import Label

if TYPE_CHECKING:
    from tfctr.pipeline.components.evaluator import Evaluation
    from tfctr.pipeline.components.example_gen import Examples
    from tfctr.pipeline.components.trainer import Trained
    from tfctr.pipeline.job import Job
    from tfctr.training.data import Transformed

PUBLISHED = "published"


class Unseen(NamedTuple):
    """Some of the gate's rows as they were read, and as they were scored."""

    raw: pa.RecordBatch
    scored: Chunk


@dataclass(frozen=True)
class Run:
    job: Job
    examples: Examples
    data: Transformed
    trained: Trained
    evaluation: Evaluation
    warnings: list[str]
    refusals: list[str]
    version: Path | None  # None if the model was not published
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # the `measures` known already
    label: Label | None = None  # the one that the figures are for, in `by_label`

    @property
    def by_label(self) -> list[Run]:
        return [replace(self, label=label) for label in self.data.task.labels]

    @property
    def task(self) -> Task:
        return self.label.task if self.label else self.data.task

    @property
    def main_rows(self) -> str | None:
        """The rows that the report leads with. Held-out rows are few, so they lead only in a comparison."""
        evaluation = self.evaluation
        if evaluation.published or evaluation.gate_rows == "test" or "validation" not in evaluation.scored:
            return evaluation.gate_rows
        return "validation"

    @cached_property
    def scored(self) -> dict[str, Chunk]:
        """The candidate on each set of rows and, under `PUBLISHED`, the published model on the gate's."""
        return {name: self.label.of(rows) if self.label else rows for name, rows in self._scored.items()}

    @property
    def _scored(self) -> dict[str, Chunk]:
        published = self.evaluation.published
        return {**self.evaluation.scored, **({PUBLISHED: published} if published else {})}

    @property
    def unseen(self) -> Unseen | None:
        sample, name = self.evaluation.sample, self.evaluation.gate_rows
        if not (sample and name):
            return None
        raw, scored = sample.raw, sample.of(self._scored[name])
        if self.label and self.label.name:
            raw, scored = raw.filter(self.label.rows(scored["labels"])), self.label.of(scored)
        return Unseen(raw, scored) if len(raw) else None

    def measures(self, name: str) -> dict[str, float]:
        known = None if self.label and self.label.name else self.scores.get(name)
        return known or scoring.measure(self.task, self.scored[name])

    @property
    def learning(self) -> tuple[str, list[float], list[float]]:
        """The loss's name, and its training and validation values at each check, in the label's units."""

        def losses(column: int) -> list[float]:
            found = (point[column] for point in self.trained.history.points)
            return [
                self.data.task.shown_training_loss(x, self.data.calibration[0])
                for x in found
                if x is not None
            ]

        return self.data.task.training_loss_name, losses(1), losses(2)
