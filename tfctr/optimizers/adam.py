"""Row-sparse Adam."""

import math
from typing import Any

import keras
from keras import ops

from tfctr import backend
from tfctr.optimizers.base import SparseOptimizer, Step, Tensor, proximal


@keras.saving.register_keras_serializable("tfctr")
class SparseAdam(SparseOptimizer):
    """Adam (Kingma and Ba 2015) that updates only the table rows that a batch uses.

    A row's moments and bias correction advance only in the steps that use it. There is no `amsgrad`.

    Args:
        learning_rate: A number, or a Keras learning rate schedule.
        beta_1: The decay rate of the gradient's moving average.
        beta_2: The decay rate of the squared gradient's moving average.
        epsilon: Added to the denominator, to avoid a division by zero.
        **kwargs: The arguments of `keras.optimizers.Optimizer`, such as `clipnorm`.

    Examples:
        >>> import tfctr
        >>> model = tfctr.FM([10, 20])
        >>> model.compile(tfctr.optimizers.SparseAdam(0.002), "binary_crossentropy")
    """

    options = ("beta_1", "beta_2", "epsilon")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def initial_state(self) -> dict[str, float]:
        return {"momentum": 0.0, "velocity": 0.0}

    def rule(self, weights: Tensor, gradient: Tensor, state: list[Tensor], step: Step) -> tuple[Tensor, ...]:
        momentum = self.beta_1 * state[0] + (1 - self.beta_1) * gradient
        velocity = self.beta_2 * state[1] + (1 - self.beta_2) * ops.square(gradient)
        rate = step.rate * ops.sqrt(_correction(self.beta_2, step.count))
        push = momentum * (rate / _correction(self.beta_1, step.count))
        resistance = ops.sqrt(velocity) + self.epsilon
        return proximal(weights, push, resistance, rate, step.decay), momentum, velocity

    def _fused_step(self, variable: Any, gradient: Tensor, state: list[Any], step: Step) -> bool:
        momentum, velocity = state
        numbers = step.count, step.rate, self.beta_1, self.beta_2, self.epsilon
        return backend.fused_adam(variable, momentum, velocity, gradient, *numbers)

    def _fused_rows(
        self, variables: list[Any], rows: Tensor, gradient: Tensor, step: Step, penalty: float
    ) -> bool:
        numbers = step.count, step.rate, penalty, self.beta_1, self.beta_2, self.epsilon
        return backend.fused_sparse_adam(variables, rows, gradient, *numbers)


def _correction(beta: float, count: Tensor) -> Tensor:
    """1 - beta ** count. With a count for each row, `exp` is several times as fast as a power."""
    return 1 - ops.exp(count * math.log(beta)) if beta else 1.0
