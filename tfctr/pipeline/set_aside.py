"""Which set-aside files a run leaves out, which it tries again, and when refusals show a lasting change."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfctr.serving.lineage import Lineage, SetAside

LASTING = 3  # refused days that agree with each other
_MOST_NAMED = 3
_ALIKE = 0.5  # the most that two log ratios may differ by
_SIGNIFICANT = 4  # standard deviations


def left_out(lineage: Lineage, given: Mapping[str, str], force: bool) -> list[SetAside]:
    """What a run leaves out at first. `given` has each file's name, by its digest.

    With a file that was mended, those that were refused beside it are tried again. A forced run takes in
    the refused days that agree with each other.
    """
    agreeing = agreeing_refusals(lineage)
    return [
        aside
        for aside in lineage.set_aside
        if not (force and len(agreeing) > 1 and aside in agreeing)
        and not (len(aside.parts) > 1 and aside in lineage.refused and _is_mended(aside, given))
    ]


def to_try_again(lineage: Lineage, force: bool, only_given: Collection[str] = ()) -> list[SetAside]:
    """What a run with nothing else new takes in: the last refusal or, if forced, the last rollback.

    `only_given` has the digests of a run's parts, if it was given nothing that is not set aside.
    """
    allowed = lineage.set_aside if force else lineage.refused
    if only_given:
        return [aside for aside in allowed if any(part.digest in only_given for part in aside.parts)]
    if pending := _since_published(lineage, lineage.refused):
        return [aside for aside in pending if aside.date == pending[-1].date]
    return _since_published(lineage, allowed)


def agreeing_refusals(lineage: Lineage) -> list[SetAside]:
    """The last refusal, and the others since the served model was published that differ from it alike."""
    pending = _since_published(lineage, lineage.refused)
    return [aside for aside in pending if aside is pending[-1] or _agree(aside.signs, pending[-1].signs)]


def note_refusals(lineage: Lineage, refusals: Sequence[SetAside]) -> None:
    """A day that is refused again replaces its earlier record."""
    lineage.clear_refusals([part for aside in refusals for part in aside.parts])
    lineage.refused += refusals


def describe_left_out(set_aside: Sequence[SetAside], found: Collection[str], folder: str) -> list[str]:
    """A warning that names those of the parts whose digests were `found`."""
    if not (present := [(p, aside) for aside in set_aside for p in aside.parts if p.digest in found]):
        return []
    return [
        f"Left out what is set aside: {names_of([part.name for part, _ in present])}. The latest reason: "
        f"{present[-1][1].reason} `tfctr versions {folder}` lists them, and its `--readmit` takes one back."
    ]


def names_of(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _MOST_NAMED
    return ", ".join(names[-_MOST_NAMED:]) + (f" and {more:,} more" if more > 0 else "")


def _since_published(lineage: Lineage, set_aside: Sequence[SetAside]) -> list[SetAside]:
    return [aside for aside in set_aside if lineage.served and aside.served == lineage.served.number]


def _is_mended(aside: SetAside, given: Mapping[str, str]) -> bool:
    return any(part.digest not in given and part.name in given.values() for part in aside.parts)


def _agree(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Signs are log ratios by name, or for the labels a z-score by id: see `evidence.profile`."""
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        if isinstance(one, Mapping):
            ids = one.keys() & other.keys()
            if sum(one[key] * other[key] for key in ids) > _SIGNIFICANT * math.sqrt(len(ids)):
                return True
        elif abs(one - other) < _ALIKE:
            return True
    return False
