"""What all the models share: tables, bias, penalty, calibration and activation."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from tfctr.layers import FeatureEmbedding, Slots
from tfctr.layers.slots import Batch, Tensor, unpack
from tfctr.layers.trees import BoostedTrees
from tfctr.layout import FeatureLayout


class _NotGiven(float):
    """Marks a default value, to tell it apart from an equal number that the user passed."""


DEFAULT_L2 = _NotGiven(1e-5)


class CTRModel(keras.Model):
    """The base class of the models. It maps a batch to predictions, `[batch, 1]`.

    A prediction is `activation(score * scale + shift)`, where the weight `calibration` is (scale, shift). A
    subclass adds its weights in its constructor and defines `score`, which may take a `training` argument. It
    may also define any of these, which its own subclasses do not inherit:

    - `terms(slots)`: the parts of the score, for `tfctr.explain`; or `terms(slots, output)`;
    - `score_candidates(slots, common, own)`: the score, with the work on shared slots done once;
    - `fused_fields`: how many vectors an id has, if the fused solver's formula is the model's.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        l2: Training adds `l2 * sum(table ** 2)` to the mean loss.
        linear_l2: The same for the first-order weights. By default it follows `l2`.
        activation: "sigmoid" gives probabilities, and None the raw score.
        bounds: The lowest and the highest prediction, such as `(1, 5)` for ratings.
        seed: Makes the initial weights and the dropout repeatable.
        has_linear: Whether the model has a bias and first-order weights.
        num_outputs: Gives `[batch, num_outputs]`, for several labels or classes. They share the factors.
        **kwargs: The arguments of `keras.Model`, such as `name`.

    Examples:
        >>> import numpy as np, tfctr
        >>> class Logistic(tfctr.CTRModel):
        ...     def score(self, batch):
        ...         weights, _ = self.lookup(batch)
        ...         return self.linear(weights)
        >>> Logistic([10, 20])(np.array([[3, 19]])).numpy().tolist()
        [[0.5]]
    """

    options: ClassVar[tuple[str, ...]] = ()  # A subclass's own arguments, which `get_config` saves.
    survives_new_ids: ClassVar[bool] = True  # whether its weights keep their meaning as vocabularies grow

    def __init__(
        self,
        layout: Any,
        *,
        l2: float = DEFAULT_L2,
        linear_l2: float | None = None,
        activation: Any = "sigmoid",
        bounds: Sequence[float] | None = None,
        seed: int | None = None,
        has_linear: bool = True,
        num_outputs: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # Values and scores stay float32.
        self.layout = FeatureLayout.of(layout)
        self.activation = keras.activations.get(activation)
        self.bounds, self.seed, self.has_linear = bounds, seed, has_linear
        self._l2, self._linear_l2 = l2, linear_l2
        self.num_outputs, identity = num_outputs, np.repeat([[1.0], [0.0]], num_outputs, axis=1).squeeze()
        self.calibration = self._add_numbers("calibration", identity, trainable=False)
        self.bias: Any = None
        self.linear_embedding: Any = None
        self.embedding: Any = None
        self.trees: BoostedTrees | None = None  # `tfctr.train` may add them
        if self.has_linear:
            self.bias = self._add_numbers("bias", np.zeros(num_outputs))
            self.linear_embedding = self._table("linear_embedding", self.layout, num_outputs, self.linear_l2)
        self.built = True

    def _add_numbers(self, name: str, start: np.ndarray, trainable: bool = True) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=start.shape,
            initializer=lambda shape, dtype: ops.convert_to_tensor(start, dtype),
            dtype="float32",
            trainable=trainable,
            autocast=False,
        )

    def _table(
        self, name: str, layout: Any, width: int, l2: float, init_scale: float = 0.0
    ) -> FeatureEmbedding:
        options = {"name": name, "dtype": "float32", "trainable": self.trainable}
        return FeatureEmbedding(layout, width, l2, init_scale, self.seed, **options)

    def _add_mix(self, terms: int) -> Any:
        """The weight of each of the k pair terms for each output. None for one output, which sums them."""
        if self.num_outputs == 1:
            return None
        start = keras.initializers.RandomNormal(1.0, 0.5, self.seed)  # Equal ones would cancel in a softmax.
        return self.add_weight(
            (terms, self.num_outputs), start, "float32", trainable=self.trainable, autocast=False, name="mix"
        )

    def _factor_table(self, width: int, init_scale: float) -> FeatureEmbedding:
        return self._table("embedding", self.layout, width, self.l2, init_scale)

    @property
    def l2(self) -> float:
        """The L2 penalty. It is read from the table, since `model.embedding.l2` can be set too."""
        table = self.embedding or getattr(self, "pair_embedding", None)
        return table.l2 if isinstance(table, FeatureEmbedding) else self._l2

    @l2.setter
    def l2(self, l2: float) -> None:
        self._linear_l2, self._l2 = self._own_linear_l2(self._l2), l2
        for layer in self.layers:
            if isinstance(layer, FeatureEmbedding):
                follows = layer is not self.linear_embedding or self._linear_l2 is None
                layer.l2 = l2 if follows else layer.l2

    @property
    def linear_l2(self) -> float:
        if self.linear_embedding is not None:
            return self.linear_embedding.l2
        return self._l2 if self._linear_l2 is None else self._linear_l2

    @linear_l2.setter
    def linear_l2(self, l2: float | None) -> None:
        self._linear_l2, self._l2 = l2, self.l2
        if self.linear_embedding is not None:
            self.linear_embedding.l2 = self.l2 if l2 is None else l2

    def _own_linear_l2(self, l2: float) -> float | None:
        """None if `linear_l2` just follows this `l2`."""
        return None if self._linear_l2 is None and self.linear_l2 == l2 else self.linear_l2

    def slots(self, batch: Batch | Slots) -> Slots:
        """The batch's table rows, values and fields."""
        return Slots.of(self.layout, batch)

    def lookup(self, batch: Batch | Slots) -> tuple[Tensor, Tensor]:
        """Weights `[batch, slots]` and factors `[batch, slots, width]`, times their values.

        Each is None if the model has no such table. With several outputs, the weights have an axis for them.
        """
        slots = self.slots(batch)
        weights, factors = (
            None if layer is None else layer.gather(slots.rows, slots.scale, slots.padded)
            for layer in (self.linear_embedding, self.embedding)
        )
        return weights if weights is None or self.num_outputs > 1 else ops.squeeze(weights, axis=2), factors

    def linear(self, weights: Tensor) -> Tensor:
        """w0 + Σ w_i x_i, `[batch, 1]`."""
        return ops.sum(weights, axis=1, keepdims=len(weights.shape) == 2) + self.bias

    def score(self, batch: Batch | Slots) -> Tensor:
        """The raw score, float32 `[batch, 1]`."""
        raise NotImplementedError

    def activate(self, score: Tensor, batch: Batch | Slots | None = None) -> Tensor:
        """A score as a prediction. The activation is the last op, so that losses find the logit.

        A model with `trees` needs the batch too.
        """
        if self.trees is not None:
            score = self.trees.blend(score, self.slots(batch))
        scale, shift = ops.unstack(self.calibration.value)
        prediction = self.activation(score * scale + shift)
        return ops.clip(prediction, *self.bounds) if self.bounds else prediction

    def call(self, batch: Batch, training: bool | None = None, mask: Any = None) -> Tensor:
        mode = {"training": training} if "training" in inspect.signature(self.score).parameters else {}
        return self.activate(self.score(slots := Slots.of(self.layout, batch, mask), **mode), slots)

    def old_rows(self, weight: Any, rows: int, old_layout: FeatureLayout) -> np.ndarray:
        """Where a weight's first `rows` rows go in a warm start that adds fields."""
        return np.arange(rows)

    def build(self, input_shape: Any = None) -> None:
        """Nothing is left to build: the layout fixes every shape."""

    def compute_mask(self, batch: Batch, previous_mask: Any = None) -> None:
        return None

    def compute_output_spec(self, batch: Batch, training: Any = None, mask: Any = None) -> keras.KerasTensor:
        ids, _, _ = unpack(self.layout, batch)
        return keras.KerasTensor((ids.shape[0], self.num_outputs), "float32")

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "layout": self.layout.get_config(),
            **({} if self.l2 is DEFAULT_L2 else {"l2": self.l2}),  # A default stays one when loaded.
            "linear_l2": self._own_linear_l2(self.l2),
            "activation": keras.activations.serialize(self.activation),
            "bounds": self.bounds and list(self.bounds),
            "seed": self.seed,
            **({"num_outputs": self.num_outputs} if self.num_outputs > 1 else {}),
            **{name: getattr(self, name) for name in self.options},
            **({} if self.trees is None else {"trees": self.trees.get_config()}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        """The trees are added last, as after training, so that the weights have the same order."""
        model = super().from_config(
            {name: value for name, value in config.items() if name != "trees"}, custom_objects
        )
        if "trees" in config:
            model.trees = BoostedTrees(**config["trees"])
        return model


def shortcut(model: Any, name: str) -> Any:
    """One of `CTRModel`'s optional members, or None. A subclass may score differently, so it gets none."""
    applies = name == "terms" or getattr(model, "num_outputs", 1) == 1  # The others are for one output.
    return getattr(model, name) if applies and name in vars(type(model)) else None


def reads_slots(model: Any) -> bool:
    """Whether `activate(score(slots), slots)` is the model's prediction."""
    return type(model).call is CTRModel.call
