"""The main measures over a model folder's versions."""

from __future__ import annotations

from tfctr.report.charts import Chart, Line
from tfctr.report.run import Run
from tfctr.terminal import COUNTS, measure_name

_VERSIONS, _CHARTS = 60, 3


def trend(run: Run) -> list[Chart]:
    """Each version's scores are on its own run's rows, so they move with the data too."""
    earlier = {entry.number: entry.scores for entry in run.job.lineage.versions[-_VERSIONS:]}
    rows = next((name for name in ("test", "validation", "held out") if name in run.scores), "")
    number = int(run.version.name) if run.version else max(earlier, default=0) + 1
    charts = []
    for key, value in run.scores.get(rows, {}).items():
        known = {n: x for n, scores in earlier.items() if (x := scores.get(rows, {}).get(key)) is not None}
        if known and value == value and key.rpartition("/")[2] not in COUNTS:
            published = known | ({number: value} if run.version else {})
            lines = [
                Line("this run", "mark", [number], [value]),
                Line("published", "main", [*published], [*published.values()]),
            ]
            name = measure_name(key)
            charts.append(
                Chart(
                    name[0].upper() + name[1:],
                    f"On each run's own {rows} rows.",
                    "version",
                    name,
                    lines,
                    counts_on_x=True,
                )
            )
    return charts[: _CHARTS * len(run.data.task.labels)]
