"""Keras layers for building a click model, and helpers for reading and pooling a batch's slots."""

from tfctr.backend.optional_inputs import allow_absent_keys
from tfctr.backend.trial_call import check_before_steps
from tfctr.layers.attention import TargetAttention
from tfctr.layers.cross import CrossNetwork
from tfctr.layers.embedding import FeatureEmbedding
from tfctr.layers.field_aware import FieldAwareInteraction
from tfctr.layers.field_weighted import FieldWeightedInteraction
from tfctr.layers.fm import FMInteraction
from tfctr.layers.pooling import pool_fields
from tfctr.layers.slots import Slots

allow_absent_keys()
check_before_steps(FeatureEmbedding)

__all__ = [
    "CrossNetwork",
    "FMInteraction",
    "FeatureEmbedding",
    "FieldAwareInteraction",
    "FieldWeightedInteraction",
    "Slots",
    "TargetAttention",
    "pool_fields",
]
