"""Pusher: publish the candidate, with all that a later run needs to know about it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfctr.errors import GateError
from tfctr.pipeline.components.evaluator import Evaluation
from tfctr.pipeline.components.example_gen import Examples
from tfctr.pipeline.components.example_validator import DataCheck
from tfctr.pipeline.components.trainer import Trained
from tfctr.pipeline.job import Job
from tfctr.pipeline.sources import part_name
from tfctr.preprocessing.catalogue import CATALOGUE_FILE
from tfctr.saved_model.exporter import export
from tfctr.serving.lineage import Lineage, Part
from tfctr.strict_json import digest_of, strict_json
from tfctr.tasks.label import by_label
from tfctr.training.arrays import weights_of
from tfctr.training.data import Transformed

_PATHS = ("schema", "validation", "test", "warm_start", "output", "workdir", "tensorboard")


def pusher(
    job: Job,
    examples: Examples,
    check: DataCheck,
    data: Transformed,
    trained: Trained,
    scores: Mapping[str, Any],
    evaluation: Evaluation,
) -> Path:
    settings = job.settings
    skills = {name: skill.value for name, skill in evaluation.skills.items() if skill.low > 0}
    options = {name: value for name, value in settings.get_config().items() if name != "cluster"}
    # An export travels, and the folders that it was made in are nobody's business.
    options |= {name: Path(str(options[name])).name for name in _PATHS if name in options}
    metadata = {
        "settings": {**options, **trained.about["settings"]},
        "options": job.for_next_run["options"],
        "metrics": strict_json(scores),
        "data": {
            **_parts_trained_on(job, examples),
            "new": list(map(dataclasses.asdict, check.parts)),
            "outdated": data.about["outdated"],
            "newest_columns": check.columns,
            "left_out": job.for_next_run["left_out"],
        },
        "training": {
            "artifact": trained.artifact.key,
            "examples": examples.artifact.key,
            "run": run_key(job, examples),
            "given_schema": job.for_next_run["given_schema"],
            "rows": trained.about["rows"],
            "calibration": data.calibration,
            "bounds": data.bounds,
            "weights": list(weights_of(trained.model)),
            "optimizer": settings.optimizer and type(settings.optimizer).__name__,
            "source": job.source_digest,
            **by_label(
                {
                    name: {"skill": skills.get(name, 0.0), "signal": x}
                    for name, x in evaluation.signals.items()
                }
            ),
            "verdict": evaluation.verdict,
        },
    }
    return export(
        trained.model,
        data.encoder,
        settings.output or "",
        quantize=settings.quantize,
        metadata=metadata,
        extra_files={CATALOGUE_FILE: data.folder / CATALOGUE_FILE} if data.task.positives_only else {},
        keep=settings.keep_versions,
        last_check=functools.partial(_require_no_rollback, job.lineage),
    )


def run_key(job: Job, examples: Examples) -> str:
    """The same for two runs that would make the same model."""
    rows = sorted({(part.rows, part.fingerprint) for part in examples.parts})
    aside = sorted(examples.about["set_aside"])
    return digest_of(
        [
            rows,
            aside,
            job.schema.get_config(),
            job.for_next_run["options"],
            job.start and job.start.key,
            *filter(None, [job.source_digest]),
        ]
    )


def _parts_trained_on(job: Job, examples: Examples) -> dict[str, Any]:
    source = job.sources["data"]
    # A file with no rows is done with too.
    files = {d: Part(part_name(file), d) for file, d in zip(source.rows.files, source.digests, strict=True)}
    own = files | {part.digest: part for part in examples.parts}
    earlier = {part.digest: part for part in job.start.parts} if job.start else {}
    unfinished = {
        d: time for d, time in (job.start.unfinished_files if job.start else {}).items() if d not in own
    }
    unfinished |= examples.about["unfinished"]
    parts = list(map(dataclasses.asdict, (earlier | own).values()))
    return {
        "files": [part for part in parts if part["digest"] not in unfinished],
        "begun": [part for part in parts if part["digest"] in unfinished],
        "unfinished": unfinished,
    }


def _require_no_rollback(before: Lineage, now: Lineage) -> None:
    if before.served and any(entry.export_id == before.served.export_id for entry in now.rolled_back):
        raise GateError(
            f"Version {before.served.number} was rolled back during this run, which may have trained on "
            "it or on its files. Run the command again."
        )
