from . import movielens, presets, shop, synthetic
from .outputs import GROUP, LABEL, TIME, WEIGHT, kept
from .rows import Rows, read
from .sparse import from_sparse
from .tfds import CriteoDisplayAds, from_tfds

__all__ = [
    "GROUP",
    "LABEL",
    "TIME",
    "WEIGHT",
    "CriteoDisplayAds",
    "Rows",
    "from_sparse",
    "from_tfds",
    "kept",
    "movielens",
    "presets",
    "read",
    "shop",
    "synthetic",
]
