"""A task, a model and a kind of column that tfctr does not have, as a user would write them."""

from dataclasses import dataclass

import keras
import numpy as np
import pyarrow.compute as pc
import tensorflow as tf
from keras import ops
from scipy.special import xlogy

import tfctr


class Poisson(tfctr.Task):
    name = "poisson"
    activation = "exponential"
    loss_name = "deviance"

    def row_losses(self, labels, scores):
        return ops.exp(scores) - labels * scores

    def loss(self, scored):
        counts, rates = scored["labels"], scored["predictions"]
        deviances = 2 * (xlogy(counts, counts / rates) - counts + rates)
        return float(np.average(deviances, weights=scored.get("weights")))


class NeuralFM(tfctr.ModelKind):
    name = "nfm"

    def build(self, layout, embedding_dim=8, hidden_units=(16,)):
        batch = layout.inputs()
        factors = tfctr.FeatureEmbedding(layout, embedding_dim)(batch)
        hidden = ops.square(ops.sum(factors, axis=1)) - ops.sum(ops.square(factors), axis=1)
        for units in hidden_units:
            hidden = keras.layers.Dense(units, "relu")(hidden)
        first_order = ops.sum(tfctr.FeatureEmbedding(layout, 1)(batch), axis=1)
        return keras.Model(batch, first_order + keras.layers.Dense(1)(hidden))

    def learning_rate(self, log, largest_fused):
        return 0.02


@dataclass(frozen=True)
class Bearing(tfctr.Feature):
    """Such as `270°`. It becomes the sine and the cosine, so that 359° lies beside 1°."""

    kind = "bearing"
    dtype = "float32"
    full_turn: float = 360.0

    @classmethod
    def recognise(cls, column):
        return (cls(column.name), "degrees") if column.share(column.holding("°")) > 0.9 else None

    def convert(self, values):
        return super().convert(pc.utf8_rtrim(values.cast("string"), "°"))

    def fields(self, fitted, lookup):
        return [tfctr.Field(self.name, 2, slots=2)]

    def encode(self, column, fitted, lookup):
        angle = column * (2 * np.pi / self.full_turn)
        values = tf.stack([tf.sin(angle), tf.cos(angle)], axis=1)
        ids = tf.zeros_like(values, tf.int32) + np.int32([0, 1])
        return tfctr.Encoded(ids, tf.where(tf.math.is_nan(values), 0.0, values))
