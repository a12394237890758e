"""What a refused run records, and what it tells the person on call."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tfctr.errors import GateError
from tfctr.pipeline import set_aside
from tfctr.pipeline.job import Job
from tfctr.serving.lineage import SetAside, changing_lineage, now


def refusal(
    job: Job,
    reasons: Sequence[str],
    faults: Sequence[SetAside],
    can_force: bool = True,
    report: Path | None = None,
) -> GateError:
    """The error to raise. Broken data is set aside, because tomorrow it would pass among good rows."""
    lines = [f"The model was not published. {' '.join(reasons)}"]
    advice = "Pass --force to publish it anyway." if can_force else ""
    if faults and job.published:
        served, date = int(job.published.version.name), now()
        with changing_lineage(job.settings.output or "") as lineage:
            set_aside.note_refusals(
                lineage, [dataclasses.replace(f, served=served, date=date) for f in faults]
            )
            agreeing = set_aside.agreeing_refusals(lineage)
        lines.append("That data is set aside, so later runs go on without it.")
        if len(agreeing) >= set_aside.LASTING:
            names = set_aside.names_of([part.name for aside in agreeing for part in aside.parts])
            advice = (
                f"This looks like a lasting change: {len(agreeing)} refused days agree with each other, "
                f"and not with the served model ({names}). If it is real, run the same command once with "
                "--force, which trains on those of their files that it is given."
            )
    lines += [
        job.published.describe_age() if job.published else "",
        advice,
        f"report: {report}" if report else "",
    ]
    return GateError("\n".join(filter(None, lines)))
