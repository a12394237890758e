"""Which ids get a table row of their own."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr import database
from tfctr.preprocessing.statistics import Statistics
from tfctr.schema import Schema

MAX_SIZE = 10_000_000

# Sorted by `vocabulary` (an index into schema.features), then by id. `last_seen` is in Unix seconds.
ENTRIES = pa.schema(
    [("vocabulary", pa.int32()), ("value", pa.string()), ("count", pa.int64()), ("last_seen", pa.float64())]
)

_SELECT = """
    WITH joined AS (
        SELECT vocabulary, value, position,
               coalesce(counts.count, 0) + coalesce(known.count, 0) AS count,
               CASE WHEN counts.count IS NULL THEN last_seen ELSE greatest(last_seen, $now) END AS last_seen
        FROM counts FULL JOIN known USING (vocabulary, value)
    )
    SELECT vocabulary, value, count, last_seen, coalesce(position, -1) AS position
    FROM joined JOIN limits USING (vocabulary)
    WHERE last_seen >= $oldest AND (position IS NOT NULL OR count >= min_count)
    QUALIFY row_number() OVER (PARTITION BY vocabulary ORDER BY count DESC, position NULLS LAST, value)
            <= max_size
    ORDER BY vocabulary, joined.position NULLS LAST, count DESC, value"""

_COVERAGE = """
    SELECT vocabulary, coalesce(sum(count) FILTER (known.value IS NOT NULL), 0) / sum(count)
    FROM counts LEFT JOIN known USING (vocabulary, value) GROUP BY 1"""


def default_min_count(rows: int) -> int:
    """A value seen once teaches nothing that carries over; a large log can afford to be stricter."""
    return 1 if rows < 100 else int(np.interp(np.log10(rows), [5, 7], [2, 10]))


def select_entries(
    schema: Schema,
    statistics: Statistics,
    known: pa.Table | None = None,
    max_age: float | None = None,
    fitted: Mapping[str, Any] | None = None,
    min_count: int | None = None,
) -> tuple[pa.Table, np.ndarray]:
    """The vocabularies' entries, and the position of each among the `known` ones (-1 if it is new).

    Known entries keep their order and come first, unless last seen over `max_age` seconds ago, or
    pushed out of a full vocabulary by more frequent ones.
    """
    known = ENTRIES.empty_table() if known is None else known
    limits = [
        {
            "vocabulary": schema.features.index(feature),
            "min_count": feature.min_count or min_count or default_min_count(statistics.rows),
            "max_size": feature.max_size or MAX_SIZE,
        }
        for feature in schema.with_vocabulary
    ]
    if not limits:
        return known, np.empty(0, np.int64)
    now = time.time() if (latest := statistics.summary["latest_time"]) is None else latest
    with database.connect(spill=statistics.folder / "spill") as db:
        statistics.register_counts(db, fitted)
        db.register("known", known.append_column("position", pa.array(np.arange(len(known)))))
        db.register("limits", pa.Table.from_pylist(limits))
        chosen = db.sql(_SELECT, params={"now": now, "oldest": now - (max_age or np.inf)}).to_arrow_table()
    return chosen.select(ENTRIES.names).cast(ENTRIES), chosen["position"].to_numpy()


def vocabulary_starts(entries: pa.Table, schema: Schema) -> np.ndarray:
    """Where each feature's entries start, and where the last one's end."""
    return np.searchsorted(entries["vocabulary"].to_numpy(), np.arange(len(schema.features) + 1))


def with_coverage(
    statistics: Statistics, schema: Schema, entries: pa.Table, fitted: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The summary, with the share of each vocabulary's occurrences that have a row of their own."""
    with database.connect(spill=statistics.folder / "spill") as db:
        statistics.register_counts(db, fitted)
        db.register("known", entries.select(["vocabulary", "value"]))
        shares = dict(db.sql(_COVERAGE).fetchall())
    features = dict(statistics.summary["features"])
    for index, share in shares.items():
        features[schema.features[index].name] = {**statistics.of(schema.features[index]), "coverage": share}
    return {**statistics.summary, "features": features}
