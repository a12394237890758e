"""Which lists of a sample are histories of another column's values, and which of those are parallel."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.features import column_names as names
from tfctr.features.base import Feature
from tfctr.features.profile import JUDGED_LISTS, Choice, evenly
from tfctr.features.sequence import Sequence
from tfctr.features.tokens import POINT_ZERO
from tfctr.values.columns import plain
from tfctr.values.faults import BadValues
from tfctr.values.ids import to_text


class _Values(NamedTuple):
    text: pa.Array  # distinct
    shares: np.ndarray

    @classmethod
    def of(cls, text: pa.Array) -> _Values:
        text = pc.replace_substring_regex(text.filter(pc.not_equal(text, "")), POINT_ZERO, r"\1")
        distinct, counts = pc.value_counts(text).flatten()
        return cls(distinct, counts.to_numpy() / max(len(text), 1))


def find_histories(
    choices: Mapping[str, Choice],
    sample: Mapping[str, pa.Array],
    told: Mapping[str, str],
    bags: Collection[str],
) -> dict[str, Choice]:
    """The choices that change. `told` maps the user's histories to a target, or to "". `bags` stay bags."""
    features: dict[str, Any] = {name: feature for name, (feature, _) in choices.items() if feature}
    lists = {
        name: Sequence.like(feature)
        for name, feature in features.items()
        if name in told
        or (name not in bags and feature.joined_by and not (feature.weighted or feature.is_whole_row))
    }
    if not lists:
        return {}
    targets = {name: _Values.of(to_text(plain(sample[name]))) for name, f in features.items() if f.is_id}
    rows = {name: _converted(feature, sample[name]) for name, feature in lists.items()}
    found: dict[str, Choice] = {}
    for name, feature in lists.items():
        if name not in told and feature.lengths(rows[name]).max(initial=0) < 2:
            continue
        target = told.get(name) or _likeliest_target(name, _Values.of(feature.split(rows[name])[0]), targets)
        if target and (target in lists or not getattr(features.get(target), "vocabulary", None)):
            raise InputError(f'--sequence {name}={target}: "{target}" must hold the candidate\'s id.')
        if target or name in told:
            reason = "as told" if name in told else f'lists of the values of "{target}"'
            found[name] = dataclasses.replace(feature, shares=target), reason
    leaders: list[str] = []
    for name in sorted(lists, key=lambda name: name not in found):
        own = lists[name].lengths(rows[name])
        parallel = (n for n in leaders if _are_parallel(own, lists[n].lengths(rows[n]), name in found))
        if leader := next((n for n in parallel if lists[n].separator == lists[name].separator), None):
            history, reason = found.get(name, (lists[name], "lists"))
            aligned: Any = history
            found[name] = (
                dataclasses.replace(aligned, aligned_with=leader),
                f'{reason}, parallel to "{leader}"',
            )
        elif name in found:
            leaders.append(name)
    return found


def _converted(feature: Feature, column: pa.Array) -> pa.Array:
    column = evenly(plain(column), JUDGED_LISTS)
    try:
        return feature.convert(column)
    except BadValues:  # Reading the rows will say which.
        return pa.repeat("", len(column))


def _likeliest_target(name: str, own: _Values, targets: Mapping[str, _Values]) -> str | None:
    scores = {}
    for target, other in targets.items():
        places = pc.index_in(own.text, other.text).fill_null(-1).to_numpy()
        mine, theirs = own.shares[places >= 0], other.shares[places[places >= 0]]
        by_name = names.name_one_thing(name, target)
        # In a sample of a large catalogue, most values occur once, and so in only one of the columns.
        alike = len(mine) > 1 and max(mine.sum(), theirs.sum()) >= (0.1 if by_name else 0.5)
        if alike and pc.ascii_is_decimal(own.text).true_count > len(own.text) / 2:
            # Any two columns of whole numbers overlap.
            same_range = len(mine) >= max(0.9 * max(len(own.text), len(other.text)), 30)
            is_history = names.names_a_history(name) and min(mine.sum(), theirs.sum()) >= 0.3
            alike = by_name or ((same_range or is_history) and not names.names_a_person(target))
        if alike:
            scores[target] = by_name + np.sqrt(mine * theirs).sum()
    return max(scores, key=scores.__getitem__, default=None)


def _are_parallel(own: np.ndarray, other: np.ndarray, is_history: bool) -> bool:
    """By their lengths. Some rows may differ, which reading then reports."""
    if not (both := own * other > 0).any():
        return False
    own, other = own[both], other[both]
    equal, by_chance = np.mean(own == other), np.mean(own == np.random.default_rng(0).permutation(other))
    return bool(equal > max(0.5 + by_chance / 2, by_chance + 0.1) or (is_history and equal >= 0.99))
