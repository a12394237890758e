"""Measure a command or a worker's task in a fresh process, and keep generated files between runs."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfctr.data import synthetic

Measurement = dict[str, Any]

HERE = Path(__file__).resolve().parent
PEER_PYTHON = HERE.parent / ".venv-peers" / "bin" / "python"
FOLDER = HERE.parent / ".tfctr" / "benchmarks"
# xLearn stops without USER, and TensorFlow otherwise probes a cloud metadata address.
_ENVIRONMENT = {"USER": "tfctr", **os.environ, "NO_GCE_CHECK": "true", "PYTHONPATH": str(HERE)}


class CommandError(Exception):
    """A measured command did not end as expected."""


def measure(*command: object, status: int = 0) -> Measurement:
    """The "seconds", "peak_bytes" and "output" of a command, overridden by what it measured itself.

    The peak is that of the command's largest process. It runs in an empty folder, so paths must be absolute.
    """
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory(prefix="tfctr-") as scratch:
        stopwatch = [sys.executable, "-S", str(HERE / "stopwatch.py"), *words]
        done = subprocess.run(stopwatch, cwd=scratch, env=_ENVIRONMENT, capture_output=True, text=True)
    if done.returncode != status:
        raise CommandError(f"{' '.join(words)}\n{done.stdout[-1000:]}\n{done.stderr[-3000:]}")
    found = {"output": done.stdout}
    for line in reversed(re.findall(r"^measured: (.*)$", done.stdout, re.MULTILINE)):
        found |= json.loads(line)
    return found


def command(*arguments: object, status: int = 0) -> Measurement:
    return measure(sys.executable, "-m", "tfctr", *arguments, status=status)


def ours(task: str, /, **arguments: Any) -> Measurement:
    return measure(sys.executable, HERE / "tasks.py", task, json.dumps(arguments, default=str))


def peer(task: str, script: str = "peer_tasks.py", /, **arguments: Any) -> Measurement:
    return measure(PEER_PYTHON, HERE / "peers" / script, task, json.dumps(arguments, default=str))


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """The file, written only if it is not there yet. An interrupted write leaves nothing under its name."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_name(f"partial-{path.name}"))
        partial.rename(path)
    return path.resolve()


def criteo_log(folder: Path, rows: int, seed: int = 0, vocabulary: float = 1.0) -> Path:
    return cached(
        folder / f"criteo-{rows}-{seed}-{vocabulary}.tsv",
        lambda path: synthetic.write_criteo(path, rows, seed, vocabulary=vocabulary),
    )


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
