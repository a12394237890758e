"""The settings that were left open, chosen from the shape of the data alone."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.machine import has_bfloat16
from tfctr.model_names import options_of_model
from tfctr.models.kind import Log, kind_of
from tfctr.registry import FURTHER_MODELS, SAMPLED_MODEL
from tfctr.settings import FOR_STEPS, NETWORK_OPTIONS, Settings, unused_by
from tfctr.tasks.base import Task
from tfctr.training.building import Builder

# Up to this many slots in all rows, an epoch takes seconds, and quality is all that counts.
SMALL_LOG = 12_000_000
_COUNTED_SLOTS = 8, 40  # So 300,000 rows are always small, and over 1.5 million never are.

ONE_THREAD = 100_000


_SAMPLED_EPOCHS = 16


def is_small(layout: FeatureLayout, rows: int) -> bool:
    return rows * int(np.clip(layout.num_slots, *_COUNTED_SLOTS)) <= SMALL_LOG


def candidate_models(
    given: Settings, task: Task, layout: FeatureLayout, rows: int, accelerated: bool
) -> list[str]:
    """The models that a search tries, the one to beat first."""
    *others, last = given.possible_models
    further = (
        []
        if given.model or given.solver == "gibbs"
        else [model for model in FURTHER_MODELS if not unused_by(model, given.given)]
    )

    def is_worth_trying(model: str) -> bool:
        named = dataclasses.replace(given, model=model)
        return kind_of(model).is_worth_trying(
            given, Log(layout, rows, True, _fuses(named, task, accelerated), len(task.labels))
        )

    return [*filter(is_worth_trying, others), last, *filter(is_worth_trying, further)]


def sampled_candidate(given: Settings, task: Task, accelerated: bool) -> Settings | None:
    """The settings for a search to try Gibbs sampling with, if the given ones allow it."""
    named = dataclasses.replace(given, model=SAMPLED_MODEL)
    is_open = given.model in (None, SAMPLED_MODEL) and not any(
        getattr(given, n) is not None for n in ("solver", *FOR_STEPS)
    )
    if is_open and not unused_by(SAMPLED_MODEL, given.given) and _fuses(named, task, accelerated):
        return dataclasses.replace(named, solver="gibbs")
    return None


def _fuses(given: Settings, task: Task, accelerated: bool) -> bool:
    applies = bool(task.fused_loss) and kind_of(given.model).can_fuse(given)
    if given.solver == "gibbs":
        if not (applies and given.model == SAMPLED_MODEL):
            raise InputError("--solver gibbs trains fm of order 2, for one label of clicks or numbers.")
        return True
    if given.solver == "fused" and not applies:
        raise InputError("--solver fused trains linear, ffm and fm of order 2, for clicks or regression.")
    needs_batches = accelerated or given.batch_size or given.optimizer or given.callbacks
    suits = given.l2_scaling == "frequency" or not needs_batches
    return given.solver == "fused" or (given.solver is None and applies and suits)


def resolve(
    given: Settings, task: Task, builder: Builder, rows: int, accelerated: bool, is_sample: bool = False
) -> Settings:
    """`accelerated` means a GPU, or more than one worker. A sample of a large log has that log's tables."""
    given = dataclasses.replace(given, model=given.model or given.possible_models[-1])
    kind, fused = kind_of(given.model), _fuses(given, task, accelerated)
    log = Log(builder.layout, rows, is_small(builder.layout, rows) and not is_sample, fused)
    scaling = given.l2_scaling or ("frequency" if fused and given.l2 is None else "uniform")
    if scaling == "frequency" and not fused:
        raise InputError("--l2-scaling frequency needs the fused solver.")
    precision = "bfloat16" if not (log.small or accelerated) and has_bfloat16() else "float32"
    own, taken = {"precision": precision, **kind.defaults(log)}, options_of_model(given.model)
    settings = _filled(given, {name: own.get(name) for name in NETWORK_OPTIONS if name in taken})
    if given.solver == "gibbs":
        return _filled(settings, {"epochs": _SAMPLED_EPOCHS})
    l2, linear_l2 = kind.first_penalties(log, scaling == "frequency", task.penalty_strength)
    penalties = builder.outline(settings).penalties
    rate = given.optimizer.get_config().get("learning_rate") if given.optimizer and not fused else None
    chosen = {
        "solver": "fused" if fused else "graph",
        "epochs": 100 if log.small else 20,
        "batch_size": int(np.clip(2 ** round(math.log2(rows * task.copies / 100)), 32, 4096)),
        "learning_rate": rate
        if isinstance(rate, float)
        else kind.learning_rate(log, task.largest_fused_rate),
        "l2": penalties.get("l2") or l2,
        "l2_scaling": scaling,
        "linear_l2": (penalties.get("linear_l2") or linear_l2) if given.l2 is None else given.l2,
    }
    return _filled(settings, chosen)


def _filled(given: Settings, values: dict[str, Any]) -> Settings:
    return dataclasses.replace(given, **{k: v for k, v in values.items() if getattr(given, k) is None})
