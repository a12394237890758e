"""The table rows that training never reached."""

from __future__ import annotations

import numpy as np

from tfctr import backend
from tfctr.backend.internals import all_layers
from tfctr.chunks import Chunk
from tfctr.layers import FeatureEmbedding
from tfctr.models import CTRModel
from tfctr.preprocessing.encoder import FeatureEncoder


def fill_untrained_rows(model: CTRModel, encoder: FeatureEncoder, sample: Chunk) -> None:
    """Give "missing" and "unseen", where training never met them, their field's mean vector."""
    layout = encoder.layout
    tables = [
        layer.table
        for layer in all_layers(model, FeatureEmbedding)
        if layer.layout == layout and layer.trainable
    ]
    for feature in encoder.schema.features:
        # In libffm rows an unseen id is one of many, and adds nothing.
        for field in () if feature.is_whole_row or not tables else encoder.fields_of[feature.name]:
            first, slots = layout.rows(field.name).start, layout.slot_fields == layout.index(field.name)
            reserved = np.arange(first, first + field.reserved)
            untrained = reserved[
                ~np.hstack([backend.read_rows(table, reserved) for table in tables]).any(axis=1)
            ]
            if field.shares or not len(untrained):
                continue
            ids = sample["ids"][:, slots]
            values = sample["values"][:, slots][ids >= 0] if "values" in sample else np.ones(ids.size)
            distinct, positions = np.unique(ids[ids >= 0], return_inverse=True)
            count = np.abs(values).sum() if feature.vocabulary else len(ids)
            shares = (np.bincount(positions, values) / (count or 1)).astype(np.float32)
            for table in tables:
                mean = shares @ np.asarray(backend.read_rows(table, first + distinct))
                backend.write_rows(table, untrained, np.tile(mean, (len(untrained), 1)))
