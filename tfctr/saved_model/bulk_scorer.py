"""Predictions for a long log."""

import functools
import threading
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tfctr.models.base import shortcut
from tfctr.models.scorer import Encoded, Scorer, numbers_a_slot, traced

# About half a second of lookups in the graph. Loading the kernel takes as long.
GRAPH_NUMBERS = 2**29
_FEWEST_ROWS = 4096  # For fewer, handing the first-order weights to the kernel costs more than it gains.


class BulkScorer(Scorer):
    """After the first rows, an FM or FFM is scored by the fused solver's kernel, which copies no factors."""

    def __init__(self, model: Any, encoder: Any) -> None:
        super().__init__(model, encoder)
        self._numbers, self._lock = 0, threading.Lock()
        self._is_fused = self._may_be_plain and shortcut(model, "fused_fields") is not None

    @functools.cached_property
    def _solver(self) -> Any:
        from tfctr.solvers.fused import FusedSolver

        return FusedSolver(self.model, logistic=False, trains=False)

    @functools.cached_property
    def _activate(self) -> Any:
        model: Any = self.model
        specs = [tf.TensorSpec([None]), self._encoder.batch_spec]
        return traced(lambda given: model.activate(given[0][:, None], given[1])[:, 0], specs)

    def _predictions(self, part: Encoded) -> np.ndarray:
        return self._activate([tf.constant(part["scores"]), self._encoder.completed(part)]).numpy()

    def __call__(self, batch: Mapping[str, Any]) -> np.ndarray:
        if self._is_fused and len(ids := np.asarray(batch["ids"])) >= _FEWEST_ROWS:
            self._numbers += ids.size * numbers_a_slot(self.model)
            if self._numbers > GRAPH_NUMBERS:
                with self._lock:
                    scores = self._solver.scores({key: np.asarray(part) for key, part in batch.items()})
                if (model := cast("Any", self.model)).trees is not None:
                    return self._in_slices(self._predictions, {**batch, "scores": scores})
                return np.asarray(model.activate(scores[:, None]))[:, 0]
        return super().__call__(batch)
