"""What the pipeline asks of a kind of model: how to build it, its defaults, and what to search."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.model_names import ModelFunction, options_of_model, require_named_again
from tfctr.registry import MODELS

if TYPE_CHECKING:
    from tfctr.settings import Settings

FEW_ROWS = 100_000
_ROWS_AN_ID = 10
_LINEAR_STRENGTH = 4.0  # as a kind's `penalty_strength`, for first-order weights
_TYPICAL_COUNT = 50  # A penalty that scales with frequency has that strength for an id seen this often.


class Log(NamedTuple):
    """The size and shape of the training data, on which defaults may depend."""

    layout: FeatureLayout
    rows: int
    small: bool  # An epoch takes seconds, so quality is all that counts.
    fused: bool  # The fused solver will train.
    labels: int = 1

    @property
    def is_dense(self) -> bool:
        """Many rows, in which most ids recur often enough to learn more than pairs."""
        return self.rows >= max(FEW_ROWS, _ROWS_AN_ID * self.layout.num_rows)

    def width_to_fill(self, numbers: int, least: int, most: int) -> int:
        """The power of two that gives a row about this many numbers in all fields."""
        return min(max(2 ** round(math.log2(numbers / self.layout.num_fields)), least), most)


class ModelKind:
    """The base class for a model that `train` can build by name, with its defaults and search space.

    A subclass sets `network` to a `CTRModel` class, or defines `build`. Setting the class attribute `name`
    registers it for `train(model=name)`.

    Examples:
        >>> import keras, tfctr
        >>> class Pairs(tfctr.ModelKind):
        ...     def build(self, layout, embedding_dim=8):
        ...         batch = layout.inputs()
        ...         factors = tfctr.FeatureEmbedding(layout, embedding_dim)(batch)
        ...         return keras.Model(batch, tfctr.FMInteraction()(factors))
        >>> Pairs().build(tfctr.FeatureLayout([10, 20])).count_params()
        240
    """

    name: ClassVar[str]
    network: ClassVar[Any] = None  # a CTRModel class
    penalty_strength = 32.0  # The initial `l2` is this divided by the rows, as for a Gaussian prior.
    search_rows = 2_000_000  # After its trials train on this many rows, a search stops at a small gain.
    refines_default = False  # A search tries it once, and only if the default network is the best so far.
    patience = 5  # Multiplies the early stopping patience on a small log, since a network can plateau.
    margin = 0.0  # the share of the loss by which it must beat a model that has no margin
    # What `tune` tries, in order of size, for those of these options that the model takes.
    choices: ClassVar[Mapping[str, Sequence[Any]]] = {
        "embedding_dim": [8, 16, 32, 64],
        "dropout": [0.0, 0.2, 0.5],
    }

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            MODELS.add(cls.name, cls)

    def build(self, layout: FeatureLayout, **options: Any) -> Any:
        """A new Keras model from the batch to `[batch, 1]`. The options are `train`'s, such as `dropout`."""
        return self.network(layout, **options)

    def defaults(self, log: Log) -> dict[str, Any]:
        """Values for the options that the user did not set. By default, those in the signature."""
        parameters = inspect.signature(self.network or self.build).parameters.values()
        return {"embedding_dim": 16} | {p.name: p.default for p in parameters if p.default is not p.empty}

    def learning_rate(self, log: Log, largest_fused: float) -> float:
        return 0.002

    def first_penalties(
        self, log: Log, by_frequency: bool, strength: float | None = None
    ) -> tuple[float, float]:
        """`l2` and `linear_l2`, before any search. A task's `strength` overrides `penalty_strength`."""
        rows = math.sqrt(log.rows * _TYPICAL_COUNT) if by_frequency else log.rows
        l2 = strength / rows if strength else self.penalty(log, self.penalty_strength / rows)
        return l2, _LINEAR_STRENGTH / log.rows

    def penalty(self, log: Log, usual: float) -> float:
        return min(usual, 1e-3)  # A stronger one can hold all factors at zero.

    def can_fuse(self, given: Settings) -> bool:
        return "solver" in options_of_model(given.model)

    def is_worth_trying(self, given: Settings, log: Log) -> bool:
        """Whether a search tries this model beside the default one, when the user named no model."""
        return True


class ShallowKind(ModelKind):
    """A model that is a sum of terms over the slots, with no network."""

    search_rows, patience = 4_000_000, 1

    def learning_rate(self, log: Log, largest_fused: float) -> float:
        """Each term adds the noise of its steps to the score, so more of them need a lower rate."""
        if log.fused:
            return min(max(1 / log.layout.num_slots, 0.025), largest_fused)
        return 0.01 * min(1.0, math.sqrt(32 / self.count_terms(log.layout.num_slots)))

    def penalty(self, log: Log, usual: float) -> float:
        """With few slots, each factor has to carry more of the score."""
        return usual * min(max(math.sqrt(log.layout.num_slots / 32), 0.5), 1) if log.fused else usual

    def count_terms(self, slots: int) -> float:
        return slots


class FunctionKind(ModelKind):
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            inspect.signature(function).bind_partial(None)
        except TypeError:
            raise InputError("A model's function must take the layout, as in `def build(layout):`.") from None
        self.build = function  # type: ignore[method-assign]


def kind_of(model: str | None) -> ModelKind:
    require_named_again(model, "The model")
    return FunctionKind(model.function) if isinstance(model, ModelFunction) else MODELS[str(model)]()


def kind_of_model(model: Any) -> ModelKind:
    """The kind that builds this class, or else that of any sum of terms."""
    return next((MODELS[name] for name in MODELS if MODELS[name].network is type(model)), ShallowKind)()
