"""What goes into a run, and what comes out."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from tfctr.pipeline.artifacts import Store, Timing
from tfctr.pipeline.cluster import Cluster
from tfctr.pipeline.published import Published
from tfctr.pipeline.sources import Source
from tfctr.schema import Schema
from tfctr.settings import Settings


@dataclass(frozen=True)
class Result:
    """What a run made. `scores` has the measures on each of "validation", "held out" and "test"."""

    version: Path | None  # None on a worker other than the chief
    schema: Schema
    settings: Settings  # with every choice that the run made
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    report: Path | None = None
    is_new: bool = True  # False if there was nothing to learn, and `version` is the one to continue from

    @property
    def metrics(self) -> dict[str, float]:
        """The measures on the test rows or, with none, on the validation rows."""
        return self.scores.get("test") or self.scores.get("validation") or {}


@dataclass(frozen=True)
class Job:
    """A run whose options are checked and whose data is open."""

    settings: Settings
    schema: Schema
    sources: dict[str, Source]  # "data", and perhaps "validation" and "test"
    published: Published | None  # the newest version in the output folder
    start: Published | None  # the model to continue from
    store: Store
    cluster: Cluster

    @property
    def refits(self) -> bool:
        """Whether validation rows are learnt at the end. Never the user's file, nor rows that calibrate."""
        return self.settings.refit and "validation" not in self.sources and not self.settings.platt

    @property
    def earlier_models(self) -> list[Published]:
        return [model for model in (self.published, self.start) if model]
