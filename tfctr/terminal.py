"""What a run shows on standard error: messages, tables and progress."""

from __future__ import annotations

import contextlib
import logging
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from tfctr.errors import IN_COMMAND, in_python_words

# Markup is off, because messages quote users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)
logger = logging.getLogger("tfctr")
SAMPLED = "sampled_negatives"  # among measures: how many items each positive was ranked against
COUNTS = ("rows", SAMPLED)  # These stand among the measures, and say what was measured.
_ACRONYMS = re.compile(r"\b(auc|rmse|mae|ndcg)\b")


QUIET_SECONDS = 15.0  # after which a run says what it is doing


class _Activity:
    """What the run is doing, from the outermost step to the innermost, and when it last said anything."""

    steps: ClassVar[list[str]] = []
    last_shown = 0.0


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning, _Activity.last_shown = record.levelno >= logging.WARNING, time.monotonic()
        text = record.getMessage() if IN_COMMAND.get() else in_python_words(record.getMessage())
        console.print("Warning: " * warning + text, style="yellow" if warning else None, soft_wrap=True)


@contextlib.contextmanager
def messages_shown(least: int = logging.INFO) -> Iterator[None]:
    """Print the "tfctr" logger's messages, unless the program has set up logging of its own."""
    handler, level, done = _Handler(), logger.level, threading.Event()
    if not logger.hasHandlers():
        logger.addHandler(handler)
        logger.setLevel(level or least)
        threading.Thread(target=_break_silences, args=[done], daemon=True).start()
    try:
        with warnings.catch_warnings():  # Padding is zero, so a layer such as Flatten needs no mask.
            warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask attached")
            yield
    finally:
        done.set()
        logger.removeHandler(handler)
        logger.setLevel(level)


def _break_silences(done: threading.Event) -> None:
    start = _Activity.last_shown = time.monotonic()
    while not done.wait(QUIET_SECONDS / 10):
        if time.monotonic() - _Activity.last_shown >= QUIET_SECONDS:
            logger.info(
                f"{': '.join(_Activity.steps) or 'Working'} ({time.monotonic() - start:.0f} s so far)"
            )


@contextlib.contextmanager
def doing(description: str) -> Iterator[None]:
    """Name a step, for progress bars and for the line that breaks a silence."""
    _Activity.steps.append(description)
    try:
        yield
    finally:
        _Activity.steps.remove(description)


def measure_name(key: str, sampled: bool = False) -> str:
    """A measure as people write it. Sampling the items changes only the top-k measures.

    >>> [measure_name(key) for key in ("group_auc", "log_loss", "ndcg@10")]
    ['group AUC', 'log loss', 'NDCG@10']
    >>> [measure_name(key, sampled=True) for key in ("group_auc", "recall@10")]
    ['group AUC', 'sampled recall@10']
    """
    label, slash, key = key.rpartition("/")
    name = label + " " * len(slash) + _ACRONYMS.sub(lambda match: match[0].upper(), key.replace("_", " "))
    return f"sampled {name}" if sampled and "@" in key else name


def render_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    width = console.width if console.is_terminal else 10_000
    plain = Console(markup=False, highlight=False, emoji=False, color_system=None, width=width)
    with plain.capture() as capture:
        plain.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


@contextlib.contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar with rows a second, on a terminal. Call the result with each further count of rows."""
    shown = console.is_terminal and logger.isEnabledFor(logging.INFO)
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), TextColumn("{task.fields[speed]}"), TimeElapsedColumn()
    with (
        doing(description),
        Progress(*columns, console=console, transient=True, disable=not shown, redirect_stdout=False) as bar,
    ):
        task, start, done = (
            bar.add_task(": ".join(_Activity.steps), total=total, speed=""),
            time.perf_counter(),
            0,
        )

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            speed = f"{done:,} rows, {done / (time.perf_counter() - start):,.0f} rows/s"
            bar.update(task, completed=done, speed=speed)
            if shown:
                _Activity.last_shown = time.monotonic()

        yield advance
