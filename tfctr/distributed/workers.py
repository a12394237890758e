"""The driver's handle on a Ray cluster."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tfctr.errors import InputError, TfctrError, TrainingError
from tfctr.lazy import import_extra
from tfctr.machine import available_cpus
from tfctr.strict_json import code_digest
from tfctr.terminal import logger

LOCAL = "local"
# The first switches usage reports off. The second keeps Ray on loopback, with no look-up of the address.
PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_FIRST_ITEMS, _ITEMS_A_WORKER = 4, 16  # that are handed over at a time, and wait in Ray's object store


class Workers:
    def __init__(self, ray: Any, count: int | None, is_local: bool) -> None:
        from tfctr.distributed.coordinator import Coordinator

        self.ray, self.is_local, resources = ray, is_local, ray.cluster_resources()
        self.count = count or int(resources.get("GPU") or resources.get("CPU", 1))
        if self.count > resources.get("CPU", 0):
            logger.warning(
                f"The cluster has {resources.get('CPU', 0):g} CPUs, so the run waits for {self.count}."
            )
        self.cpus_at_start = resources.get("CPU", 0)
        self.uses_gpus = resources.get("GPU", 0) >= self.count
        # On the head, whose loss ends the cluster anyway. Ray Data and Ray Train do not run over Ray Client.
        on_head = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
        self.actor_options, self.exit_stack = on_head, contextlib.ExitStack()
        self.coordinator = ray.remote(Coordinator).options(max_concurrency=4, **on_head).remote(self.count)
        self.exit_stack.callback(ray.kill, self.coordinator)
        if self.get(self.coordinator.code_digest.remote()) != code_digest():
            raise InputError("The cluster has another version of tfctr. Install the same one on every node.")
        # It ends before Ray does, since a later `ray.put` would start Ray again.
        self._storing = self.exit_stack.enter_context(ThreadPoolExecutor(1))
        self.trainers: Any = None  # Ray Train's, once a model needs them

    def map(self, function: Callable[[Any], Iterable[Any]], items: Iterable[Any]) -> Iterator[Any]:
        """All that `function` yields for each item, in order. An item whose worker is lost is done again."""
        # Inside a list, a reference stays one. Unpickled, the function would import TensorFlow on the head.
        items, held = iter(items), [self.ray.put(function)]

        def store(share: int) -> list[Any]:
            return [self.ray.put(item) for item in itertools.islice(items, share * self.count)]

        # The first wave is short, and each later one is stored while the workers are busy.
        coming = self._storing.submit(store, _FIRST_ITEMS)
        while stored := coming.result():
            coming = self._storing.submit(store, _ITEMS_A_WORKER)
            self.get(self.coordinator.start_map.remote(held, stored))
            while blocks := self.get(self.coordinator.next_blocks.remote()):
                for block in map(self.get, blocks):
                    for cell in block["result"] if block.num_rows else ():
                        if isinstance(result := pickle.loads(cell.as_buffer()), TfctrError):
                            raise result
                        yield result

    def get(self, reference: Any) -> Any:
        try:
            return self.ray.get(reference)
        except (self.ray.exceptions.RayError, ConnectionError) as error:
            cause = str(error).strip().splitlines()[-1][:300]
            raise TrainingError(f"The work on the cluster failed ({cause}). Run again to resume.") from error


@contextlib.contextmanager
def connected(address: str | None, count: int | None) -> Iterator[Workers | None]:
    """None with no `address`. A program that has called `ray.init` itself keeps that cluster."""
    if address is None:
        if count:
            raise InputError("--workers needs --cluster.")
        yield None
        return
    is_local = address == LOCAL
    os.environ.update(
        PRIVATE if is_local else {"RAY_USAGE_STATS_ENABLED": os.environ.get("RAY_USAGE_STATS_ENABLED", "0")}
    )
    was_imported, ray = "ray" in sys.modules, import_extra("ray", "ray", "--cluster")
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            if is_local and was_imported and ray._private.ray_constants.ENABLE_RAY_CLUSTER:
                raise InputError(
                    "Ray was imported already, and would listen on every address. Call ray.init yourself, "
                    "or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before the import."
                )
            local = {"num_cpus": count or available_cpus(), "include_dashboard": False} if is_local else {}
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise InputError(f"--cluster {address} cannot be reached: {error}") from None
            stack.callback(ray.shutdown)
        workers = Workers(ray, count, is_local)
        logger.info(f"Cluster: {address}, with {workers.count} worker{'s' * (workers.count > 1)}.")
        with workers.exit_stack:
            yield workers
