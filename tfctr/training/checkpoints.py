"""A loop's best weights and last state on disk, from which a rerun resumes. Only the chief keeps them."""

import dataclasses
import shutil
import time
from pathlib import Path

from tfctr.terminal import logger
from tfctr.training.arrays import Arrays, load_arrays, read_arrays, read_note, save_arrays
from tfctr.training.cluster import Cluster
from tfctr.training.loop import History, Keeper

CHECKPOINT_SECONDS = 3.0  # at the least between two
CHECKPOINT_COST = 20  # For a large model, wait this many times as long as one takes.


class Checkpoints(Keeper):
    def __init__(self, folder: Path, cluster: Cluster) -> None:
        folder.mkdir(exist_ok=True)
        self._file, self._cluster = folder / "checkpoint", cluster
        self._due = time.perf_counter() + CHECKPOINT_SECONDS

    def resume(self, state: Arrays) -> History:
        note = read_note(self._file) if self._cluster.is_chief and self._file.exists() else {}
        if note:
            load_arrays(self._file, state)
            logger.info(f"Resuming from the checkpoint at epoch {note['points'][-1][0]:.3g}.")
        self._cluster.share_arrays(state)
        return History(**self._cluster.share(note))

    def save(self, state: Arrays, history: History) -> None:
        if self._cluster.is_chief and (now := time.perf_counter()) >= self._due:
            save_arrays(self._file, state, dataclasses.asdict(history), durable=True)
            self._due = now + max(CHECKPOINT_SECONDS, CHECKPOINT_COST * (time.perf_counter() - now))


def discard_if_damaged(scratch: Path) -> None:
    """An interrupted run's checkpoints."""
    try:
        for file in scratch.glob("**/checkpoint"):
            for _ in read_arrays(file):
                pass
    except (ValueError, EOFError):
        logger.info("A checkpoint is damaged, so training starts over.")
        shutil.rmtree(scratch)
