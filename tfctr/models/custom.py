"""Any Keras model on the batch, with what the pipeline needs around it."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfctr.backend.internals import logits_of
from tfctr.layers.slots import Batch, Tensor
from tfctr.models.base import CTRModel
from tfctr.models.calling import outputs_of

_LEAST_CHANCE = 1e-7


@keras.saving.register_keras_serializable("tfctr")
class CustomModel(CTRModel):
    """Wraps any Keras model, adding the bias, calibration and activation of a `CTRModel`.

    Args:
        layout: A `FeatureLayout`, such as `encoder.layout`, or a list of field sizes.
        network: A Keras model from the batch to one number a row, or to one for each of `columns`.
        ends_in_sigmoid: Whether the network returns probabilities, whose logits are then the score. For a
            dict of outputs, one flag for each.
        columns: The names of several labels or classes.
        **kwargs: The arguments of `CTRModel`, such as `l2` and `seed`.

    Examples:
        >>> import keras, numpy as np, tfctr
        >>> layout = tfctr.FeatureLayout([10, 20])
        >>> batch = layout.inputs()
        >>> network = keras.Model(batch, tfctr.FMInteraction()(tfctr.FeatureEmbedding(layout, 4)(batch)))
        >>> tuple(tfctr.models.CustomModel(layout, network)(np.array([[3, 19]])).shape)
        (1, 1)
    """

    options = ("ends_in_sigmoid", "columns")

    def __init__(
        self,
        layout: Any,
        network: Any,
        ends_in_sigmoid: Any = False,
        columns: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, has_linear=False, **{**kwargs, "num_outputs": len(columns) or 1})
        self.bias = self._add_numbers("bias", np.zeros(self.num_outputs))
        self.network = (
            keras.saving.deserialize_keras_object(network) if isinstance(network, dict) else network
        )
        self.ends_in_sigmoid, self.columns = ends_in_sigmoid, list(columns)

    def score(self, batch: Batch, training: bool | None = None) -> Tensor:
        batch = batch if isinstance(batch, dict) else {"ids": batch}
        if batch.get("values") is None:  # The network may use them without a check.
            batch = {**batch, "values": ops.ones_like(batch["ids"], "float32")}
        outputs = outputs_of(self.network, batch, self.columns, training)
        pairs = zip(outputs, np.broadcast_to(self.ends_in_sigmoid, len(outputs)), strict=True)
        scores = [ops.cast(_logits(output) if squashed else output, "float32") for output, squashed in pairs]
        return (
            ops.concatenate([ops.reshape(x, (-1, self.num_outputs // len(scores))) for x in scores], axis=1)
            + self.bias
        )

    def call(self, batch: Batch, training: bool | None = None, mask: Any = None) -> Tensor:
        return self.activate(self.score(batch, training), batch)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "network": keras.saving.serialize_keras_object(self.network)}


def _logits(output: Tensor) -> Tensor:
    if (logits := logits_of(output)) is not None:
        return logits
    chances = ops.clip(ops.cast(output, "float32"), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return ops.log(chances) - ops.log1p(-chances)
