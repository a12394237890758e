"""Lock-free, multi-threaded training of a Keras model's own weights."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from tfctr.chunks import Chunk
from tfctr.errors import InputError
from tfctr.machine import available_cpus
from tfctr.models.base import shortcut
from tfctr.solvers.hot_rows import HotRows
from tfctr.solvers.kernel import (
    FACTOR_SQUARES,
    TOUCHES,
    WEIGHT,
    WEIGHT_SQUARES,
    Memory,
    Rows,
    Step,
    compile_pass,
)
from tfctr.solvers.memory import use_huge_pages, writable

LEARNING_RATE = 0.05
FIRST_SQUARES = (1.0, 0.1)  # AdaGrad's accumulators, for a weight and for factors
_ROWS_A_THREAD = 8192  # Fewer are not worth a thread, and one thread repeats exactly.
_MOST_THREADS = 16  # More would spend their time on merging.
_MOST_COUNTED = 2**23  # A float32 count stops growing at 2²⁴.
_ROWS_A_MERGE = 32_768


def applies_to(model: Any) -> bool:
    return shortcut(model, "fused_fields") is not None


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
        num_fields = model.fused_fields
        width = 0 if model.embedding is None else model.embedding.table.shape[1]
        self._run_pass = compile_pass(num_fields, width // num_fields)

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
            pool, hot = stack.enter_context(ThreadPoolExecutor(self.threads, "tfctr-solver")), None
            for chunk in map(self._checked, chunks):
                if not len(chunk.ids):
                    continue
                if hot is None:
                    threads = int(
                        np.clip(len(chunk.ids) // _ROWS_A_THREAD, 1, min(self.threads, _MOST_THREADS))
                    )
                    by_row = table.reshape(len(self.state), -1)
                    hot = HotRows(model.layout, by_row, self.state, chunk, threads if rate else 1)
                for part in self._between_merges(chunk):
                    loss += self._run_threads(_split(part, threads), table, hot, step, pool)
                rows += len(chunk.ids)
        if not rows:
            raise InputError("There are no rows. A generator lasts for one epoch: pass a Dataset or a list.")
        return loss / rows

    def _between_merges(self, chunk: Rows) -> Iterator[Rows]:
        """Young factors change fast, and the threads' copies would part ways, so merges start frequent."""
        start = 0
        while start < len(chunk.ids):
            end = start + int(np.clip(self.rows_seen // 16, _ROWS_A_MERGE // 16, _ROWS_A_MERGE))
            yield _rows_between(chunk, start, end)
            start = end

    def _write_linear(self, weights: np.ndarray) -> None:
        weights[:] = self.state[:, WEIGHT]
        self.model.bias.assign(self.bias_state[:1])

    def _run_threads(
        self, shares: list[Rows], table: np.ndarray, hot: HotRows, step: Step, pool: Executor
    ) -> float:
        layout, threads = self.model.layout, len(shares)
        # Every row moves the bias, so each thread keeps its own, a cache line apart from the others.
        biases = np.tile(np.pad(self.bias_state, (0, 30)), (threads, 1))
        shared = layout.offsets, layout.sizes, table, self.state.ravel()

        def run(thread: int) -> float:
            memory = Memory(*shared, biases[thread], hot.places, *hot.distances(thread))
            return self._run_pass(shares[thread], memory, step, int(self.rows_seen), threads)

        hot.hand_out()
        others = [pool.submit(run, thread) for thread in range(1, threads)]
        loss = run(0) + sum(other.result() for other in others)
        if step.rate:
            hot.merge()
            self.bias_state[:] = biases[:, :2].mean(axis=0)
            self.rows_seen += sum(len(share.ids) for share in shares)
            if self.rows_seen > _MOST_COUNTED:  # Only their ratio matters.
                self.rows_seen //= 2
                self.state[:, TOUCHES] /= 2
        return loss

    def _checked(self, chunk: Chunk) -> Rows:
        """The kernel's five arrays. It trusts their shapes."""
        layout, ids = self.model.layout, chunk["ids"]
        slots = ids.shape[-1] if "fields" in chunk else layout.num_slots  # With fields, any width will do.
        if ids.ndim != 2 or ids.shape[1] != slots or ids.dtype.kind not in "iu":
            raise InputError(f"ids must be integers [rows, {slots}], not {ids.dtype} {ids.shape}.")
        if "labels" not in chunk:
            raise InputError("The labels are missing.")
        expected = {
            "values": (ids.shape, np.ones((1, slots), np.float32)),
            "fields": (ids.shape, layout.slot_fields[None]),
            "labels": (ids.shape[:1], np.ones(1, np.float32)),
            "weights": (ids.shape[:1], np.ones(1, np.float32)),
        }
        arrays = [_as(np.int32, ids)]
        for key, (shape, default) in expected.items():
            if key in chunk and chunk[key].shape != shape:
                raise InputError(f"{key} must have the shape {shape}, to match ids, not {chunk[key].shape}.")
            arrays.append(_as(default.dtype, chunk.get(key, default)))
        return Rows(*arrays)


def _as(dtype: Any, array: np.ndarray) -> np.ndarray:
    if dtype == np.int32 and not np.can_cast(array.dtype, dtype):
        array = np.where((array >= 0) & (array < 2**31), array, 2**31 - 1)  # Wrapping around could hit a row.
    return np.require(array, dtype, ["C", "W"])


def _split(rows: Rows, parts: int) -> list[Rows]:
    """Up to this many parts, none of them empty."""
    count = len(rows.ids)
    bounds = np.linspace(0, count, min(parts, count) + 1).astype(int)
    return [_rows_between(rows, start, end) for start, end in itertools.pairwise(bounds)]


def _rows_between(rows: Rows, start: int, end: int) -> Rows:
    return Rows(*(array[start:end] if len(array) == len(rows.ids) else array for array in rows))
