"""Lock-free, multi-threaded training of a Keras model's own weights."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from tfctr.chunks import ORDER, Chunk
from tfctr.errors import InputError
from tfctr.machine import available_cpus
from tfctr.models.base import shortcut
from tfctr.native.memory import aligned, use_huge_pages, writable
from tfctr.solvers.hot_rows import HotRows
from tfctr.solvers.kernel import (
    FACTOR_SQUARES,
    TOUCHES,
    WEIGHT,
    WEIGHT_SQUARES,
    Memory,
    Rows,
    Scratch,
    Step,
    compile_pass,
)

FIRST_SQUARES = (1.0, 0.1)  # AdaGrad's accumulators, for a weight and for factors
_ROWS_A_THREAD = 8192  # Fewer are not worth a thread, and one thread is deterministic.
_MOST_THREADS = 16  # More would spend their time on merging.
_MOST_COUNTED = 2**23  # A float32 count stops growing at 2²⁴.
_ROWS_A_MERGE = 32_768


def applies_to(model: Any) -> bool:
    """Whether the fused solver supports a model: Linear, FFM, or FM of order 2, with one output.

    Args:
        model: Any model.

    Examples:
        >>> import tfctr
        >>> applies_to(tfctr.FM([10, 20])), applies_to(tfctr.FM([10, 20], order=3))
        (True, False)
    """
    return shortcut(model, "fused_fields") is not None


def check_applies(model: Any) -> None:
    if not applies_to(model):
        raise InputError(
            f"The fused solver trains Linear, FFM and FM of order 2, not this {type(model).__name__}. "
            "Use model.fit."
        )
    if len(model.trainable_weights) < len(model.weights) - 1:  # The calibration is never trained.
        raise InputError(
            "The fused solver trains every weight, and this model has frozen ones. Use model.fit."
        )


class FusedSolver:
    """Multi-threaded AdaGrad, one row at a time, on the weights of a Keras model. `fit` wraps it.

    All the factors of one id share an accumulator.

    Args:
        model: A model for which `applies_to` is true. It is updated in place.
        logistic: True for log loss, and False for squared error.
        learning_rate: AdaGrad's learning rate.
        threads: The number of threads. By default, one for each available CPU.
        l2_by_frequency: Give the factors of an id that is in a share p of the rows the penalty l2 √p.
        trains: False for a solver that only scores rows, which allows frozen weights.

    Examples:
        >>> import numpy as np, tfctr
        >>> solver = FusedSolver(tfctr.FM([2, 2], embedding_dim=4), logistic=True, threads=1)
        >>> chunks = [{"ids": np.array([[0, 1], [1, 0]] * 50), "labels": np.array([0.0, 1.0] * 50)}]
        >>> before = solver.loss(chunks)
        >>> _ = solver.learn(chunks)
        >>> bool(solver.loss(chunks) < before)
        True
    """

    def __init__(
        self,
        model: Any,
        logistic: bool,
        learning_rate: float = 0.05,
        threads: int | None = None,
        l2_by_frequency: bool = False,
        trains: bool = True,
    ) -> None:
        if trains:
            check_applies(model)
        if not learning_rate > 0 or (threads is not None and threads < 1):
            raise InputError(f"learning_rate and threads must be above 0, not {learning_rate} and {threads}.")
        self.model, self.logistic, self.learning_rate = model, logistic, learning_rate
        self.l2_by_frequency = l2_by_frequency
        self.penalties: Callable[[], tuple[float, float]] = lambda: (model.l2, model.linear_l2)
        self.threads = threads or available_cpus()
        self.state = aligned(model.layout.num_rows, 4)
        first = np.zeros(4, np.float32)
        first[[WEIGHT_SQUARES, FACTOR_SQUARES]] = FIRST_SQUARES
        self.state.view("V16")[:] = first.view("V16")  # A row at once is several times as fast.
        self.bias_state = np.array([0, 1], np.float32)
        self.rows_seen = np.zeros((), np.int64)
        num_fields = model.fused_fields
        width = 0 if model.embedding is None else model.embedding.table.shape[1]
        self._shape, self._hot = (num_fields, width // num_fields), dict[int, HotRows]()  # by the threads
        self._run_pass = compile_pass(*self._shape)
        self._held: tuple[np.ndarray, Executor] | None = None

    @property
    def optimizer_state(self) -> dict[str, np.ndarray]:
        """All that resuming needs, besides the weights."""
        return {"fused_by_row": self.state, "fused_bias": self.bias_state, "fused_rows": self.rows_seen}

    def learn(self, chunks: Iterable[Chunk]) -> float:
        """Take a step for each row, in order, and return their mean loss.

        A chunk has "ids" and "labels", and perhaps "values", "fields" and "weights". With an ORDER, only
        those of its rows count, in that order.
        """
        return self._pass_over(chunks, self.learning_rate)

    def loss(self, chunks: Iterable[Chunk]) -> float:
        """The rows' mean loss, without training on them."""
        return self._pass_over(chunks, 0.0)

    def scores(self, batch: Chunk) -> np.ndarray:
        """The rows' raw scores, as `model.score` gives them."""
        found, labels = np.zeros((2, len(batch["ids"])), np.float32)
        self._pass_over([{**batch, "labels": labels, "scores": found}], 0.0)
        return found

    @contextlib.contextmanager
    def holding_weights(self, changes: bool = True) -> Iterator[tuple[np.ndarray, Executor]]:
        """Yield the factor table and thread pool. Passes inside it share one copy of the linear weights."""
        if self._held:
            yield self._held
            return
        model, table = self.model, np.empty(0, np.float32)
        with contextlib.ExitStack() as stack:
            if model.embedding is not None:
                use_huge_pages(table := stack.enter_context(writable(model.embedding.table)))
            if model.has_linear:
                weights = stack.enter_context(writable(model.linear_embedding.table))
                self.state[:, WEIGHT], self.bias_state[0] = weights, model.bias.numpy()[0]
                if changes:
                    stack.callback(self._write_linear, weights)
            stack.callback(setattr, self, "_held", None)
            # Entered last, so that no thread outlives the arrays.
            pool = stack.enter_context(ThreadPoolExecutor(self.threads, "tfctr-solver"))
            self._held = table.reshape(len(self.state), -1), pool
            yield self._held

    def _write_linear(self, weights: np.ndarray) -> None:
        weights[:] = self.state[:, WEIGHT]
        self.model.bias.assign(self.bias_state[:1])

    def _pass_over(self, chunks: Iterable[Chunk], rate: float) -> float:
        model, loss, rows = self.model, 0.0, 0
        switches = self.logistic, getattr(model, "normalize", False), self.l2_by_frequency
        with self.holding_weights(changes=rate > 0) as (table, pool):
            for chunk in chunks:
                numbers = rate, rate * model.has_linear, *self.penalties(), *model.calibration.numpy()
                arrays, step = self._checked(chunk), Step._make([*np.array(numbers, np.float32), *switches])
                if len(order := chunk[ORDER] if ORDER in chunk else np.arange(len(arrays.ids))):
                    loss, rows = loss + self._run_threads(arrays, order, table, step, pool), rows + len(order)
        if not rows:
            raise InputError("There are no rows. A generator lasts for one epoch: pass a Dataset or a list.")
        return loss / rows

    def _run_threads(
        self, rows: Rows, order: np.ndarray, table: np.ndarray, step: Step, pool: Executor
    ) -> float:
        layout, state, loss = self.model.layout, self.state, 0.0
        threads = int(np.clip(len(order) // _ROWS_A_THREAD, 1, min(self.threads, _MOST_THREADS)))
        if (copies := threads if step.rate else 1) not in self._hot:
            self._hot[copies] = HotRows(layout, table.shape[1], rows, order, copies)
        (hot := self._hot[copies]).hand_out(table, state)
        # Every row moves the bias, so each thread keeps its own, a cache line apart from the others.
        biases, shared = aligned(threads, 32), (layout.offsets, layout.sizes, table, state)
        memories = [
            Memory(*shared, biases[i], hot.places, *hot.distances(i % copies, table, state))
            for i in range(threads)
        ]
        scratches = [Scratch.of(*self._shape, rows.ids.shape[1]) for _ in range(threads)]

        def run(thread: int, part: np.ndarray) -> float:
            own = part[len(part) * thread // threads : len(part) * (thread + 1) // threads]
            given = memories[thread], scratches[thread], step, int(self.rows_seen), threads
            return self._run_pass(rows, own, *given) if len(own) else 0.0

        for part in self._between_merges(order) if step.rate else [order]:
            biases[:, :2] = self.bias_state
            others = [pool.submit(run, thread, part) for thread in range(1, threads)]
            loss += run(0, part) + sum(other.result() for other in others)
            if step.rate:
                hot.merge()
                self.bias_state[:] = biases[:, :2].mean(axis=0)
                self.rows_seen += len(part)
        if step.rate:
            hot.take_back(table, state)
        while self.rows_seen > _MOST_COUNTED:  # Only their ratio matters.
            self.rows_seen //= 2
            state[:, TOUCHES] /= 2
        return loss

    def _between_merges(self, order: np.ndarray) -> Iterator[np.ndarray]:
        """Merge often early in training, when factors change fast and the threads' copies would diverge."""
        while len(order):
            count = int(np.clip(self.rows_seen // 16, _ROWS_A_MERGE // 16, _ROWS_A_MERGE))
            yield order[:count]
            order = order[count:]

    def _checked(self, chunk: Chunk) -> Rows:
        """The kernel's arrays. It trusts their shapes."""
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
        arrays = [
            _as(ids.dtype if ids.dtype == np.int64 else np.int32, ids)
        ]  # NumPy's default needs no copy.
        for key, (shape, default) in expected.items():
            if key in chunk and chunk[key].shape != shape:
                raise InputError(f"{key} must have the shape {shape}, to match ids, not {chunk[key].shape}.")
            arrays.append(_as(default.dtype, chunk.get(key, default)))
        return Rows._make([*arrays, chunk.get("scores", np.empty(0, np.float32))])


def _as(dtype: Any, array: np.ndarray) -> np.ndarray:
    if dtype == np.int32 and not np.can_cast(array.dtype, dtype):
        array = np.where((array >= 0) & (array < 2**31), array, 2**31 - 1)  # Wrapping around could hit a row.
    return np.require(array, dtype, ["C", "W"])
