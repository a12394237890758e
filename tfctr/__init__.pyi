from . import data, explain, layers, losses, metrics, models, optimizers, serving, solvers
from .api import train
from .errors import GateError, InputError, TrainingError
from .features.base import Encoded, Feature
from .features.categorical import Categorical
from .features.multi_valued import MultiValued
from .features.numeric import Numeric
from .features.sequence import Sequence
from .features.sparse_row import SparseRow
from .features.timestamp import Timestamp
from .features.vector import Vector
from .layers import (
    CrossNetwork,
    FeatureEmbedding,
    FieldAwareInteraction,
    FieldWeightedInteraction,
    FMInteraction,
    TargetAttention,
)
from .layout import FeatureLayout, Field
from .models import DCN, DIN, FFM, FM, CTRModel, DeepFM, FinalMLP, FwFM, Linear, MMoE, ModelKind, Poly2
from .pipeline.job import Result
from .preprocessing.encoder import FeatureEncoder
from .saved_model.exporter import export
from .saved_model.predictor import load
from .saved_model.restorer import restore
from .schema import Schema
from .settings import Settings
from .tasks.base import Task

__all__ = [
    "DCN",
    "DIN",
    "FFM",
    "FM",
    "CTRModel",
    "Categorical",
    "CrossNetwork",
    "DeepFM",
    "Encoded",
    "FMInteraction",
    "Feature",
    "FeatureEmbedding",
    "FeatureEncoder",
    "FeatureLayout",
    "Field",
    "FieldAwareInteraction",
    "FieldWeightedInteraction",
    "FinalMLP",
    "FwFM",
    "GateError",
    "InputError",
    "Linear",
    "MMoE",
    "ModelKind",
    "MultiValued",
    "Numeric",
    "Poly2",
    "Result",
    "Schema",
    "Sequence",
    "Settings",
    "SparseRow",
    "TargetAttention",
    "Task",
    "Timestamp",
    "TrainingError",
    "Vector",
    "data",
    "explain",
    "export",
    "layers",
    "load",
    "losses",
    "metrics",
    "models",
    "optimizers",
    "restore",
    "serving",
    "solvers",
    "train",
]
