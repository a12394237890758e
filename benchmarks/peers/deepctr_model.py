"""DeepCTR's DeepFM, with every setting but its size left at the default."""

import sys
import types
from typing import Any


def deepfm(sizes: list[int], dim: int, hidden_units: tuple[int, ...]) -> Any:
    """Its inputs are ready-made ids, named f0, f1 and so on."""
    # DeepCTR asks the package index for its newest version when it is imported.
    sys.modules["deepctr.utils"] = types.SimpleNamespace(check_version=lambda version: None)
    from deepctr.feature_column import SparseFeat
    from deepctr.models import DeepFM

    columns = [SparseFeat(f"f{i}", size, embedding_dim=dim) for i, size in enumerate(sizes)]
    return DeepFM(columns, columns, dnn_hidden_units=hidden_units)
