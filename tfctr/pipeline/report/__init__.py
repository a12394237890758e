"""One self-contained HTML page about a run."""

from tfctr.pipeline.report.run import Run
from tfctr.pipeline.report.writing import write_report

__all__ = ["Run", "write_report"]
