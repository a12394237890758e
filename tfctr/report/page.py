"""The page: a run's findings, put through the templates."""

from __future__ import annotations

import dataclasses
import functools
import math
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from tfctr.evaluation.gate import CALIBRATION
from tfctr.evaluation.intervals import estimates
from tfctr.evaluation.raw_sample import SCORED_ROWS
from tfctr.registry import MODELS
from tfctr.report import fields
from tfctr.report.curves import charts
from tfctr.report.run import PUBLISHED, Run
from tfctr.report.slices import new_and_known, slices
from tfctr.report.trend import trend
from tfctr.settings import Settings
from tfctr.storage.paths import as_path
from tfctr.terminal import measure_name


def render_page(run: Run, now: datetime) -> str:
    return _template().render(
        run=run,
        now=now,
        folder=as_path(run.job.settings.output or "").resolve().name,
        model=type(run.trained.model).__name__
        if (model := run.trained.settings.model) in MODELS.built_in
        else model,
        labels=list(map(_findings, run.by_label)),
        trend=trend(run),
        coverage=fields.coverage(run),
        settings=_settings(run),
    )


def _findings(run: Run) -> dict[str, Any]:
    """For one label."""
    found = {name: estimates(run.task, scored, run.measures(name)) for name, scored in run.scored.items()}
    unseen = run.unseen
    rows = fields.affordable_rows(run, unseen) if unseen else None
    importance = fields.importance(run, rows) if rows else {}
    return {
        "run": run,
        "before": found.pop(PUBLISHED, None),
        "estimates": found,
        "charts": charts(run),
        "unseen": unseen,
        "slices": slices(run, unseen, importance) if unseen else {},
        "new_and_known": new_and_known(run, unseen) if unseen else [],
        "explained_rows": len(rows["ids"]) if rows else 0,
        "importance": importance,
        "pairs": fields.pairs(run, rows) if rows else None,
    }


def _settings(run: Run) -> list[tuple[str, str, bool]]:
    """Each option that mattered, its value, and whether the user gave it. A path is cut to its last part."""
    given, defaults, chosen = (
        run.job.settings.get_config(),
        Settings().get_config(),
        run.trained.about["settings"],
    )
    listed = []
    for option in dataclasses.fields(Settings):
        name = option.name
        was_given = name in given and given[name] != defaults.get(name)
        if was_given or name in chosen:
            value = chosen.get(name, given.get(name))
            is_path = option.metadata["kind"].metavar.endswith(("FILE", "DIR")) and isinstance(value, str)
            listed.append((name.replace("_", "-"), Path(value).name if is_path else _text(value), was_given))
    return listed


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(Path(item).name if isinstance(item, Path) else str(item) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _number(value: float | None, sign: str = "") -> str:
    """Four decimals, unless that would be too many digits or too few."""
    if value is None or math.isnan(value):
        return "–"
    size = abs(value)
    form = ",.0f" if size >= 1e4 else ",.2f" if size >= 100 else ".4f"
    if size >= 1e9 or 0 < size < 1e-4:
        form = ".3g"
    return format(value, sign + form).replace("-", "−")


def _percent(share: float | None) -> str:
    if share is None or math.isnan(share):
        return "–"
    return f"{share * 100:.2g}%" if 0.0001 <= share * 100 < 1 else f"{share:.1%}"


@jinja2.pass_context
def _measure(context: Any, key: str) -> str:
    name = measure_name(key, sampled=context["run"].task.positives_only)
    return name[0].upper() + name[1:]


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": _number,
        "percent": _percent,
        "measure": _measure,
        "count": lambda count: "–" if count is None else f"{count:,}",
    }
    environment.globals |= {"CALIBRATION": CALIBRATION, "SCORED_ROWS": SCORED_ROWS}
    return environment.get_template("report.html")
