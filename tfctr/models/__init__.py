"""The click models. Each is a `keras.Model`, and so also a layer."""

from tfctr.models.base import CTRModel
from tfctr.models.custom import CustomModel
from tfctr.models.dcn import DCN
from tfctr.models.deepfm import DeepFM
from tfctr.models.din import DIN
from tfctr.models.ffm import FFM
from tfctr.models.finalmlp import FinalMLP
from tfctr.models.fm import FM
from tfctr.models.fwfm import FwFM
from tfctr.models.kind import ModelKind
from tfctr.models.linear import Linear
from tfctr.models.mmoe import MMoE
from tfctr.models.poly2 import Poly2

__all__ = [
    "DCN",
    "DIN",
    "FFM",
    "FM",
    "CTRModel",
    "CustomModel",
    "DeepFM",
    "FinalMLP",
    "FwFM",
    "Linear",
    "MMoE",
    "ModelKind",
    "Poly2",
]
