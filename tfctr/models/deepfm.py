"""A factorization machine and a network on one table."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from tfctr.errors import InputError
from tfctr.layers import FMInteraction, Slots, pool_fields
from tfctr.layers.dropout import PooledDropout
from tfctr.layers.slots import Batch, Tensor
from tfctr.layout import FeatureLayout
from tfctr.lazy import tf
from tfctr.models.base import CTRModel
from tfctr.models.candidates import Side, look_up, pair_terms, total
from tfctr.models.kind import FEW_ROWS, Log, ModelKind
from tfctr.models.terms import Terms, factor_pairs, pooled


@keras.saving.register_keras_serializable("tfctr")
class DeepFM(CTRModel):
    """FM + a network that reads the same factors, one k-vector a field (Guo et al. 2017).

    Args:
        embedding_dim: k, the length of a factor.
        hidden_units: The widths of `hidden_layers`, which use ReLU.
        dropout: The share of each hidden layer's outputs that training drops.
        head: "sum" adds the FM's score and the network's. "concat" joins the first-order term of each
            field, the k second-order terms and the last hidden layer, and feeds them to `output_layer`.
        init_scale: The standard deviation of the first factors.
        **kwargs: `CTRModel`'s options.
    """

    options = ("embedding_dim", "hidden_units", "dropout", "head", "init_scale")

    def __init__(
        self,
        layout: Any,
        embedding_dim: int = 16,
        hidden_units: Sequence[int] = (400, 400, 400),
        dropout: float = 0.0,
        head: str = "sum",
        init_scale: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, **kwargs)
        if head not in ("sum", "concat"):
            raise InputError(f'head must be "sum" or "concat", not "{head}".')
        self.embedding_dim, self.hidden_units = embedding_dim, tuple(hidden_units)
        self.dropout, self.head, self.init_scale = dropout, head, init_scale
        self.embedding = self._factor_table(embedding_dim, init_scale)
        self.interaction = FMInteraction(reduce=head == "sum", dtype="float32")
        widths = [self.layout.num_fields * embedding_dim, *self.hidden_units]
        self.hidden_layers = [
            self._dense(i, widths[i], units, activation="relu", dtype=self.dtype_policy, name=f"hidden_{i}")
            for i, units in enumerate(self.hidden_units)
        ]
        self.drop = PooledDropout(dropout, self.seed, dtype=self.dtype_policy) if dropout else None
        fm_width = self.layout.num_fields + embedding_dim if head == "concat" else 0
        self.output_layer = self._dense(
            len(widths), fm_width + widths[-1], 1, use_bias=False, dtype="float32", name="output_layer"
        )
        if fm_width:  # Start as the sum does: random signs would turn the FM's terms against it.
            kernel = self.output_layer.kernel
            kernel.assign(ops.concatenate([ops.ones((fm_width, 1)), kernel[fm_width:]]))

    def _dense(self, index: int, inputs: int, units: int, **options: Any) -> keras.layers.Dense:
        initializer = keras.initializers.GlorotUniform(None if self.seed is None else self.seed + index)
        layer = keras.layers.Dense(units, kernel_initializer=initializer, trainable=self.trainable, **options)
        layer.build((None, inputs))
        return layer

    def deep(self, factors: Tensor, fields: Any, training: bool | None = None) -> Tensor:
        """The last hidden layer's output, `[batch, units]`."""
        pooled = pool_fields(factors, fields, self.layout.num_fields)
        x = ops.reshape(pooled, (-1, self.layout.num_fields * self.embedding_dim))
        for layer in self.hidden_layers:
            x = layer(x)
            if training and self.drop is not None:
                x = self.drop(x)
        return x

    def combine(self, weights: Tensor, pairs: Tensor, hidden: Tensor, fields: Any) -> Tensor:
        """The head: the score from the results of `lookup`, `interaction` and `deep`."""
        if self.head == "sum":
            return self.linear(weights) + pairs + self.output_layer(hidden)
        first_order = pool_fields(weights, fields, self.layout.num_fields)
        joined = ops.concatenate([first_order, pairs, ops.cast(hidden, "float32")], axis=1)
        return self.output_layer(joined) + self.bias

    def score(self, batch: Batch, training: bool | None = None) -> Tensor:
        slots = self.slots(batch)
        weights, factors = self.lookup(slots)  # [batch, slots], [batch, slots, k]
        hidden = self.deep(factors, slots.fields, training)
        return self.combine(weights, self.interaction(factors), hidden, slots.fields)

    def old_rows(self, weight: Any, rows: int, old_layout: FeatureLayout) -> np.ndarray:
        """The concat head's first inputs are one a field."""
        places, old_fields = np.arange(rows), old_layout.num_fields
        if self.head == "concat" and weight is self.output_layer.kernel:
            places[old_fields:] += self.layout.num_fields - old_fields
        return places

    def terms(self, slots: Slots) -> Terms:
        weights, factors = self.lookup(slots)
        kernel, count = self.output_layer.kernel.numpy()[:, 0], self.layout.num_fields
        if self.head == "sum":  # It is the concat head with weights of 1 on the FM's terms.
            kernel = np.concatenate([np.ones(count + self.embedding_dim, np.float32), kernel])
        on_fields, on_factors, on_hidden = np.split(kernel, [count, count + self.embedding_dim])
        return {
            "bias": self.bias.numpy(),
            "fields": pooled(self, weights, slots) * on_fields,
            "pairs": factor_pairs(self, factors, slots, on_factors),
            "deep": ops.convert_to_numpy(ops.cast(self.deep(factors, slots.fields), "float32")) @ on_hidden,
        }

    def score_candidates(self, slots: Slots, common: Side, own: Side) -> Tensor | None:
        if not (self.hidden_layers and isinstance(slots.fields, tuple)):
            return None
        first, *others = self.hidden_layers
        # The network reads a candidate's factors side by side, so these are looked up by candidate.
        turned = Side(
            tf.transpose(own.rows), None if own.scale is None else tf.transpose(own.scale), own.fields
        )
        shared, factors = look_up(self.embedding, common, turned)
        by_field = pool_fields(
            tf.reshape(shared, [1, *shared.shape[::2]]), common.fields, self.layout.num_fields
        )
        bias = tf.reshape(tf.reshape(by_field, [1, -1]) @ first.kernel.value, [-1]) + first.bias.value
        hidden = first.activation(tf.nn.bias_add(self._own_product(factors, own.fields), bias))
        for layer in others:
            hidden = layer(hidden)
        pairs = pair_terms(shared, factors, own_axis=1)
        if self.head == "sum":
            weights, pairs = (
                total(*look_up(self.linear_embedding, common, own)),
                tf.reduce_sum(pairs, 1, True),
            )
        else:
            weights = tf.squeeze(self.linear_embedding.gather(slots.rows, slots.scale, slots.padded), axis=2)
        return self.combine(weights, pairs, hidden, slots.fields)

    def _own_product(self, factors: Tensor, fields: Tensor) -> Tensor:
        """The candidates' own fields times their rows of the first layer's kernel."""
        kernel, rows = self.hidden_layers[0].kernel.value, tf.shape(factors)[0]
        if any(field.slots != 1 for field in self.layout.fields):
            fields, places = tf.unique(fields)
            segments = tf.range(rows)[:, None] * tf.size(fields) + places
            factors = tf.math.unsorted_segment_sum(factors, segments, rows * tf.size(fields))
        width, units = tf.size(fields) * self.embedding_dim, kernel.shape[1]
        by_field = tf.reshape(kernel, [self.layout.num_fields, -1])
        return tf.reshape(factors, [rows, width]) @ tf.reshape(tf.gather(by_field, fields), [width, units])


class DeepFMKind(ModelKind):
    name, network = "deepfm", DeepFM
    patience = 1
    margin = 5e-3  # Validation flatters a network more, and it is slower to serve.
    choices: ClassVar = {
        **ModelKind.choices,
        "hidden_units": [(64,), (128, 64), (256, 128), (256,) * 3, (400,) * 3],
    }

    def build(self, layout: FeatureLayout, precision: str = "float32", **options: Any) -> DeepFM:
        return DeepFM(layout, dtype="mixed_bfloat16" if precision == "bfloat16" else "float32", **options)

    def defaults(self, log: Log) -> dict[str, Any]:
        if not log.small:
            return super().defaults(log)
        units = (256,) * 3 if log.rows > FEW_ROWS else (128, 64)
        return super().defaults(log) | {
            "embedding_dim": log.width_to_fill(256, 16, 64),
            "hidden_units": units,
        }

    def penalty(self, log: Log, usual: float) -> float:
        """With few fields, a network soon knows each combination by heart. Above 3e-3, its factors stay 0."""
        return max(usual, min(usual * min(24 / log.layout.num_fields, 4) ** 2, 3e-3))
