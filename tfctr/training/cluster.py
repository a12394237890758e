"""The devices and machines that train one model together.

Every worker prepares the data and takes its share of each batch. The chief alone keeps checkpoints and
publishes, and hands its state to the others, so they need no file system in common.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.machine import has_nvidia_gpu
from tfctr.terminal import logger
from tfctr.training.tf_config import Workers, read_workers


def worker_number() -> int | None:
    """This process's place in TF_CONFIG, where the chief is 0. None if it works alone."""
    return workers.number if (workers := read_workers()) else None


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
        text = np.frombuffer(json.dumps(note).encode(), np.uint8)
        length = int(self._from_chief(np.array(len(text))))
        return json.loads(self._from_chief(np.resize(text, length)).tobytes())

    def share_arrays(self, arrays: Mapping[str, Any]) -> None:
        """Give every worker the chief's values for these variables or NumPy arrays."""
        from tfctr.training.arrays import assign  # It imports Keras.

        if self.worker is not None:
            for array in arrays.values():
                assign(array, self._from_chief(np.asarray(array)))

    def require_same(self, description: Any) -> None:
        """Stop every worker unless all have this JSON data."""
        if self.worker is not None:
            text = json.dumps(description, sort_keys=True)
            if self._sum(np.array(int(self.share(text) != text))):
                raise InputError(
                    "The workers differ in their data or options. Give each the same command and files."
                )

    def _from_chief(self, values: np.ndarray) -> np.ndarray:
        return self._sum(values if self.is_chief else np.zeros_like(values))

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """Over the workers."""
        import tensorflow as tf

        dtype = values.dtype
        if dtype.kind in "iu":  # TensorFlow refuses to all-reduce int32 on a GPU.
            values = values.astype(np.int64)
        # The first of this worker's devices gives the values, and the others add nothing.
        parts = itertools.chain([values], itertools.repeat(np.zeros_like(values)))
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(next(parts))
        )
        return np.asarray(self.strategy.reduce("SUM", spread, axis=None), dtype)


def find_cluster(distribute: bool) -> Cluster:
    """The workers in TF_CONFIG, or else all of this machine's GPUs. Call it before any TensorFlow op."""
    import tensorflow as tf

    cluster = _join(distribute)
    gpus = tf.config.get_visible_devices("GPU")[: None if distribute else 1]
    names = [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]
    worker = "" if cluster.worker is None else f" of worker {cluster.worker}"
    logger.info(f"Device{worker}: {', '.join(f'GPU ({name})' for name in names) or 'CPU'}.")
    if has_nvidia_gpu() and not tf.config.list_physical_devices("GPU"):
        logger.warning(
            "This machine has an NVIDIA GPU that TensorFlow cannot use, so the run is on the CPU. For "
            "CUDA's libraries, install tfctr with its gpu extra: pip install '.[gpu]'. To see TensorFlow's "
            "reason, set TF_CPP_MIN_LOG_LEVEL=0. To choose the CPU, set CUDA_VISIBLE_DEVICES=-1."
        )
    return cluster


@functools.cache  # TensorFlow lets a process join its peers only once.
def _join(distribute: bool) -> Cluster:
    import tensorflow as tf

    if distribute and (workers := read_workers()):
        strategy = tf.distribute.MultiWorkerMirroredStrategy(_resolver(workers))
        return Cluster(strategy, workers.number, is_accelerated=True)
    gpus = tf.config.list_logical_devices("GPU")
    devices = gpus or tf.config.list_logical_devices("CPU")
    if distribute and len(devices) > 1:
        return Cluster(tf.distribute.MirroredStrategy(devices), is_accelerated=True)
    return Cluster(is_accelerated=bool(gpus))


def _resolver(workers: Workers) -> Any:
    """TensorFlow's reader of TF_CONFIG, with the roles under the names that it accepts."""
    import tensorflow as tf

    class Resolver(tf.distribute.cluster_resolver.TFConfigClusterResolver):
        def cluster_spec(self) -> Any:
            return tf.train.ClusterSpec(workers.addresses)

    return Resolver(workers.role, workers.index)
