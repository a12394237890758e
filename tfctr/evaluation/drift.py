"""How the columns of new rows differ from those that the published model was trained on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.evaluation.evidence import Finding
from tfctr.features.base import Feature
from tfctr.preprocessing.statistics import Statistics
from tfctr.preprocessing.vocabulary import default_min_count, with_coverage
from tfctr.saved_model.published import Published
from tfctr.schema import Schema

Column = Mapping[str, Any]  # one feature's statistics
_SURGE, _EMPTIED = 0.2, 0.5  # changes in a share of the rows that are worth a warning, and a refusal
_RESCALED = 5  # times
_FEWEST_ROWS = 50
_MANY_VALUES = 31  # A column with fewer, such as a weekday, may have one value a day.
_KEPT = ("missing", "deciles", "distinct", "whole_numbers", "unseen")


def describe_columns(
    statistics: Statistics, schema: Schema, published: Published | None = None
) -> dict[str, Column]:
    """Each feature's statistics, with the share of its values that a published model has no row for."""
    features = statistics.summary["features"]
    if published:
        names, encoder = [feature.name for feature in schema.features], published.predictor.encoder
        renumbered = np.array([names.index(feature.name) for feature in published.schema.features])
        known = pa.table(
            {
                "vocabulary": renumbered[encoder.entries["vocabulary"].to_numpy()],
                "value": encoder.entries["value"],
            }
        )
        features = with_coverage(statistics, schema, known, {**features, **encoder.fitted})["features"]
    columns: dict[str, Column] = {}
    for name, found in features.items():
        found = {**found, "unseen": 1 - found["coverage"]} if "coverage" in found else found
        columns[name] = {key: found[key] for key in _KEPT if key in found}
    return columns


def column_findings(
    columns: Mapping[str, Column], rows: int, schema: Schema, published: Published
) -> Iterator[Finding]:
    """A column must differ both from all of the model's rows and from the newest of them."""
    for feature in published.schema.features if rows >= _FEWEST_ROWS else ():
        whole, newest = (
            published.statistics["features"].get(feature.name),
            published.newest_columns.get(feature.name),
        )
        if not whole:
            continue
        new = columns[feature.name]
        findings = [_change(feature, old, new, rows) for old in (whole, newest) if old]
        if len(changes := [finding for finding in findings if finding]) == len(findings):
            yield min(changes, key=lambda finding: bool(finding.signs))  # the milder
        if "unseen" in new and feature.name != schema.group:  # Every day has requests of its own.
            usual = max(_expected_unseen(feature, published), (newest or {}).get("unseen", 0))
            if new["unseen"] > usual + _SURGE:
                yield Finding(
                    f'{new["unseen"]:.0%} of the values in "{feature.name}" are unseen by the published '
                    f"model, where about {usual:.0%} would be usual.",
                    {},
                )


def _change(feature: Feature, old: Column, new: Column, rows: int) -> Finding | None:
    name, was_filled = feature.name, 1 - old["missing"]
    if new["missing"] == 1 and rows * was_filled >= _FEWEST_ROWS / 2:
        text = f'"{name}" has gone empty. It was missing in {old["missing"]:.0%} of the rows.'
        return Finding(text, {f"{name} is empty": 0} if was_filled > _SURGE / 4 else {})
    if abs(surge := new["missing"] - old["missing"]) > _SURGE:
        text = f'"{name}" is missing in {new["missing"]:.0%} of the rows, from {old["missing"]:.0%}.'
        return Finding(text, {f"{name} is empty": 0} if surge > _EMPTIED else {})
    if rows * (1 - new["missing"]) < _FEWEST_ROWS or not was_filled or feature.always_drifts:
        return None
    if _is_constant(new) and _is_varied(old):
        return Finding(f'"{name}" has the same value in every row.', {f"{name} is constant": 0})
    if old.get("whole_numbers") != new.get("whole_numbers"):
        kinds = ["other text", "whole numbers"]
        change = f"held {kinds[old['whole_numbers']]}, and now holds {kinds[new['whole_numbers']]}"
        return Finding(f'"{name}" has changed type: it {change}.', {})
    if not (old.get("deciles") and new.get("deciles")):
        return None
    before, now = (np.array(column["deciles"][1:-1]) for column in (old, new))
    ratios = np.abs(now[before * now != 0] / before[before * now != 0])
    if len(ratios) and abs(scale := math.log(np.median(ratios))) > math.log(_RESCALED):
        times = np.format_float_positional(math.exp(scale), 2, fractional=False, trim="-")
        text = f'"{name}" has another scale: its values are {times} times what they were.'
        return Finding(text, {f"{name} is rescaled": scale})
    if feature.is_amount and not (before[0] <= now[4] <= before[-1] and now[0] <= before[4] <= now[-1]):
        return Finding(f'"{name}" has shifted: its median is {now[4]:g}, from {before[4]:g}.', {})
    return None


def _is_constant(column: Column) -> bool:
    return column.get("distinct") == 1 or len(set(column.get("deciles", ()))) == 1


def _is_varied(column: Column) -> bool:
    return column.get("distinct", 0) > _MANY_VALUES or len(set(column.get("deciles", ()))) > 8


def _expected_unseen(feature: Feature, published: Published) -> float:
    """Good and Turing's estimate: the share of rows whose value is in no vocabulary made without them."""
    encoder, statistics = published.predictor.encoder, published.statistics
    covered = statistics["features"][feature.name].get("coverage", 1)
    owner = encoder.entries["vocabulary"].to_numpy() == published.schema.features.index(feature)
    counts = encoder.entries["count"].to_numpy()[owner]
    least = getattr(feature, "min_count", None) or default_min_count(statistics["rows"])
    return 1 - covered * (1 - counts[counts <= least].sum() / max(counts.sum(), 1))
