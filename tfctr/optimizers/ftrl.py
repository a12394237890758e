"""Row-sparse FTRL."""

from typing import Any

import keras
from keras import ops

from tfctr.optimizers.base import SparseOptimizer, Step, Tensor


@keras.saving.register_keras_serializable("tfctr")
class SparseFtrl(SparseOptimizer):
    """FTRL-Proximal (McMahan et al. 2013) that updates only the table rows that a batch uses.

    It computes a weight from its gradients alone and largely forgets the initial value, so it suits `Linear`
    and `Poly2` best. The arguments mean what they do in `keras.optimizers.Ftrl`.

    Args:
        learning_rate: A number, or a Keras learning rate schedule.
        initial_accumulator_value: The initial sum of squared gradients.
        l1_regularization_strength: The L1 penalty, which sets weights to exactly zero.
        l2_regularization_strength: The L2 penalty.
        beta: The paper's β. A larger one makes a weight's first steps smaller.
        **kwargs: The arguments of `keras.optimizers.Optimizer`, such as `clipnorm`.

    Examples:
        >>> import tfctr
        >>> optimizer = tfctr.optimizers.SparseFtrl(l1_regularization_strength=1e-4)
        >>> tfctr.Linear([10, 20]).compile(optimizer, "binary_crossentropy")
    """

    options = (
        "initial_accumulator_value",
        "l1_regularization_strength",
        "l2_regularization_strength",
        "beta",
    )

    def __init__(
        self,
        learning_rate: Any = 0.05,
        initial_accumulator_value: float = 1e-6,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        beta: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.initial_accumulator_value, self.beta = initial_accumulator_value, beta
        self.l1_regularization_strength = l1_regularization_strength
        self.l2_regularization_strength = l2_regularization_strength

    def initial_state(self) -> dict[str, float]:
        return {"accumulator": self.initial_accumulator_value, "linear": 0.0}

    def rule(self, weights: Tensor, gradient: Tensor, state: list[Tensor], step: Step) -> tuple[Tensor, ...]:
        l1, l2 = self.l1_regularization_strength, self.l2_regularization_strength
        decay = 0.0 if step.decay is None else step.decay
        accumulator = state[0] + ops.square(gradient)
        root = ops.sqrt(accumulator)
        linear = state[1] + gradient - (root - ops.sqrt(state[0])) / step.rate * weights
        quadratic = (root + self.beta) / step.rate + 2 * l2 + decay
        updated = ops.divide_no_nan(ops.clip(linear, -l1, l1) - linear, quadratic)
        moving = step.rate > 0  # A warm-up starts at rate 0, which would leave NaN in the state.
        linear = ops.where(moving, linear + decay * updated, state[1])
        return ops.where(moving, updated, weights), accumulator, linear
