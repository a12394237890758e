"""The actor that runs Ray Data and Ray Train for the driver."""

from __future__ import annotations

import functools
import logging
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import ray
import ray.data

from tfctr.errors import TfctrError
from tfctr.machine import start_tensorflow
from tfctr.strict_json import code_digest

_BLOCK_BYTES = 16 * 2**20


class Coordinator:
    def __init__(self, workers: int) -> None:
        self._workers, context = workers, ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        context.target_max_block_size = _BLOCK_BYTES
        logging.getLogger("ray.data").setLevel(logging.ERROR)

    def code_digest(self) -> str:
        return code_digest()

    def start_map(self, function: list[Any], items: list[Any]) -> None:
        """Both are lists of references."""
        places = ray.data.from_arrow([pa.table({"place": [place]}) for place in range(len(items))])
        mapped = places.map_batches(
            functools.partial(_results, function[0], items),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=self._workers),
        )
        self._bundles = iter(mapped.iter_internal_ref_bundles())

    def next_blocks(self) -> list[Any]:
        """References, so that the results do not pass through here. None are left at the end."""
        bundle = next((bundle for bundle in self._bundles if bundle.block_refs), None)
        return list(bundle.block_refs) if bundle else []

    def train(self, loop: Callable[[], None], use_gpu: bool) -> None:
        """Run `loop` on each worker, with TF_CONFIG set. The driver keeps the checkpoints."""
        from ray.train import RunConfig, ScalingConfig
        from ray.train.tensorflow import TensorflowTrainer

        scaling = ScalingConfig(num_workers=self._workers, use_gpu=use_gpu, placement_strategy="SPREAD")
        with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
            TensorflowTrainer(loop, scaling_config=scaling, run_config=RunConfig(storage_path=folder)).fit()


def _results(function: Any, items: list[Any], places: pa.Table) -> Iterator[pa.Table]:
    def block(result: Any) -> pa.Table:
        return pa.table({"result": pa.array([ray.cloudpickle.dumps(result)], pa.large_binary())})

    start_tensorflow(1)  # A task has one core.
    pa.set_cpu_count(1)
    try:
        for place in places["place"].to_pylist():
            yield from map(block, ray.get(function)(ray.get(items[place])))
    except TfctrError as error:  # The driver raises it in its turn, with its own message.
        yield block(error)
