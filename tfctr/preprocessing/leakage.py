"""Finding a column that gives the label away."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tfctr.data import LABEL
from tfctr.data.table import plain
from tfctr.metrics import auc
from tfctr.schema import Categorical, MultiValued, Numeric, Schema, Timestamp

_SUSPECT = 0.95  # Held-out AUC, or share of the variance explained, from one column alone.
_LEAST_ROWS = 10


def leaks(batch: pa.RecordBatch | pa.Table, schema: Schema) -> list[str]:
    """A warning for each feature that alone predicts the label almost perfectly.

    Each value's mean label is learnt on half the rows and judged on the rest, so ids that never repeat
    look no better than chance.
    """
    if LABEL not in batch.column_names:
        return []
    labels = np.asarray(batch[LABEL], np.float64)
    learn = np.random.default_rng(0x1EA4).random(len(labels)) < 0.5
    binary = len(np.unique(labels)) == 2
    judged = labels[~learn]
    if len(judged) < 2 * _LEAST_ROWS or not learn.any() or np.ptp(judged) == 0:
        return []
    if binary and np.unique(judged, return_counts=True)[1].min() < _LEAST_ROWS:
        return []
    warnings = []
    for feature in schema.features:
        if feature.name not in batch.column_names:
            continue
        column = plain(batch[feature.name])
        if isinstance(feature, Categorical | MultiValued):
            keys = column.dictionary_encode().indices.to_numpy()
        elif isinstance(feature, Numeric | Timestamp):
            keys = _bins(column.to_numpy(), learn, labels)
        else:
            continue
        sums, counts = (np.bincount(keys[learn], w, keys.max() + 1) for w in (labels[learn], None))
        guesses = np.where(counts > 0, sums / np.maximum(counts, 1), labels[learn].mean())[keys[~learn]]
        score = (
            auc(judged == judged.max(), guesses)
            if binary
            else 1 - np.mean((guesses - judged) ** 2) / judged.var()
        )
        if score >= _SUSPECT:
            warnings.append(
                f'Column "{feature.name}" alone predicts "{schema.label}" almost perfectly '
                f"({'AUC' if binary else 'R²'} {score:.3f} on held-out rows). "
                f"If it is known only after the event, pass --ignore {feature.name}."
            )
    return warnings


def _bins(values: np.ndarray, learn: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Quantile bins, also of the rare class alone. A frequent value, and NaN, each get a bin of their own."""
    known = learn & np.isfinite(values)
    groups = [values[known], values[known & (labels == labels.max())]]
    quantiles = [
        np.quantile(g, np.linspace(0, 1, min(33, len(g) // 8 + 2)), method="nearest")
        for g in groups
        if len(g)
    ]
    edges = np.unique(np.concatenate([[], *quantiles]))
    keys = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return np.where(np.isnan(values), 2 * len(edges) + 1, keys)
