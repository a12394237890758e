"""The report's file: written whole, beside the latest few."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import tensorflow as tf

from tfctr.errors import InputError
from tfctr.report.page import render_page
from tfctr.report.run import Run
from tfctr.report.tensorboard import write_events
from tfctr.terminal import logger
from tfctr.whole_files import replacing

KEPT_REPORTS = 30
_NAME, _ANY_NAME = "%Y-%m-%dT%H-%M-%S.%fZ", "????-??-??T??-??-??.??????Z.html"


def write_report(run: Run) -> Path | None:
    """The page's path, or None if it could not be written. With --tensorboard, its logs are written too."""
    settings, now = run.job.settings, datetime.now(UTC)
    if settings.tensorboard:
        with _only_warning("TensorBoard's logs"):
            write_events(run, Path(settings.tensorboard, now.strftime(_NAME)), now)
    if not (settings.output or settings.workdir):  # Such a run leaves no file.
        return None
    with _only_warning("The report"):
        return _save(
            render_page(run, now), run.job.store.work_folder / "reports" / f"{now.strftime(_NAME)}.html"
        )
    return None


@contextlib.contextmanager
def _only_warning(what: str) -> Iterator[None]:
    """By now a server may have loaded the version, so a full disk must not make the run look failed."""
    try:
        yield
    except (OSError, InputError, tf.errors.OpError) as error:
        logger.warning(f"{what} could not be written: {error}")


def _save(page: str, path: Path) -> Path:
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    for old in sorted(set(path.parent.glob(_ANY_NAME)) - {path}, reverse=True)[KEPT_REPORTS - 1 :]:
        old.unlink()
    return path
