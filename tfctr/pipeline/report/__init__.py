"""One self-contained HTML page about a run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tfctr.pipeline.evaluator import Evaluation
from tfctr.pipeline.example_gen import Examples
from tfctr.pipeline.job import Job
from tfctr.pipeline.trainer import Trained
from tfctr.pipeline.transform import Transformed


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


def write_report(run: Run) -> Path | None:
    return None
