"""The model without interactions."""

import keras

from tfctr.layers import Slots
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel
from tfctr.models.kind import Log, ShallowKind
from tfctr.models.terms import Terms, first_order


@keras.saving.register_keras_serializable("tfctr")
class Linear(CTRModel):
    """Logistic or linear regression: w0 + Σ w_i x_i.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        l2: The penalty on the weights, unless `linear_l2` is given.
        linear_l2: Training adds `linear_l2 * sum(weights ** 2)` to the mean loss.
        activation: "sigmoid" for logistic regression, and None for linear regression.
        bounds: The lowest and the highest prediction, such as `(1, 5)` for ratings.
        seed: Has no effect, since the initial weights are zero.
        has_linear: Must stay True, since the model has no other term.
        num_outputs: The number of labels or classes.
        **kwargs: The arguments of `keras.Model`, such as `name`.

    Examples:
        >>> import numpy as np, tfctr
        >>> tfctr.Linear([10, 20])(np.array([[3, 19]])).numpy().tolist()
        [[0.5]]
    """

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
