"""One self-contained HTML page about a run."""

from tfctr.report.run import Run
from tfctr.report.writing import write_report

__all__ = ["Run", "write_report"]
