"""Finding a column that gives the label away."""

from __future__ import annotations

import dataclasses
import math
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data import LABEL
from tfctr.data.reservoir import Reservoir
from tfctr.errors import InputError
from tfctr.features.base import Feature
from tfctr.features.profile import JUDGED_LISTS, evenly
from tfctr.metrics import auc
from tfctr.names import shorten
from tfctr.schema import Schema
from tfctr.tasks.label import Label, label_array
from tfctr.values.columns import plain
from tfctr.values.numbers import matches

_SAMPLE_ROWS, _MOST_NEGATIVES = 10_000, 200_000
_LEAST_ROWS = 10
_STRONG = 0.95  # Held-out AUC, or share of the variance explained, from one column alone.
_NO_LOG_LOSS, _NO_SQUARED_ERROR = 0.1, 0.01  # As shares of a constant's.
_STRAYS = 0.02  # Of the negatives that chance would give. Not 0: a few purchases follow no click.
_UNSET_VALUES = 5  # With more usual values than these, a column holds ids, and one user may click on all.
_BY_CHANCE = 1e-7
_ALWAYS, _SELDOM = 0.98, 0.25  # shares of the rows


class Leak(NamedTuple):
    column: str
    finding: str  # A sentence.
    certain: bool  # Otherwise the column is merely strong.


class _Labels(NamedTuple):
    values: np.ndarray
    weights: np.ndarray  # How many of the log's rows each sampled one stands for.
    fitted: np.ndarray  # Which rows a value's mean label is taken from. The others are held out.


def find_leaks(batches: Iterable[pa.RecordBatch], schema: Schema) -> list[Leak]:
    """The features that alone predict the label almost perfectly, or are set only where it is above 0."""
    samples, found = [_Sample(label) for label in schema.objective.labels], dict[str, Leak]()
    for batch in batches:
        for sample in samples:
            sample.add(batch)
    for sample in samples:
        label = sample.label
        own = (
            dataclasses.replace(schema, label=label.name, task=label.task.name, nested=None)
            if label.name
            else schema
        )
        for leak in _leaks_in(*drawn, own) if (drawn := sample.drawn()) else ():
            if leak.column not in found or leak.certain > found[leak.column].certain:
                found[leak.column] = leak
    return list(found.values())


def _leaks_in(rows: pa.Table, weights: np.ndarray, schema: Schema) -> Iterator[Leak]:
    fitted = np.random.default_rng(0x1EA4).random(len(rows)) < 0.5
    labels = _Labels(np.asarray(rows[LABEL], np.float64), weights, fitted)
    for feature in schema.features:
        if feature.name in rows.column_names and not feature.is_whole_row:
            column = plain(rows[feature.name])
            values = _as_numbers(feature, column)
            if leak := (
                _matches_only_for_positives(feature, rows, labels)
                or _set_only_for_positives(feature, values, labels, schema)
                or _lists_an_outcome(feature, column, labels, schema)
                or _predicts_alone(feature, values, labels, schema)
            ):
                yield leak


def stop_or_warn(leaks: Sequence[Sequence], schema: Schema, guessed: Collection[str]) -> list[str]:
    """The warnings. A certain leak raises if it is among the features that inference `guessed`."""
    found = [Leak(*leak) for leak in leaks]
    if stops := [leak for leak in found if leak.certain and leak.column in guessed]:
        names, them = ",".join(leak.column for leak in stops), "them" if stops[1:] else "it"
        keep = _how_to_keep([schema[leak.column] for leak in stops])
        raise InputError(
            "\n".join(leak.finding for leak in stops)
            + "\nA column that is known only after the event gives the label away. No request has it."
            + f"\nTo drop {them}, pass --ignore {shlex.quote(names)}. To keep {them}, pass {keep}."
        )
    return [
        f"{leak.finding} If it is known only after the event, pass --ignore {leak.column}." for leak in found
    ]


def _how_to_keep(features: Sequence[Feature]) -> str:
    by_option = defaultdict(list)
    for feature in features:
        by_option[feature.option or "--categorical"].append(feature.name)
    options = " ".join(f"{option} {shlex.quote(','.join(names))}" for option, names in by_option.items())
    if all(feature.option for feature in features):
        return options
    # No option names a timestamp or a vector.
    return f"the file from `tfctr inspect DATA --output schema.toml` as --schema, or {options}"


class _Sample:
    """Positives and negatives are sampled apart, so that no rare click is lost."""

    def __init__(self, label: Label) -> None:
        self.label, self._positives, self._negatives = label, Reservoir(_SAMPLE_ROWS), Reservoir(_SAMPLE_ROWS)

    def add(self, batch: pa.RecordBatch) -> None:
        labels = label_array(batch[LABEL]) if LABEL in batch.schema.names else np.ones(len(batch))
        counts, own = self.label.rows(labels), np.nan_to_num(self.label.part(labels))
        batch = batch.select([name for name in batch.schema.names if name != LABEL]).append_column(
            LABEL, pa.array(own)
        )
        self._positives.add(batch, counts & (own > 0))
        negative = counts & (own <= 0)
        # The rarer the clicks, the more negatives it takes to see that a column is never set in them.
        odds = (self._negatives.seen + negative.sum()) / max(self._positives.seen, 1)
        self._negatives.size = int(np.clip(100 * odds, _SAMPLE_ROWS, _MOST_NEGATIVES))
        self._negatives.add(batch, negative)

    def drawn(self) -> tuple[pa.Table, np.ndarray] | None:
        """The rows, and their weights."""
        held = [
            (b, 1 / sample.share) for sample in (self._positives, self._negatives) for b in sample.batches()
        ]
        if not held:
            return None
        weights = np.concatenate([np.full(len(batch), weight) for batch, weight in held])
        return pa.Table.from_batches([batch for batch, _ in held]), weights


def _matches_only_for_positives(feature: Feature, rows: pa.Table, labels: _Labels) -> Leak | None:
    """A history that was saved after the click holds the clicked item."""
    positive, matched = labels.values > 0, feature.matched_rows(rows)
    if not matched or positive.sum() < 2 * _LEAST_ROWS:
        return None
    if positive.all():  # Other rows' histories stand for the negatives.
        others = rows[feature.name].take(np.random.default_rng(0).permutation(len(rows)))
        usual = feature.matched_rows(rows.drop_columns(feature.name).append_column(feature.name, others))
    else:
        usual = {says: holds[~positive] for says, holds in matched.items()}
    for says, holds in matched.items():
        if (among := holds[positive].mean()) >= _ALWAYS and (elsewhere := usual[says].mean()) <= _SELDOM:
            finding = f'Column "{feature.name}" {says} in {among:.0%} of the positive rows'
            finding += f", and in {elsewhere:.0%} of the others."
            return Leak(feature.name, finding, certain=True)
    return None


def _as_numbers(feature: Feature, column: pa.Array) -> np.ndarray:
    """One number for each of a column's values: an id's code, or a vector's sum."""
    if feature.is_text:
        return column.dictionary_encode().indices.to_numpy()
    return feature.to_numpy(column).reshape(len(column), -1).sum(axis=1)


def _set_only_for_positives(
    feature: Feature, values: np.ndarray, labels: _Labels, schema: Schema
) -> Leak | None:
    """A value is unset if it is missing or is one of the negatives' usual few, such as 0, -1 or "shown"."""
    negative = labels.values <= 0
    distinct, counts = np.unique(values[negative & ~np.isnan(values)], return_counts=True)
    order = np.argsort(-counts)
    usual = distinct[order[counts[order] >= 0.01 * negative.sum()]]
    for unset, says in ((usual[:1], "is set"), (usual[:_UNSET_VALUES], "has values that occur")):
        if where := _only_for_positives(~np.isnan(values) & ~np.isin(values, unset), labels, schema):
            return Leak(feature.name, f'Column "{feature.name}" {says} {where}.', certain=True)
    return None


def _lists_an_outcome(feature: Feature, column: pa.Array, labels: _Labels, schema: Schema) -> Leak | None:
    """Such as "buy" among a row's events. The lists may all differ, so that no whole one shows it."""
    if not feature.joined_by or feature.weighted:
        return None
    positive = labels.values > 0
    if not (positive.any() and (~positive).any()):
        return None
    among, elsewhere = (_item_shares(column, rows, feature.joined_by) for rows in (positive, ~positive))
    # A rarer value may be in the history of one user who clicks on everything.
    common = [item for item, share in among.items() if share >= 0.1]
    if not common:
        return None
    item = min(common, key=lambda item: (elsewhere.get(item, 0), -among[item]))
    gap = re.escape(feature.joined_by)
    holds = matches(column, rf"(?:^|{gap})\s*{re.escape(item)}\s*(?:$|{gap})")
    if not (where := _only_for_positives(holds, labels, schema)):
        return None
    return Leak(feature.name, f'Column "{feature.name}" holds "{shorten(item)}" {where}.', certain=True)


def _item_shares(column: pa.Array, chosen: np.ndarray, separator: str) -> dict[str, float]:
    """Each value's count per list, in some of the chosen rows."""
    lists = column.take(evenly(pa.array(np.flatnonzero(chosen)), JUDGED_LISTS))
    counted = pc.value_counts(pc.ascii_trim_whitespace(pc.split_pattern(lists, separator).flatten()))
    items, counts = (part.to_pylist() for part in counted.flatten())
    return {item: count / len(lists) for item, count in zip(items, counts, strict=True) if item}


def _only_for_positives(chosen: np.ndarray, labels: _Labels, schema: Schema) -> str | None:
    """Words such as 'only where "click" is 1', if that is true of the chosen rows beyond chance."""
    positive = labels.values > 0
    rate = np.average(positive, weights=labels.weights)
    hits, misses = int((chosen & positive).sum()), int((chosen & ~positive).sum())
    if not hits or schema.classes or rate >= (1 if schema.objective.has_classes else 0.5):
        return None
    if np.average(~positive[chosen], weights=labels.weights[chosen]) > _STRAYS * (1 - rate):
        return None
    if _log_chance(hits, misses, positive.mean()) > math.log(_BY_CHANCE):
        return None
    only, value = "almost only" if misses else "only", "1" if schema.objective.has_classes else "above 0"
    return f'{only} where "{schema.label}" is {schema.positive or value}'


def _log_chance(hits: int, misses: int, rate: float) -> float:
    """Chernoff's bound on the chance of so many positives among rows that were picked blindly."""
    rows = hits + misses
    if hits <= rate * rows:
        return 0.0
    return sum(n * math.log(share * rows / n) for n, share in ((hits, rate), (misses, 1 - rate)) if n)


def _predicts_alone(feature: Feature, values: np.ndarray, labels: _Labels, schema: Schema) -> Leak | None:
    """Judged on held-out rows, so ids that never repeat look no better than chance."""
    truth, weights = labels.values[~labels.fitted], labels.weights[~labels.fitted]
    classes, counts = np.unique(truth, return_counts=True)
    binary = len(np.unique(labels.values)) == 2
    if len(truth) < 2 * _LEAST_ROWS or len(classes) < 2 or (binary and counts.min() < _LEAST_ROWS):
        return None
    keys = values if feature.is_text else _bins(values, labels, 32 if binary else 256)
    if binary:
        truth = truth == classes[1]
        guesses = _mean_labels(keys, labels._replace(values=labels.values == classes[1]), prior_rows=1)
        left = _log_loss(truth, guesses, weights) / _log_loss(
            truth, np.average(truth, weights=weights), weights
        )
        measure, score, certain = "AUC", auc(truth, guesses), left <= _NO_LOG_LOSS
    else:
        errors = _mean_labels(keys, labels, prior_rows=1e-6) - truth
        left = np.average(errors**2, weights=weights) / np.cov(truth, aweights=weights, ddof=0)
        if not feature.is_text and np.isfinite(values).all() and np.ptp(values):
            left = min(left, 1 - np.corrcoef(values, labels.values)[0, 1] ** 2)  # Bins blur a long tail.
        measure, score, certain = "R²", 1 - left, left <= _NO_SQUARED_ERROR
    finding = (
        f'Column "{feature.name}" alone predicts "{schema.label}" almost perfectly '
        f"({measure} {score:.3f} on held-out rows)."
    )
    return Leak(feature.name, finding, bool(certain)) if certain or score >= _STRONG else None


def _mean_labels(keys: np.ndarray, labels: _Labels, prior_rows: float) -> np.ndarray:
    """For each held-out row, the mean label of the fitted rows with its key, drawn towards that of all."""
    weights = labels.weights * labels.fitted
    sums, counts = np.bincount(keys, weights * labels.values), np.bincount(keys, weights)
    prior = prior_rows * labels.weights.min()
    overall = np.average(labels.values, weights=labels.weights)
    return ((sums + prior * overall) / (counts + prior))[keys[~labels.fitted]]


def _log_loss(truth: np.ndarray, chances: np.ndarray | float, weights: np.ndarray) -> float:
    return float(np.average(-np.log(np.where(truth, chances, 1 - chances)), weights=weights))


def _bins(values: np.ndarray, labels: _Labels, most: int) -> np.ndarray:
    """Quantile bins, also of the rare class alone. A frequent value, and NaN, each get a bin of their own."""
    known = labels.fitted & np.isfinite(values)
    groups = [values[known], values[known & (labels.values == labels.values.max())]]
    quantiles = [
        np.quantile(g, np.linspace(0, 1, min(most + 1, len(g) // 8 + 2)), method="nearest")
        for g in groups
        if len(g)
    ]
    edges = np.unique(np.concatenate([[], *quantiles]))
    distinct, counts = np.unique(values[known], return_counts=True)
    frequent = np.isin(values, np.intersect1d(edges, distinct[counts > 1]))
    keys = 2 * np.searchsorted(edges, values, "right") - frequent
    return np.where(np.isnan(values), 2 * len(edges) + 1, keys)
