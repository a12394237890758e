"""One streaming pass over a log: value counts beyond memory, and a sample of its numbers."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfctr import database
from tfctr.data import LABEL, TIME, WEIGHT
from tfctr.distributed.workers import Workers
from tfctr.errors import InputError
from tfctr.features.base import Counted, Feature
from tfctr.features.tokens import POINT_ZERO, WholeNumberCheck
from tfctr.preprocessing.counting import COUNTS, add_up
from tfctr.schema import Schema
from tfctr.tasks.label import Label, by_label, label_array

FORMAT_VERSION = 1
_BATCHES_A_TASK = 4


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

    def counted(self, feature: Feature) -> Counted:
        return Counted(self.rows, self.of(feature), self._samples[feature.name])

    @cached_property
    def _samples(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / "samples.npz") as samples:
            return dict(zip(self.summary["features"], samples.values(), strict=True))

    def register_counts(self, db: Any, fitted: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        """Offer the counts to one DuckDB query, as `counts`, spelt as the `fitted` encoder looks ids up.

        That may be yesterday's, which decided on other rows whether `12345.0` is `12345`.
        """
        _register_counts(db, self.counts_file, self.summary["features"], fitted or self.summary["features"])


class _LabelCounter:
    """Over the rows that the label's output trains on."""

    def __init__(self, label: Label) -> None:
        self.label, self._sums, self._lowest, self._highest = label, np.zeros(5), np.inf, -np.inf
        self.all_weights = 0.0

    def update(self, batch: pa.RecordBatch) -> None:
        weights = batch[WEIGHT].to_numpy() if WEIGHT in batch.schema.names else np.ones(len(batch))
        own = self.label.of({"labels": label_array(batch[LABEL]), "weights": weights}, given_parent=True)
        self.all_weights += weights.sum(dtype=float)
        labels, weights = own["labels"].astype(np.float64), own["weights"]
        self._sums += [
            len(labels),
            *(x.sum(dtype=float) for x in (labels, labels**2, weights, weights * labels)),
        ]
        self._lowest, self._highest = labels.min(initial=self._lowest), labels.max(initial=self._highest)

    def merge(self, other: _LabelCounter) -> None:
        self._sums, self.all_weights = self._sums + other._sums, self.all_weights + other.all_weights
        self._lowest, self._highest = min(self._lowest, other._lowest), max(self._highest, other._highest)

    def result(self) -> dict[str, Any]:
        mean, mean_square, weight_mean, weighted_mean = self._sums[1:] / (self._sums[0] or 1)
        return {
            "label_mean": mean,
            "label_deviation": max(mean_square - mean**2, 0.0) ** 0.5,
            "label_range": [self._lowest, self._highest] if self._sums[0] else None,
            "weighted_label_mean": weighted_mean / weight_mean if weight_mean else mean,
        }


class _Counters:
    """All that a pass finds but the ids' counts, which may not fit in memory."""

    def __init__(self, schema: Schema) -> None:
        self.features = {feature.name: feature.counter() for feature in schema.features}
        names = list(self.features)
        self._owner_of = {feature.name: names.index(feature.vocabulary) for feature in schema.with_vocabulary}
        self._counted = {owner for owner in self._owner_of.values() if names[owner] in schema.unhashed}
        self.whole = {owner: WholeNumberCheck() for owner in self._owner_of.values()}
        self.rows, self.latest, self.labels = 0, -np.inf, list(map(_LabelCounter, schema.objective.labels))

    def update(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Gives the batch's COUNTS."""
        self.rows += len(batch)
        for label in self.labels if LABEL in batch.schema.names else ():
            label.update(batch)
        if TIME in batch.schema.names:
            self.latest = float(batch[TIME].to_numpy().max(initial=self.latest))
        for name, counter in self.features.items():
            found = counter.update(batch[name])
            if (owner := self._owner_of.get(name)) is not None:
                self.whole[owner].update(found.values)
                if owner in self._counted:
                    owners = np.full(len(found.values), owner, np.int32)
                    yield pa.record_batch([owners, found.values, found.counts], schema=COUNTS)

    def merge(self, other: _Counters) -> None:
        self.rows, self.latest = self.rows + other.rows, max(self.latest, other.latest)
        for ours, theirs in zip(self._parts, other._parts, strict=True):
            ours.merge(theirs)

    @property
    def _parts(self) -> list[Any]:
        return [*self.features.values(), *self.whole.values(), *self.labels]


def _count_apart(schema: Schema, batches: Sequence[pa.RecordBatch]) -> Iterator[tuple[_Counters, pa.Table]]:
    """On a worker, which also adds its batches' counts up."""
    counters = _Counters(schema)
    counts = pa.Table.from_batches([part for batch in batches for part in counters.update(batch)], COUNTS)
    summed = counts.group_by(COUNTS.names[:2], use_threads=False).aggregate([("count", "sum")])
    yield counters, summed.rename_columns(COUNTS.names)


def compute_statistics(
    batches: Iterable[pa.RecordBatch], schema: Schema, folder: Path, workers: Workers | None = None
) -> Statistics:
    found, partial_counts, batches = _Counters(schema), folder / "partial-counts.arrow", iter(batches)
    with pa.ipc.new_stream(str(partial_counts), COUNTS) as writer:
        if workers:
            groups = iter(lambda: list(itertools.islice(batches, _BATCHES_A_TASK)), [])
            for own, counts in workers.map(functools.partial(_count_apart, schema), groups):
                found.merge(own)
                writer.write_table(counts)
        for batch in batches:
            for counts in found.update(batch):
                writer.write_batch(counts)
    counters, names, whole, rows, labels = (
        found.features,
        list(found.features),
        found.whole,
        found.rows,
        found.labels,
    )
    if not rows:
        raise InputError("There are no rows to learn from.")

    features = {name: counter.result(rows) for name, counter in counters.items()}
    for owner, check in whole.items():
        features[names[owner]] |= {"whole_numbers": check.holds, "point_zero": check.point_zero}
    distinct = _merge_counts(partial_counts, features, folder)
    for owner in whole:
        features[names[owner]]["distinct"] = distinct.get(owner, 0)
    summary = {
        "format_version": FORMAT_VERSION,
        "rows": rows,
        **by_label({own.label.name: own.result() for own in labels}),
        "weight_mean": labels[0].all_weights / rows,
        "latest_time": found.latest if found.latest > -np.inf else None,
        "features": features,
    }
    (folder / "statistics.json").write_text(json.dumps(summary), encoding="utf-8")
    np.savez(folder / "samples.npz", *(np.sort(counter.sample) for counter in counters.values()))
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
