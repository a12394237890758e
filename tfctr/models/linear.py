"""The model without interactions."""

import keras

from tfctr.layers import Slots
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel
from tfctr.models.kind import Log, ShallowKind
from tfctr.models.terms import Terms, first_order


@keras.saving.register_keras_serializable("tfctr")
class Linear(CTRModel):
    """Logistic or linear regression: w0 + Σ w_i x_i. It takes `CTRModel`'s options."""

    fused_fields = 1

    def score(self, batch: Batch) -> Tensor:
        weights, _ = self.lookup(batch)
        return self.linear(weights)

    def terms(self, slots: Slots, output: int = 0) -> Terms:
        return first_order(self, self.lookup(slots)[0], slots, output)


class LinearKind(ShallowKind):
    name, network, penalty_strength, search_seconds = "linear", Linear, 4.0, 5.0

    def learning_rate(self, log: Log, largest_fused: float) -> float:
        return super().learning_rate(log, largest_fused) * (3 if log.fused else 1)
