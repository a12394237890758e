"""The devices and machines that train one model together.

Every worker prepares the data and takes its share of each batch. The chief alone keeps checkpoints and
publishes, and hands its state to the others, so they need no file system in common.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfctr.errors import InputError


def worker_number() -> int | None:
    """This process's place in TF_CONFIG, where the chief is 0. None if it works alone."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        tasks = [
            (kind, i)
            for kind in ("chief", "worker")
            for i in range(len(config.get("cluster", {}).get(kind, [])))
        ]
        return tasks.index((config["task"]["type"], int(config["task"]["index"]))) if len(tasks) > 1 else None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            'TF_CONFIG must be JSON such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}, whose task is a chief or a worker of the cluster.'
        ) from None


@dataclass(frozen=True)
class Cluster:
    strategy: Any = None  # None for one device
    worker: int | None = None
    is_accelerated: bool = False  # by a GPU, or by more than one device

    @property
    def is_chief(self) -> bool:
        return not self.worker

    def share(self, note: Any) -> Any:
        """The chief's JSON data. No worker returns before all have called it."""
        if self.worker is None:
            return note
        text = np.frombuffer(json.dumps(note).encode(), np.uint8).astype(np.int32)
        length = int(self._from_chief(np.array(len(text), np.int32)))
        return json.loads(self._from_chief(np.resize(text, length)).astype(np.uint8).tobytes())

    def share_arrays(self, arrays: Mapping[str, Any]) -> None:
        """Give every worker the chief's values for these variables or NumPy arrays."""
        from tfctr.pipeline.training.arrays import assign  # It imports Keras.

        if self.worker is not None:
            for array in arrays.values():
                assign(array, self._from_chief(np.asarray(array)))

    def require_same(self, description: Any) -> None:
        """Stop every worker unless all have this JSON data."""
        if self.worker is not None:
            text = json.dumps(description, sort_keys=True)
            if self._sum(np.array(self.share(text) != text, np.int32)):
                raise InputError(
                    "The workers differ in their data or options. Give each the same command and files."
                )

    def _from_chief(self, values: np.ndarray) -> np.ndarray:
        return self._sum(values if self.is_chief else np.zeros_like(values))

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """Over the workers."""
        import tensorflow as tf

        # The first of this worker's devices gives the values, and the others add nothing.
        parts = itertools.chain([values], itertools.repeat(np.zeros_like(values)))
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(next(parts))
        )
        return np.asarray(self.strategy.reduce("SUM", spread, axis=None))


@functools.cache  # TensorFlow lets a process join its peers only once.
def find_cluster(distribute: bool) -> Cluster:
    """The workers in TF_CONFIG, or else all of this machine's GPUs. Call it before any TensorFlow op."""
    import tensorflow as tf

    if distribute and (worker := worker_number()) is not None:
        return Cluster(tf.distribute.MultiWorkerMirroredStrategy(), worker, is_accelerated=True)
    gpus = tf.config.list_logical_devices("GPU")
    devices = gpus or tf.config.list_logical_devices("CPU")
    if distribute and len(devices) > 1:
        return Cluster(tf.distribute.MirroredStrategy(devices), is_accelerated=True)
    return Cluster(is_accelerated=bool(gpus))
