"""A factorization machine and a network on one table."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.errors import InputError
from tfctr.layers import FMInteraction, Slots, pool_fields
from tfctr.layers.slots import Batch, Tensor
from tfctr.layout import FeatureLayout
from tfctr.lazy import tf
from tfctr.models.candidates import Side, look_up, pair_terms, total
from tfctr.models.network import NetworkKind, NetworkModel
from tfctr.models.terms import Terms, factor_pairs, first_order, mixed, on_factors


@keras.saving.register_keras_serializable("tfctr")
class DeepFM(NetworkModel):
    """A factorization machine plus a ReLU network on the same embeddings (Guo et al. 2017).

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        embedding_dim: k, the length of each embedding vector.
        hidden_units: The width of each hidden layer.
        dropout: The share of each hidden layer's outputs that training drops.
        head: "sum" adds the FM's score and the network's. "concat" joins the first-order term of each field,
            the k second-order terms and the last hidden layer, and feeds them to `output_layer`.
        init_scale: The standard deviation of the initial embeddings.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import numpy as np, tfctr
        >>> model = tfctr.DeepFM([10, 20], embedding_dim=4, hidden_units=(8, 8))
        >>> tuple(model(np.array([[3, 19]])).shape)
        (1, 1)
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
        super().__init__(layout, embedding_dim, hidden_units, dropout, init_scale, **kwargs)
        if head not in ("sum", "concat"):
            raise InputError(f'head must be "sum" or "concat", not "{head}".')
        self.head, self.mix = head, self._add_mix(embedding_dim) if head == "sum" else None
        self.interaction = FMInteraction(reduce=head == "sum" and self.mix is None, dtype="float32")
        self.hidden_layers, widths = self._hidden("hidden"), [self.width, *self.hidden_units]
        fm_width = self.layout.num_fields + embedding_dim if head == "concat" else 0
        self.output_layer = self._output("output_layer", len(widths), fm_width + widths[-1])
        if fm_width:  # Initialise like the sum head: random weights would flip some of the FM's terms.
            kernel = self.output_layer.kernel
            kernel.assign(ops.concatenate([ops.ones((fm_width, self.num_outputs)), kernel[fm_width:]]))

    def deep(self, factors: Tensor, fields: Any, training: bool | None = None) -> Tensor:
        """The last hidden layer's output, `[batch, units]`."""
        return self.through(self.hidden_layers, self.flat(factors, fields), training)

    def combine(self, weights: Tensor, pairs: Tensor, hidden: Tensor, fields: Any) -> Tensor:
        """The head: the score from the results of `lookup`, `interaction` and `deep`."""
        if self.head == "sum":
            return self.linear(weights) + mixed(pairs, self.mix) + self.output_layer(hidden)
        by_field = pool_fields(weights, fields, self.layout.num_fields)
        if self.num_outputs == 1:
            return (
                self.output_layer(ops.concatenate([by_field, pairs, ops.cast(hidden, "float32")], axis=1))
                + self.bias
            )
        on_fields, on_others = ops.split(self.output_layer.kernel, [self.layout.num_fields])
        others = ops.matmul(ops.concatenate([pairs, ops.cast(hidden, "float32")], axis=1), on_others)
        return self.linear(by_field * on_fields) + others

    def score(self, batch: Batch, training: bool | None = None) -> Tensor:
        slots, weights, factors = self.attend(batch)  # [batch, slots], [batch, slots, k]
        hidden = self.deep(factors, slots.fields, training)
        return self.combine(weights, self.interaction(factors), hidden, slots.fields)

    def old_rows(self, weight: Any, rows: int, old_layout: FeatureLayout) -> np.ndarray:
        """The concat head's first inputs are one a field."""
        places, old_fields = np.arange(rows), old_layout.num_fields
        if self.head == "concat" and weight is self.output_layer.kernel:
            places[old_fields:] += self.layout.num_fields - old_fields
        return places

    def terms(self, slots: Slots, output: int = 0) -> Terms:
        slots, weights, factors = self.attend(slots)
        kernel, count = self.output_layer.kernel.numpy()[:, output], self.layout.num_fields
        if self.head == "sum":  # It is the concat head with weights of 1 on the FM's terms.
            kernel = np.concatenate([np.ones(count + self.embedding_dim, np.float32), kernel])
        linear = first_order(self, weights, slots, output)
        on_fields, on_pairs, on_hidden = np.split(kernel, [count, count + self.embedding_dim])
        return {
            "bias": linear["bias"],
            "fields": linear["fields"] * on_fields,
            "pairs": factor_pairs(self, factors, slots, on_pairs * on_factors(self.mix, output)),
            "deep": ops.convert_to_numpy(ops.cast(self.deep(factors, slots.fields), "float32")) @ on_hidden,
        }

    def score_candidates(self, slots: Slots, common: Side, own: Side) -> Tensor | None:
        if self.attentions or not (self.hidden_layers and isinstance(slots.fields, tuple)):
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


class DeepFMKind(NetworkKind):
    name, network = "deepfm", DeepFM
