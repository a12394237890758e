"""What the sparse optimizers share: finding the touched rows, and the penalty on them."""

from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from tfctr import backend

Tensor = Any


class Step(NamedTuple):
    """The numbers of one update. `count` and `decay` are scalars, or hold one number a row."""

    rate: Tensor
    count: Tensor  # The updates so far, this one included.
    decay: Tensor | None  # The update also minimises ½ decay w², exactly, so it cannot overshoot.


class SparseOptimizer(keras.optimizers.Optimizer):
    """The base class for optimizers that update only the table rows that a batch uses.

    A subclass defines `initial_state` and `rule`. The rule is applied to the rows of a sparse gradient, and
    to the whole variable for a dense one.

    A table's `l2` stands for a penalty on every row at every step. A row that is used in a share p of the
    steps gets 1/p times the penalty in those steps, which is the same in expectation.

    Args:
        *args: Passed on to `keras.optimizers.Optimizer`.
        **kwargs: The arguments of `keras.optimizers.Optimizer`. `learning_rate` is required.

    Examples:
        >>> import keras, tfctr
        >>> class SparseSGD(tfctr.optimizers.SparseOptimizer):
        ...     def initial_state(self):
        ...         return {}
        ...     def rule(self, weights, gradient, state, step):
        ...         decay = 0.0 if step.decay is None else step.decay
        ...         return ((weights - step.rate * gradient) / (1 + step.rate * decay),)
        >>> weight = keras.Variable([1.0])
        >>> _ = SparseSGD(learning_rate=0.5).apply([keras.ops.ones(1)], [weight])
        >>> weight.numpy().tolist()
        [0.5]
    """

    applies_l2 = True
    options: ClassVar[tuple[str, ...]] = ()  # A subclass's own arguments, which `get_config` saves.

    def initial_state(self) -> dict[str, float]:
        """The name and initial value of each number that the optimizer keeps for a weight."""
        raise NotImplementedError

    def rule(self, weights: Tensor, gradient: Tensor, state: list[Tensor], step: Step) -> tuple[Tensor, ...]:
        """The new weights, then the new state in the order of `initial_state`."""
        raise NotImplementedError

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self._state = [
            [
                self.add_variable_from_reference(v, name, _filled(x))
                for name, x in self.initial_state().items()
            ]
            for v in variables
        ]
        self._touches = [
            self.add_variable(v.shape[:1], dtype="float32", name=f"touches_{i}")
            for i, v in enumerate(variables)
        ]

    def state_of(self, variable: Any) -> dict[str, keras.Variable]:
        """The state kept for a variable. Each entry has the variable's first dimension."""
        index = self._get_variable_index(variable)
        return {
            **dict(zip(self.initial_state(), self._state[index], strict=True)),
            "touches": self._touches[index],
        }

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        table, state = self._trainable_variables[index], self._state[index]
        # A table with a regularizer has its penalty in the gradient already.
        penalty = 0.0 if getattr(table, "regularizer", None) else 2 * getattr(table, "l2", 0.0)
        rows, gradient = backend.touched_rows(gradient)
        gradient = ops.cast(gradient, variable.dtype)
        steps = ops.cast(self.iterations + 1, variable.dtype)
        step = Step(ops.cast(learning_rate, variable.dtype), steps, None)
        if rows is None and not penalty and self._fused_step(variable, gradient, state, step):
            return
        if rows is not None and self._fused_rows(
            [variable, *state, self._touches[index]], rows, gradient, step, penalty
        ):
            return
        weights = backend.read_rows(variable, rows)
        if rows is not None:
            step = step._replace(count=self._count_touch(index, rows, variable))
        if penalty:
            # A row that no step has missed gets the dense optimizer's own update.
            missed = step.count < steps
            gradient = gradient + ops.where(missed, 0.0, penalty) * weights
            step = step._replace(decay=ops.where(missed, penalty * steps / step.count, 0.0))
        updated = self.rule(weights, gradient, [backend.read_rows(v, rows) for v in state], step)
        for target, values in zip([variable, *state], updated, strict=True):
            backend.write_rows(target, rows, values)

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        if not (self.clipnorm or self.global_clipnorm or self.clipvalue):
            return grads
        # Keras would clip each repeat of an id by itself, or make the gradient dense.
        rows, values = zip(*map(backend.touched_rows, grads), strict=True)
        return list(map(backend.row_gradient, rows, super()._clip_gradients(list(values)), grads))

    def _fused_step(self, variable: Any, gradient: Tensor, state: list[Any], step: Step) -> bool:
        """Make a dense update by a faster way than `rule`, and say whether there is one."""
        return False

    def _fused_rows(
        self, variables: list[Any], rows: Tensor, gradient: Tensor, step: Step, penalty: float
    ) -> bool:
        """The same for some rows of a table, its state and its touches."""
        return False

    def _count_touch(self, index: int, rows: Tensor, variable: Any) -> Tensor:
        touches = backend.read_rows(self._touches[index], rows) + 1
        backend.write_rows(self._touches[index], rows, touches)
        return ops.reshape(ops.cast(touches, variable.dtype), (-1, *[1] * (len(variable.shape) - 1)))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{name: getattr(self, name) for name in self.options}}


def _filled(value: float) -> Any:
    return lambda shape, dtype: ops.full(shape, value, dtype)  # Keras's Constant makes a second copy.


def proximal(weights: Tensor, push: Tensor, resistance: Tensor, rate: Tensor, decay: Tensor | None) -> Tensor:
    """`weights - push / resistance`, then shrunk for `decay` at the step size `rate / resistance`."""
    if decay is None:
        return weights - push / resistance
    return (weights * resistance - push) / (resistance + rate * decay)
