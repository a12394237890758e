"""Generated rows, for warming a server up, checking an export and showing a request."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from tfctr.schema import Feature, MultiValued, Schema, SparseRow, Timestamp, Tokens, Vector

_SOME_TIME = 1_700_000_000


def generated_rows(
    schema: Schema, count: int, missing: float = 0.0, vocabulary: Callable[[str], pa.Array] | None = None
) -> pa.RecordBatch:
    """Rows in the types of a request, a share of whose values is `missing`.

    Ids are made up, unless `vocabulary` gives a feature's real ones to mix in.
    """
    random = np.random.default_rng(0)
    columns = {}
    for feature in schema.served_features:
        absent = random.random(count) < missing
        if isinstance(feature, Tokens):
            ids = ["1", "2", "3"]
            if vocabulary and len(known := vocabulary(feature.name)):
                ids += known.take(random.integers(len(known), size=12)).to_pylist()
            columns[feature.name] = pa.array(["" if gone else _text(feature, ids, random) for gone in absent])
            continue
        numbers = _numbers(feature, count, random)
        numbers[absent] = np.nan
        flat = pa.array(numbers.ravel())
        is_vector = isinstance(feature, Vector)
        columns[feature.name] = (
            pa.FixedSizeListArray.from_arrays(flat, numbers.shape[1]) if is_vector else flat
        )
    return pa.record_batch(columns)


def _text(feature: Tokens, ids: Sequence[str], random: np.random.Generator) -> str:
    chosen = [ids[i] for i in random.integers(len(ids), size=random.integers(2, 5))]
    if isinstance(feature, SparseRow):
        return " ".join(
            f"{field}:{id_}:1" if feature.field_aware else f"{id_}:1" for field, id_ in enumerate(chosen)
        )
    if isinstance(feature, MultiValued):
        weighted = [f"{id_}:{weight}" for weight, id_ in enumerate(chosen, 1)]
        return feature.separator.join(weighted if feature.weighted else chosen)
    return chosen[0]


def _numbers(feature: Feature, count: int, random: np.random.Generator) -> np.ndarray:
    if isinstance(feature, Timestamp):
        return _SOME_TIME + random.integers(10**6, size=count).astype(np.float64)
    if isinstance(feature, Vector):
        return random.normal(size=(count, feature.dim)).round(2).astype(np.float32)
    return random.lognormal(1, 2, count).round(1).astype(np.float32)
