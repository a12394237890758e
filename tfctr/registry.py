"""The tasks, the models and the kinds of column, by name. Defining a subclass with a name adds it here.

A built-in one is the file of its name in its package, which is imported when it is first asked for.
"""

import importlib
import inspect
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from tfctr.errors import InputError


class Registry:
    def __init__(self, package: str, built_in: Iterable[str]) -> None:
        self._package, self.built_in = package, tuple(built_in)
        self._classes: dict[str, Any] = {}
        self.added_source: dict[str, str] = {}  # of the others, so that editing one trains anew

    def add(self, name: str, kind: type) -> None:
        if name not in self.built_in:
            try:
                self.added_source[name] = inspect.getsource(kind)
            except (OSError, TypeError):  # A notebook keeps no source for a class.
                self.added_source[name] = uuid.uuid4().hex
        elif kind.__module__ != f"{self._package}.{name}":
            raise InputError(f'The name "{name}" is taken by {self._package}. Give {kind.__name__} another.')
        self._classes[name] = kind

    def __iter__(self) -> Iterator[str]:
        return iter([*self.built_in, *self.added_source])

    def __getitem__(self, name: str) -> Any:
        if name in self.built_in and name not in self._classes:
            importlib.import_module(f"{self._package}.{name}")
        return self._classes[name]


TASKS = Registry("tfctr.tasks", ["binary", "regression", "ranking", "multiclass"])
DEFAULT_TASK = "binary"
NUMBER_TASK = "regression"  # of one of several labels that is not 0 or 1

# Inference offers a column to the kinds from last to first.
FEATURES = Registry(
    "tfctr.features",
    ["categorical", "sparse_row", "numeric", "multi_valued", "sequence", "vector", "timestamp"],
)
KINDS_WITH_OPTIONS = ("categorical", "numeric", "multi_valued")  # as in --categorical COLUMN
MAX_LIST_LENGTH = 4096
NUMERIC_ENCODINGS = ("quantile", "log_square", "piecewise", "value")

# The options that each model takes stand here, so that they are checked without importing Keras.
_FUSED = ("solver", "l2_scaling")
_NETWORK = ("embedding_dim", "init_scale", "hidden_units", "dropout", "precision")
MODEL_OPTIONS = {
    "deepfm": (*_NETWORK, "head"),
    "fm": ("embedding_dim", "init_scale", "order", *_FUSED),
    "ffm": ("embedding_dim", "init_scale", "normalize", *_FUSED),
    "fwfm": ("embedding_dim", "init_scale"),
    "dcn": (*_NETWORK, "cross_layers", "cross_rank", "stacked"),
    "finalmlp": _NETWORK,
    "din": _NETWORK,
    "mmoe": (*_NETWORK, "experts"),
    "linear": _FUSED,
    "poly2": ("num_buckets",),
}
MODELS = Registry("tfctr.models", MODEL_OPTIONS)
DEFAULT_MODELS = ("ffm", "deepfm")  # A search tries them in this order. Without one, the last is trained.
FURTHER_MODELS = ("din", "mmoe", "dcn", "finalmlp")  # It then tries those of these that suit the log.
PRODUCT_MODEL = "fm"  # With --item, its score is one product of the user's vector and the item's.
SAMPLED_MODEL = "fm"  # the one that --solver gibbs trains
FIRST_ORDER_MODEL = "linear"  # on which a search finds --linear-l2
