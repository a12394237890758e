"""Row-sparse AdaGrad."""

from typing import Any

import keras
from keras import ops

from tfctr.optimizers.base import SparseOptimizer, Step, Tensor, proximal


@keras.saving.register_keras_serializable("tfctr")
class SparseAdagrad(SparseOptimizer):
    """AdaGrad (Duchi et al. 2011), with the arguments of `keras.optimizers.Adagrad`.

    The defaults differ: a row's gradient of a mean loss is tiny, and beside Keras's first accumulator of
    0.1 it would hardly move.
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
