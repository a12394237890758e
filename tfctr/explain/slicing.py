"""Encoded rows, a few at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from tfctr.layers import FeatureEmbedding
from tfctr.models import Poly2

Encoded = Mapping[str, np.ndarray]  # "ids", and perhaps "values" and "fields"
_SLICE_NUMBERS = 2**21


def embedding_layers(model: Any) -> list[FeatureEmbedding]:
    """Those at any depth. A plain function has none."""
    layers = model._flatten_layers() if isinstance(model, keras.Layer) else ()
    return [layer for layer in layers if isinstance(layer, FeatureEmbedding)]


def slices(model: Any, batch: Encoded) -> Iterator[Encoded]:
    """At least one slice, each so short that what the model looks up for it takes a few megabytes."""
    rows, slots = batch["ids"].shape
    width = (
        slots if isinstance(model, Poly2) else max([16, *(layer.dim for layer in embedding_layers(model))])
    )
    fields = getattr(getattr(model, "layout", None), "num_fields", 0)
    step = max(_SLICE_NUMBERS // max(slots * width, fields * width, fields**2), 1)
    for start in range(0, max(rows, 1), step):
        yield {key: array[start : start + step] for key, array in batch.items()}
