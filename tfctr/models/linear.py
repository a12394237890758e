"""The model without interactions."""

import keras

from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel


@keras.saving.register_keras_serializable("tfctr")
class Linear(CTRModel):
    """Logistic or linear regression: w0 + Σ w_i x_i. It takes `CTRModel`'s options."""

    def score(self, batch: Batch) -> Tensor:
        weights, _ = self.lookup(batch)
        return self.linear(weights)
