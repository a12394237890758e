"""The click models. Each is a `keras.Model`, and so also a layer."""

from tfctr.models.base import CTRModel
from tfctr.models.custom import CustomModel
from tfctr.models.deepfm import DeepFM
from tfctr.models.ffm import FFM
from tfctr.models.fm import FM
from tfctr.models.kind import ModelKind
from tfctr.models.linear import Linear
from tfctr.models.poly2 import Poly2

__all__ = ["FFM", "FM", "CTRModel", "CustomModel", "DeepFM", "Linear", "ModelKind", "Poly2"]
