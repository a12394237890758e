"""What goes into a run, and what comes out."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfctr.distributed.workers import Workers
from tfctr.errors import InputError, TfctrError
from tfctr.model_names import ModelFunction
from tfctr.pipeline.artifacts import Store, Timing
from tfctr.pipeline.sources import Source
from tfctr.preprocessing.inference import Inference
from tfctr.saved_model.published import Published
from tfctr.schema import Schema
from tfctr.serving.lineage import Lineage, SetAside, options_of
from tfctr.settings import Settings
from tfctr.strict_json import digest_of, strict_json
from tfctr.tasks.base import Task
from tfctr.tasks.retrieval import Retrieval
from tfctr.training.cluster import Cluster

if TYPE_CHECKING:
    from tfctr.saved_model.predictor import Predictor


class NothingNewError(TfctrError):
    """A retrain has no row to train on.

    `set_aside` has the digests of the parts that it left out as such, and `is_all` says that it had no other.
    """

    def __init__(self, reason: str, set_aside: Collection[str], is_all: bool = False) -> None:
        super().__init__(reason)
        self.set_aside, self.is_all = set_aside, is_all


@dataclass(frozen=True)
class Result:
    """What `tfctr.train` returns.

    Args:
        version: The published version. None with no `output`, and on a worker other than the chief.
        schema: How each column was used.
        settings: The options, with every choice that the run made.
        scores: The measures on each of "validation", "held out" and "test".
        warnings: The run's warnings.
        timings: Each component's seconds.
        report: The HTML report.
        is_new: False if there was nothing to train on, and `version` is the previous model.
        verdict: The gate's verdict, or why nothing was published.
        unexported: The model, where none was published. Use `predictor`.

    Examples:
        >>> import tfctr
        >>> log = {"site": ["news", "games"] * 40, "click": [1, 0, 1, 1] * 20}
        >>> sorted(tfctr.train(log, label="click", model="linear", search=False).metrics)
        ['auc', 'calibration', 'log_loss', 'rows']
    """

    version: Path | None
    schema: Schema
    settings: Settings
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    report: Path | None = None
    is_new: bool = True
    verdict: str = ""
    unexported: Predictor | None = field(default=None, repr=False)

    @functools.cached_property
    def predictor(self) -> Predictor:
        """With the `model` and its `encoder`. It is read from `version`, if there is one."""
        if self.version:
            return Published(self.version).predictor
        if self.unexported is None:
            raise InputError("Only the chief worker's result has the model.")
        return self.unexported

    def predict(self, data: Any) -> Any:
        """One prediction for each row of anything that `tfctr.data.read` takes. Several come as a dict."""
        return self.predictor.predict(data)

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
    workers: Workers | None = None  # with --cluster
    only_warns: bool = False  # The leak check and the gate do not stop a run that publishes nothing.
    trains_again: bool = False  # on the rows that `start` has trained on, for a column that it lacks

    @property
    def added_features(self) -> list[str]:
        """Those that the previous model lacks."""
        previous = self.start or self.published
        known = {feature.name for feature in (previous.schema if previous else self.schema).features}
        return [feature.name for feature in self.schema.features if feature.name not in known]

    @property
    def task(self) -> Task:
        return Retrieval() if self.settings.item else self.schema.objective

    @property
    def source_digest(self) -> str | None:
        """Of the user's function, if the model is one."""
        return (
            digest_of(self.settings.model.source) if isinstance(self.settings.model, ModelFunction) else None
        )

    def has_options_of(self, model: Published) -> bool:
        same_code = self.source_digest == model.training.get("source")
        return same_code and strict_json(self.for_next_run["options"]) == options_of(model.metadata)

    @property
    def wants_trees(self) -> bool:
        given = self.settings
        if given.trees and not self.task.fused_loss:
            raise InputError("--trees needs one label, of clicks or numbers.")
        is_open = given.search and not (given.model or given.solver or given.optimizer or given.callbacks)
        return bool(self.task.fused_loss and is_open) if given.trees is None else given.trees

    @property
    def refits(self) -> bool:
        """Whether validation rows are learnt at the end. Never the user's file, nor rows that calibrate."""
        return self.settings.refit and "validation" not in self.sources and not self.settings.platt

    @property
    def earlier_models(self) -> list[Published]:
        return [model for model in (self.published, self.start) if model]
