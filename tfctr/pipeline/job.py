"""What goes into a run, and what comes out."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfctr.errors import TfctrError
from tfctr.pipeline.artifacts import Store, Timing
from tfctr.pipeline.cluster import Cluster
from tfctr.pipeline.published import Published
from tfctr.pipeline.sources import Source
from tfctr.pipeline.strict_json import strict_json
from tfctr.preprocessing.inference import Inference
from tfctr.schema import Schema
from tfctr.serving.lineage import Lineage, SetAside
from tfctr.settings import Settings


class NothingNewError(TfctrError):
    """A retrain has no row to train on.

    `set_aside` has the digests of the parts that it left out as such, and `is_all` says that it had no other.
    """

    def __init__(self, reason: str, set_aside: Collection[str], is_all: bool = False) -> None:
        super().__init__(reason)
        self.set_aside, self.is_all = set_aside, is_all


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
    is_new: bool = True  # False if there was nothing to train on, and `version` is the previous model
    verdict: str = ""  # the gate's, or why nothing was published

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
    lineage: Lineage  # the output folder's, when the run began
    # What the next run inherits: the "options", the "given_schema"'s digest, and the columns "left_out".
    for_next_run: dict[str, Any]
    warnings: list[str]
    inference: Inference  # which of the schema's features were guessed
    set_aside: list[SetAside] = field(default_factory=list)  # what this run leaves out
    files_set_aside: list[str] = field(default_factory=list)  # the digests of the set-aside files given
    trains_again: bool = False  # on the rows that `start` has trained on, for a column that it lacks

    @property
    def added_features(self) -> list[str]:
        """Those that the previous model lacks."""
        previous = self.start or self.published
        known = {feature.name for feature in (previous.schema if previous else self.schema).features}
        return [feature.name for feature in self.schema.features if feature.name not in known]

    def has_options(self, options: Mapping[str, Any]) -> bool:
        return strict_json(self.for_next_run["options"]) == options

    @property
    def refits(self) -> bool:
        """Whether validation rows are learnt at the end. Never the user's file, nor rows that calibrate."""
        return self.settings.refit and "validation" not in self.sources and not self.settings.platt

    @property
    def earlier_models(self) -> list[Published]:
        return [model for model in (self.published, self.start) if model]
