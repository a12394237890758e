"""Pusher: publish the candidate, with all that a later run needs to know about it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfctr.pipeline.example_gen import Examples
from tfctr.pipeline.gate import Skill
from tfctr.pipeline.job import Job
from tfctr.pipeline.negatives import CATALOGUE_FILE
from tfctr.pipeline.strict_json import strict_json
from tfctr.pipeline.trainer import Trained
from tfctr.pipeline.transform import Transformed
from tfctr.pipeline.unfinished import unfinished_elsewhere
from tfctr.serving.exporter import export

_PATHS = ("schema", "validation", "test", "warm_start", "output", "workdir", "tensorboard")


def pusher(
    job: Job,
    examples: Examples,
    data: Transformed,
    trained: Trained,
    scores: Mapping[str, Any],
    skill: Skill | None,
) -> Path:
    settings, source, start = job.settings, job.sources["data"], job.start
    unfinished = unfinished_elsewhere(job) | examples.about["unfinished"]
    files = [
        {"name": file.name, "digest": digest}
        for file, digest in zip(source.rows.files, source.digests, strict=True)
        if digest not in unfinished
    ]
    options = settings.get_config()
    # An export travels, and the folders that it was made in are nobody's business.
    options |= {name: Path(str(options[name])).name for name in _PATHS if name in options}
    metadata = {
        "settings": {**options, **trained.about["settings"]},
        "metrics": strict_json(scores),
        "data": {"files": [*(start.learnt_files if start else []), *files], "unfinished": unfinished},
        "training": {
            "artifact": trained.artifact.key,
            "rows": trained.about["rows"],
            "calibration": data.calibration,
            "skill": skill.value if skill and skill.low > 0 else 0.0,
        },
    }
    return export(
        trained.model,
        data.encoder,
        settings.output or "",
        quantize=settings.quantize,
        metadata=metadata,
        extra_files={CATALOGUE_FILE: data.artifact.path / CATALOGUE_FILE} if data.catalogue else {},
        keep=settings.keep_versions,
    )
