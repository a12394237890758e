"""Any Keras model on the batch, with what the pipeline needs around it."""

from typing import Any

import keras
from keras import ops

from tfctr.backend.internals import logits_of
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel
from tfctr.models.calling import output_of

_LEAST_CHANCE = 1e-7


@keras.saving.register_keras_serializable("tfctr")
class CustomModel(CTRModel):
    """`network`'s raw score, plus a bias, then calibrated and activated as any `CTRModel`'s is.

    Args:
        network: A Keras model from the batch to one number a row.
        ends_in_sigmoid: Whether that number is a probability. The score is then its logit.
        **kwargs: `CTRModel`'s options.
    """

    options = ("ends_in_sigmoid",)

    def __init__(self, layout: Any, network: Any, ends_in_sigmoid: bool = False, **kwargs: Any) -> None:
        super().__init__(layout, has_linear=False, **kwargs)
        self.bias = self._add_numbers("bias", [0.0])
        self.network = (
            keras.saving.deserialize_keras_object(network) if isinstance(network, dict) else network
        )
        self.ends_in_sigmoid = ends_in_sigmoid

    def score(self, batch: Batch, training: bool | None = None) -> Tensor:
        batch = batch if isinstance(batch, dict) else {"ids": batch}
        if batch.get("values") is None:  # The network may use them without a check.
            batch = {**batch, "values": ops.ones_like(batch["ids"], "float32")}
        output = output_of(self.network, batch, training)
        if self.ends_in_sigmoid and logits_of(output) is not None:
            output = logits_of(output)
        elif self.ends_in_sigmoid:
            chances = ops.clip(ops.cast(output, "float32"), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
            output = ops.log(chances) - ops.log1p(-chances)
        return ops.reshape(ops.cast(output, "float32"), (-1, 1)) + self.bias

    def call(self, batch: Batch, training: bool | None = None, mask: Any = None) -> Tensor:
        return self.activate(self.score(batch, training))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "network": keras.saving.serialize_keras_object(self.network)}
