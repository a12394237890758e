"""Raw Criteo rows to ids, the way that the peers' users do it: pandas and LabelEncoder."""

import numpy as np
import pandas as pd
from sklearn.preprocessing import LabelEncoder

Classes = dict[str, np.ndarray]

_COUNTS = [f"I{i}" for i in range(1, 14)]
_CATEGORIES = [f"C{i}" for i in range(1, 27)]
_BINS = 512


def read(path: str) -> pd.DataFrame:
    types = dict.fromkeys(_CATEGORIES, object)  # LabelEncoder is slower on pandas's own string type.
    if path.endswith(".parquet"):
        frame = pd.read_parquet(path).astype(types)
    else:
        frame = pd.read_csv(path, sep="\t", names=["label", *_COUNTS, *_CATEGORIES], dtype=types)
    return frame.fillna(dict.fromkeys(_CATEGORIES, "-1"))


def fit_encode(frame: pd.DataFrame) -> tuple[Classes, np.ndarray]:
    """Each category's values, and the rows' ids. Id 0 is kept for unseen values."""
    encoders = {name: LabelEncoder() for name in _CATEGORIES}
    ids = _with_bins(frame, [encoder.fit_transform(frame[name]) for name, encoder in encoders.items()])
    return {name: encoder.classes_ for name, encoder in encoders.items()}, ids


def encode(frame: pd.DataFrame, classes: Classes) -> np.ndarray:
    """LabelEncoder refuses an unseen value, where an index gives -1."""
    indexes = {name: pd.Index(classes[name], dtype=object) for name in _CATEGORIES}
    return _with_bins(frame, [index.get_indexer(frame[name]) for name, index in indexes.items()])


def field_sizes(classes: Classes) -> list[int]:
    return [_BINS] * len(_COUNTS) + [len(classes[name]) + 1 for name in _CATEGORIES]


def _with_bins(frame: pd.DataFrame, codes: list[np.ndarray]) -> np.ndarray:
    bins = [_log_square_bins(frame[name].to_numpy(np.float32)) for name in _COUNTS]
    return np.array([*bins, *(code + 1 for code in codes)], np.int32).T


def _log_square_bins(counts: np.ndarray) -> np.ndarray:
    """Criteo's usual bins: ⌊ln² x⌋ above 2, and a bin each for smaller counts and for a missing one."""
    bins = np.where(counts > 2, 7 + np.log(np.maximum(counts, 1)) ** 2, 4 + np.maximum(counts, -3))
    return np.nan_to_num(np.minimum(bins, _BINS - 1)).astype(np.int32)
