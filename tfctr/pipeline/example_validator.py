"""ExampleValidator: what changed since the data that the published model learnt from."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfctr.pipeline.published import Published
from tfctr.preprocessing.statistics import Statistics
from tfctr.preprocessing.vocabulary import with_coverage
from tfctr.schema import Numeric, Schema

_SURGE = 0.2  # a change in a share of the rows that is worth a warning
_LABEL_SHIFT = 0.2  # relative


def example_validator(statistics: Statistics, schema: Schema, published: Published) -> list[str]:
    before, now = published.statistics, statistics.summary
    findings = [*filter(None, [_label_shift(before, now, schema)])]
    old_kinds = {feature.name: feature.kind for feature in published.schema.features}
    unseen = _unseen_shares(statistics, schema, published)
    unseen.pop(schema.group or "", None)  # Every day has requests of its own.
    for feature in schema.features:
        name = feature.name
        if old_kinds.get(name) != feature.kind:
            was = f"was {old_kinds[name]}" if name in old_kinds else "was no feature"
            findings.append(f'"{name}" {was}, and is now {feature.kind}.')
            continue
        old, new = before["features"][name], now["features"][name]
        if new["missing"] == 1 > old["missing"]:
            findings.append(f'"{name}" has gone empty. It was missing in {old["missing"]:.0%} of the rows.')
        elif abs(new["missing"] - old["missing"]) > _SURGE:
            findings.append(
                f'"{name}" is missing in {new["missing"]:.0%} of the rows, from {old["missing"]:.0%}.'
            )
        elif old["missing"] < 1 and old.get("whole_numbers") != new.get("whole_numbers"):
            kinds = ["other text", "whole numbers"]
            change = f"held {kinds[old['whole_numbers']]}, and now holds {kinds[new['whole_numbers']]}"
            findings.append(f'"{name}" has changed type: it {change}.')
        elif isinstance(feature, Numeric) and old["deciles"] and new["deciles"]:
            (low, median, high), (new_low, new_median, new_high) = old["deciles"][1::4], new["deciles"][1::4]
            if not (low <= new_median <= high and new_low <= median <= new_high):
                findings.append(f'"{name}" has shifted: its median is {new_median:g}, from {median:g}.')
        if name in unseen and unseen[name] > (usual := _expected_unseen(old)) + _SURGE:
            findings.append(
                f'{unseen[name]:.0%} of the values in "{name}" are unseen by the published model, '
                f"where about {usual:.0%} would be usual."
            )
    return findings


def _label_shift(before: dict[str, Any], now: dict[str, Any], schema: Schema) -> str | None:
    old, new = before["label_mean"], now["label_mean"]
    noise = 4 * before["label_deviation"] * math.sqrt(1 / before["rows"] + 1 / now["rows"])
    size = min(old, 1 - old) if schema.task == "binary" else before["label_deviation"]
    if before["label_deviation"] and abs(new - old) > max(noise, _LABEL_SHIFT * size):
        return f"The label's {'rate' if schema.task == 'binary' else 'mean'} is {new:.4g}, from {old:.4g}."
    return None


def _expected_unseen(old: dict[str, Any]) -> float:
    """Values too rare for the vocabulary show how often a new row brings one that is not in it."""
    return 1 - old.get("coverage", 1)


def _unseen_shares(statistics: Statistics, schema: Schema, published: Published) -> dict[str, float]:
    names = [feature.name for feature in schema.features]
    renumbered = np.array([names.index(f.name) if f.name in names else -1 for f in published.schema.features])
    known = pq.ParquetFile(published.assets / "vocabulary.parquet").read(["vocabulary", "value"])
    known = known.set_column(0, "vocabulary", pa.array(renumbered[known["vocabulary"].to_numpy()]))
    features = with_coverage(statistics, schema, known, published.fitted)["features"]
    return {name: 1 - found["coverage"] for name, found in features.items() if "coverage" in found}
