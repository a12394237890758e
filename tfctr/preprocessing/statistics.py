"""One streaming pass over a log: value counts beyond memory, and a sample of its numbers."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfctr.data import LABEL, TIME, WEIGHT, database
from tfctr.errors import InputError
from tfctr.preprocessing.counting import COUNTS, add_up
from tfctr.preprocessing.tokens import POINT_ZERO, WholeNumberCheck, count_tokens
from tfctr.schema import Feature, Schema, Timestamp, Tokens, Vector

FORMAT_VERSION = 1
SAMPLE_SIZE = 100_000


class Statistics:
    """What a pass found, in a folder.

    `summary` is plain data, small enough to keep with a model. `counts_file` has a row
    (vocabulary, value, count) for every spelling of an id, where `vocabulary` indexes `schema.features`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary: dict[str, Any] = json.loads((folder / "statistics.json").read_text(encoding="utf-8"))
        self.counts_file = folder / "counts.parquet"

    @property
    def rows(self) -> int:
        return self.summary["rows"]

    def of(self, feature: Feature) -> dict[str, Any]:
        return self.summary["features"][feature.name]

    def sample(self, feature: Feature) -> np.ndarray:
        """A uniform sample of a column's finite numbers (a vector's norms), sorted."""
        with np.load(self.folder / "samples.npz") as samples:
            return samples[str(list(self.summary["features"]).index(feature.name))]

    def register_counts(self, db: Any, fitted: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        """Offer the counts to one DuckDB query, as `counts`, spelt as the `fitted` encoder looks ids up.

        That may be yesterday's, which decided on other rows whether `12345.0` is `12345`.
        """
        _register_counts(db, self.counts_file, self.summary["features"], fitted or self.summary["features"])


def compute_statistics(batches: Iterable[pa.RecordBatch], schema: Schema, folder: Path) -> Statistics:
    numbers = {f.name: _Numbers(f) for f in schema.features if not isinstance(f, Tokens)}
    tokens = {f.name: _Tokens(f) for f in schema.features if isinstance(f, Tokens)}
    names = [feature.name for feature in schema.features]
    whole = {names.index(column.feature.vocabulary): WholeNumberCheck() for column in tokens.values()}
    rows, label_sums, latest, lowest, highest = 0, np.zeros(4), None, np.inf, -np.inf
    partial_counts = folder / "partial-counts.arrow"
    with pa.ipc.new_stream(str(partial_counts), COUNTS) as writer:
        for batch in batches:
            rows += len(batch)
            if LABEL in batch.schema.names:
                labels = batch[LABEL].to_numpy().astype(np.float64)
                weights = batch[WEIGHT].to_numpy() if WEIGHT in batch.schema.names else np.ones_like(labels)
                label_sums += [x.sum(dtype=float) for x in (labels, labels**2, weights, weights * labels)]
                lowest, highest = labels.min(initial=lowest), labels.max(initial=highest)
            if TIME in batch.schema.names and len(batch):
                latest = float(batch[TIME].to_numpy().max(initial=-np.inf if latest is None else latest))
            for name, number_column in numbers.items():
                number_column.update(batch[name])
            for name, column in tokens.items():
                values, counts = column.update(batch[name])
                owner = names.index(column.feature.vocabulary)
                whole[owner].update(values)
                if schema[names[owner]].hash_buckets is None:  # type: ignore[attr-defined]
                    owners = np.full(len(values), owner, np.int32)
                    writer.write_batch(pa.record_batch([owners, values, counts], schema=COUNTS))
    if not rows:
        raise InputError("There are no rows to learn from.")

    features = {name: (numbers.get(name) or tokens[name]).summary(rows) for name in names}
    for owner, check in whole.items():
        features[names[owner]] |= {"whole_numbers": check.holds, "point_zero": check.point_zero}
    distinct = _merge_counts(partial_counts, features, folder)
    for owner in whole:
        features[names[owner]]["distinct"] = distinct.get(owner, 0)
    mean, mean_square, weight_mean, weighted_label_mean = label_sums / rows
    summary = {
        "format_version": FORMAT_VERSION,
        "rows": rows,
        "label_mean": mean,
        "label_deviation": max(mean_square - mean**2, 0.0) ** 0.5,
        "label_range": [lowest, highest] if lowest <= highest else None,
        "weight_mean": weight_mean,
        "weighted_label_mean": weighted_label_mean / weight_mean if weight_mean else mean,
        "latest_time": latest,
        "features": features,
    }
    (folder / "statistics.json").write_text(json.dumps(summary), encoding="utf-8")
    samples: dict[str, Any] = {
        str(names.index(name)): column.sorted_sample() for name, column in numbers.items()
    }
    np.savez(folder / "samples.npz", **samples)
    return Statistics(folder)


def _merge_counts(partial_counts: Path, features: Mapping[str, Any], folder: Path) -> dict[int, int]:
    """Sum each batch's counts into counts.parquet, and return each vocabulary's number of values."""
    add_up(partial_counts, counts := folder / "counts.parquet")
    with database.connect(spill=folder / "spill") as db:
        _register_counts(db, counts, features, features, only=["vocabulary"])
        distinct = dict(db.execute("SELECT vocabulary, count(*) FROM counts GROUP BY 1").fetchall())
    partial_counts.unlink()
    return distinct


def _register_counts(
    db: Any, file: Path, found: Mapping[str, Any], fitted: Mapping[str, Any], only: list[str] | None = None
) -> None:
    parquet = pq.ParquetFile(file)  # DuckDB would read the path as a pattern.
    owners = [
        i for i, name in enumerate(found) if found[name].get("point_zero") and fitted[name]["whole_numbers"]
    ]
    columns = only if only and not owners else parquet.schema_arrow.names
    schema = pa.schema(map(parquet.schema_arrow.field, columns))
    reader = pa.RecordBatchReader.from_batches(schema, parquet.iter_batches(columns=columns))
    # DuckDB cannot see how long a stream is. Left to choose, it may hold the counts in memory for a join.
    db.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    db.register("spelt" if owners else "counts", reader)
    if owners:
        db.execute(f"""
            CREATE TEMP VIEW counts AS
            SELECT vocabulary,
                   CASE WHEN list_contains({owners}, vocabulary)
                        THEN regexp_replace(value, '{POINT_ZERO}', '\\1') ELSE value END AS value,
                   sum(count)::BIGINT AS count
            FROM spelt GROUP BY 1, 2""")


class _Tokens:
    def __init__(self, feature: Tokens) -> None:
        self.feature = feature
        self.missing = 0
        self.lengths: Counter[int] = Counter()
        self.fields: set[int] = set()

    def update(self, column: pa.Array) -> tuple[pa.Array, np.ndarray]:
        found = count_tokens(self.feature, column)
        self.missing += found.missing
        if found.lengths is not None:
            lengths, rows = np.unique(found.lengths, return_counts=True)
            self.lengths.update(dict(zip(lengths.tolist(), rows.tolist(), strict=True)))
        if found.fields is not None:
            self.fields.update(found.fields.tolist())
        return found.values, found.counts

    def summary(self, rows: int) -> dict[str, Any]:
        lists = {"lengths": sorted(self.lengths.items()), "fields": sorted(self.fields)}
        return {"missing": self.missing / rows, **(lists if self.lengths else {})}


class _Numbers:
    def __init__(self, feature: Feature) -> None:
        self.feature = feature
        self.missing = 0
        self.hours_of_week: set[int] = set()
        self._random = np.random.default_rng(0)
        self._sample = np.empty(0)
        self._share_kept = 1.0

    def update(self, column: pa.Array) -> None:
        if isinstance(self.feature, Vector):
            vectors = column.flatten().to_numpy().reshape(-1, self.feature.dim).astype(np.float64)
            norms = np.sqrt(np.nansum(vectors**2, axis=1))
            numbers = np.where(np.isnan(vectors).all(axis=1), np.nan, norms)
        else:
            numbers = column.to_numpy()
        self.missing += int(np.isnan(numbers).sum())
        numbers = numbers.compress(np.isfinite(numbers))
        if isinstance(self.feature, Timestamp):
            self.hours_of_week.update(np.unique(numbers // 3600 % 168).astype(int).tolist())
        # Every number has the same chance to be in the sample; it halves whenever the sample is full.
        self._sample = np.concatenate([self._sample, self._thin(numbers, self._share_kept)])
        while len(self._sample) > 2 * SAMPLE_SIZE:
            self._sample, self._share_kept = self._thin(self._sample, 0.5), self._share_kept / 2

    def _thin(self, numbers: np.ndarray, share: float) -> np.ndarray:
        return numbers.compress(self._random.random(len(numbers), np.float32) < share)

    def sorted_sample(self) -> np.ndarray:
        return np.sort(self._sample)

    def summary(self, rows: int) -> dict[str, Any]:
        deciles = np.quantile(self._sample, np.linspace(0, 1, 11)).tolist() if len(self._sample) else []
        times = {"hours_of_week": sorted(self.hours_of_week)} if isinstance(self.feature, Timestamp) else {}
        return {"missing": self.missing / rows, "deciles": deciles, **times}
