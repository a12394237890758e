"""Row-sparse AdaGrad."""

from typing import Any

import keras
from keras import ops

from tfctr.optimizers.base import SparseOptimizer, Step, Tensor, proximal


@keras.saving.register_keras_serializable("tfctr")
class SparseAdagrad(SparseOptimizer):
    """AdaGrad (Duchi et al. 2011) that updates only the table rows that a batch uses.

    The defaults differ from those of `keras.optimizers.Adagrad`. A row's gradient of a mean loss is tiny, so
    with Keras's initial accumulator of 0.1 the row would hardly move.

    Args:
        learning_rate: A number, or a Keras learning rate schedule.
        initial_accumulator_value: The initial sum of squared gradients.
        epsilon: Added to that sum, to avoid a division by zero.
        **kwargs: The arguments of `keras.optimizers.Optimizer`, such as `clipnorm`.

    Examples:
        >>> import tfctr
        >>> model = tfctr.FM([10, 20])
        >>> model.compile(tfctr.optimizers.SparseAdagrad(0.05), "binary_crossentropy")
    """

    options = ("initial_accumulator_value", "epsilon")

    def __init__(
        self,
        learning_rate: Any = 0.02,
        initial_accumulator_value: float = 1e-6,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.initial_accumulator_value, self.epsilon = initial_accumulator_value, epsilon

    def initial_state(self) -> dict[str, float]:
        return {"accumulator": self.initial_accumulator_value}

    def rule(self, weights: Tensor, gradient: Tensor, state: list[Tensor], step: Step) -> tuple[Tensor, ...]:
        accumulator = state[0] + ops.square(gradient)
        resistance = ops.sqrt(accumulator + self.epsilon)
        return proximal(weights, step.rate * gradient, resistance, step.rate, step.decay), accumulator
