"""Lets Keras load this package's classes after a bare `import tfctr`, which imports neither.

Keras finds a saved class in its table of custom objects. As soon as Keras is imported, that table gets
stand-ins; the first use of one imports the real class, which takes its place.
"""

import importlib.util
import sys
from typing import Any

SAVED_CLASSES = {
    "layers": [
        "FeatureEmbedding",
        "FMInteraction",
        "FieldAwareInteraction",
        "FieldWeightedInteraction",
        "CrossNetwork",
        "TargetAttention",
    ],
    "models": [
        "Linear",
        "Poly2",
        "FM",
        "FFM",
        "FwFM",
        "DeepFM",
        "DCN",
        "FinalMLP",
        "DIN",
        "MMoE",
        "CustomModel",
    ],
    "models.activations": ["ByLabel"],
    "optimizers": ["SparseAdam", "SparseAdagrad", "SparseFtrl"],
    "losses": ["PairwiseLogistic"],
    "metrics": ["AUC", "LogLoss", "Calibration"],
}


class _StandIn:
    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def from_config(self, config: dict[str, Any]) -> Any:
        return getattr(importlib.import_module(f"tfctr.{self.module}"), self.name).from_config(config)


def _add_stand_ins(keras: Any) -> None:
    for module, names in SAVED_CLASSES.items():
        for name in names:
            keras.saving.get_custom_objects().setdefault(f"tfctr>{name}", _StandIn(module, name))


class _AfterKerasImport:
    """An import hook that leaves the finding and loading of Keras to the others."""

    is_asking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "keras" or self.is_asking:
            return None
        self.is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_asking = False
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_register(keras: Any) -> None:
                load(keras)
                _add_stand_ins(keras)

            spec.loader.exec_module = load_and_register
        return spec


def register_with_keras() -> None:
    if "keras" in sys.modules:
        _add_stand_ins(sys.modules["keras"])
    elif not any(isinstance(finder, _AfterKerasImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterKerasImport())
