"""A run as TensorBoard events. They are written as plain records, which needs no TensorBoard."""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.summary_pb2 import Summary
from tensorflow.core.util.event_pb2 import Event

from tfctr.report.run import Run


def write_events(run: Run, folder: Path, now: datetime) -> None:
    folder.mkdir(parents=True)
    time = now.timestamp()
    with tf.io.TFRecordWriter(str(folder / f"events.out.tfevents.{time:.0f}.tfctr")) as file:
        file.write(Event(wall_time=time, file_version="brain.Event:2").SerializeToString())
        for tag, step, value in _scalars(run):
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
            file.write(Event(wall_time=time, step=step, summary=summary).SerializeToString())


def _scalars(run: Run) -> Iterator[tuple[str, int, float]]:
    """A step is a check on the validation rows. The final measures stand at the best one."""
    history, (_, training, validation) = run.trained.history, run.learning
    curves = {
        "loss/training": training,
        "loss/validation": validation,
        "progress/epoch": [point[0] for point in history.points],
        "progress/rows_per_second": [point[3] for point in history.points],
    }
    for tag, values in curves.items():
        yield from ((tag, step, value) for step, value in enumerate(values, 1))
    for rows in run.scored:
        for name, value in run.measures(rows).items():
            if not math.isnan(value):
                yield f"{rows.replace(' ', '_')}/{name}", history.best_check, value
