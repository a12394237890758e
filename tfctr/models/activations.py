"""The activation of a model with several labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import keras
from keras import ops

from tfctr.layers.slots import Tensor


@keras.saving.register_keras_serializable("tfctr")
@dataclass(frozen=True, eq=False)
class ByLabel:
    """Each output's own activation and bounds, times the prediction of its parent if it has one."""

    activations: Sequence[str | None]
    parents: Sequence[int | None]
    bounds: Sequence[Sequence[float] | None] | None = None

    def __call__(self, scores: Tensor) -> Tensor:
        columns = ops.unstack(scores, axis=1)

        def served(index: int) -> Tensor:
            own, parent = keras.activations.get(self.activations[index])(columns[index]), self.parents[index]
            own = ops.clip(own, *bounds) if self.bounds and (bounds := self.bounds[index]) else own
            return own if parent is None else own * served(parent)

        return ops.stack(list(map(served, range(len(columns)))), axis=1)

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ByLabel":
        return cls(**config)
