"""Lock-free, multi-threaded training of a Keras model's own weights."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.models import FFM, FM, Linear
from tfctr.solvers.kernel import FACTOR_SQUARES, WEIGHT, WEIGHT_SQUARES, Step, compile_pass
from tfctr.solvers.memory import use_huge_pages, writable

Chunk = Mapping[str, np.ndarray]
LEARNING_RATE = 0.05
FIRST_SQUARES = (1.0, 0.1)  # AdaGrad's accumulators, for a weight and for factors
_ROWS_A_THREAD = 20_000  # Fewer are not worth a thread, and one thread repeats exactly.


def applies_to(model: Any) -> bool:
    return type(model) in (Linear, FFM) or (type(model) is FM and model.order == 2)


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class FusedSolver:
    """AdaGrad a row at a time, with one accumulator for all of an id's factors.

    With `l2_by_frequency`, the factors of an id that is in a share p of the rows have the penalty l2 √p.
    """

    def __init__(
        self,
        model: Any,
        logistic: bool,
        learning_rate: float = LEARNING_RATE,
        threads: int | None = None,
        l2_by_frequency: bool = False,
    ) -> None:
        if not applies_to(model):
            raise InputError(
                f"The fused solver trains Linear, FFM and FM of order 2, not this {type(model).__name__}. "
                "Use model.fit."
            )
        if len(model.trainable_weights) < len(model.weights) - 1:  # The calibration is never trained.
            raise InputError(
                "The fused solver trains every weight, and this model has frozen ones. Use model.fit."
            )
        if not learning_rate > 0 or (threads is not None and threads < 1):
            raise InputError(f"learning_rate and threads must be above 0, not {learning_rate} and {threads}.")
        self.model, self.logistic, self.learning_rate = model, logistic, learning_rate
        self.l2_by_frequency = l2_by_frequency
        self.threads = threads or available_cpus()
        self.state = np.zeros((model.layout.num_rows, 4), np.float32)
        self.state[:, WEIGHT_SQUARES], self.state[:, FACTOR_SQUARES] = FIRST_SQUARES
        self.bias_state = np.array([0, 1], np.float32)
        self.rows_seen = np.zeros((), np.int64)
        num_fields = model.layout.num_fields if isinstance(model, FFM) else 1
        self._run_pass = compile_pass(num_fields, getattr(model, "embedding_dim", 0))

    @property
    def optimizer_state(self) -> dict[str, np.ndarray]:
        """All that resuming needs, besides the weights."""
        return {"fused_by_row": self.state, "fused_bias": self.bias_state, "fused_rows": self.rows_seen}

    def learn(self, chunks: Iterable[Chunk]) -> float:
        """Take a step for each row, in order, and return their mean loss.

        A chunk has "ids" and "labels", and perhaps "values", "fields" and "weights".
        """
        return self._pass_over(chunks, self.learning_rate)

    def loss(self, chunks: Iterable[Chunk]) -> float:
        """The rows' mean loss, without learning from them."""
        return self._pass_over(chunks, 0.0)

    def _pass_over(self, chunks: Iterable[Chunk], rate: float) -> float:
        model, loss, rows = self.model, 0.0, 0
        numbers = rate, rate * model.has_linear, model.l2, model.linear_l2, *model.calibration.numpy()
        switches = self.logistic, getattr(model, "normalize", False), self.l2_by_frequency
        step = Step._make([*np.array(numbers, np.float32), *switches])
        with contextlib.ExitStack() as stack:
            table = np.empty(0, np.float32)
            if model.embedding is not None:
                table = stack.enter_context(writable(model.embedding.table))
                use_huge_pages(table)
            if model.has_linear:
                weights = stack.enter_context(writable(model.linear_embedding.table))
                self.state[:, WEIGHT], self.bias_state[0] = weights, model.bias.numpy()[0]
                stack.callback(self._write_linear, weights)
            # Entered last, so that no thread outlives the arrays.
            pool = stack.enter_context(ThreadPoolExecutor(self.threads, "tfctr-solver"))
            for chunk in chunks:
                loss += self._run_threads(self._checked(chunk), table, step, pool)
                rows += len(chunk["ids"])
        if not rows:
            raise InputError("There are no rows. A generator lasts for one epoch: pass a Dataset or a list.")
        return loss / rows

    def _write_linear(self, weights: np.ndarray) -> None:
        weights[:] = self.state[:, WEIGHT]
        self.model.bias.assign(self.bias_state[:1])

    def _run_threads(self, arrays: list[np.ndarray], table: np.ndarray, step: Step, pool: Executor) -> float:
        layout, rows = self.model.layout, len(arrays[0])
        threads = int(np.clip(rows // _ROWS_A_THREAD, 1, self.threads))
        bounds = np.linspace(0, rows, threads + 1).astype(int)
        # Every row moves the bias, so each thread keeps its own, a cache line apart from the others.
        biases = np.tile(np.pad(self.bias_state, (0, 30)), (threads, 1))

        def run(thread: int) -> float:
            own = [a[bounds[thread] : bounds[thread + 1]] if len(a) == rows else a for a in arrays]
            shared = layout.offsets, layout.sizes, table, self.state
            return self._run_pass(*own, *shared, biases[thread], int(self.rows_seen), threads, step)

        loss = sum(pool.map(run, range(threads)))
        if step.rate:
            self.bias_state[:] = biases[:, :2].mean(axis=0)
            self.rows_seen += rows
        return loss

    def _checked(self, chunk: Chunk) -> list[np.ndarray]:
        """The kernel's five arrays. It trusts their shapes."""
        layout, ids = self.model.layout, chunk["ids"]
        if ids.ndim != 2 or ids.shape[1] != layout.num_slots or ids.dtype.kind not in "iu":
            raise InputError(f"ids must be integers [rows, {layout.num_slots}], not {ids.dtype} {ids.shape}.")
        expected = {
            "values": (ids.shape, np.ones((1, layout.num_slots), np.float32)),
            "fields": (ids.shape, layout.slot_fields[None]),
            "labels": (ids.shape[:1], np.ones(1, np.float32)),
            "weights": (ids.shape[:1], np.ones(1, np.float32)),
        }
        arrays = [_as(np.int32, ids)]
        for key, (shape, default) in expected.items():
            if key in chunk and chunk[key].shape != shape:
                raise InputError(f"{key} must have the shape {shape}, to match ids, not {chunk[key].shape}.")
            arrays.append(_as(default.dtype, chunk.get(key, default)))
        return arrays


def _as(dtype: Any, array: np.ndarray) -> np.ndarray:
    if dtype == np.int32 and not np.can_cast(array.dtype, dtype):
        array = np.where((array >= 0) & (array < 2**31), array, 2**31 - 1)  # Wrapping around could hit a row.
    return np.require(array, dtype, ["C", "W"])
