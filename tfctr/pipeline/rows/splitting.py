"""Which rows are for training, for validation and for the gate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfctr.errors import InputError
from tfctr.pipeline.rows.keys import COPY, GATE, TRAIN, VALIDATION, Keys, RowKeys, mix
from tfctr.pipeline.rows.repeats import MOST_COPIES, REPEATED, Repeats
from tfctr.pipeline.rows.times import period_of
from tfctr.schema import Schema
from tfctr.terminal import logger

GATE_EVERY = 50
_FEWEST_TO_VALIDATE, FEWEST_TO_GATE = 50, 1000

_NUMBERED = f"""
    SELECT row, identity, unit, time, row_number() OVER alike - 1 AS copy, first(row) OVER alike AS original,
           count(*) OVER (PARTITION BY identity) AS copies
    {REPEATED} WINDOW alike AS (PARTITION BY identity ORDER BY row)"""


class Cut(NamedTuple):
    above: float = np.inf  # A row whose draw is higher, or with `by_time` whose time is, validates.
    by_time: bool = False


def validation_rows(rows: int) -> int:
    """A tenth, up to 100,000. A small log gives up to a fifth, or its choices would follow the noise."""
    return int(min(max(rows // 10, 10_000), rows // 5, 100_000))


@dataclass(frozen=True)
class Splitter:
    """Validation rows are the latest or, with no time, those with the highest random draw.

    The gate's rows are chosen by their features alone, so that they stay the same whatever the seed, the
    order or the labels. Of identical rows, every 50th is the gate's. `by_group` keeps groups whole.
    """

    schema: Schema
    seed: int
    by_group: bool

    @property
    def gate_by_group(self) -> bool:
        """Not where the group is a feature, such as the user: no version would ever train on 1 user in 50."""
        is_feature = any(feature.name == self.schema.group for feature in self.schema.features)
        return self.by_group and (self.schema.objective.by_group or not is_feature)

    def split(self, keys: RowKeys, repeats: Repeats | None, validate: bool) -> Cut:
        """Divide the rows that are in use. `repeats` is None where each row is known to be its own event."""
        rows = keys.count(TRAIN)
        if self.by_group and rows >= _FEWEST_TO_VALIDATE:
            self._check_groups(keys)
        cut = self._cut(keys, rows) if validate and rows >= _FEWEST_TO_VALIDATE else Cut()
        gated = rows >= FEWEST_TO_GATE
        for batch in keys.batches():
            keys.splits[batch["row"]] = np.where(gated & self._is_gates(batch), GATE, self._side(batch, cut))
        if self.gate_by_group or (repeats and not len(repeats.sizes)):
            return cut
        # With one feature, keeping its rows together would validate only on values that were not trained on.
        may_be_copies = bool(repeats and not repeats.are_events and len(self.schema.features) > 1)
        for batch in keys.query(_NUMBERED):
            # A copy of a row would give that row's label away, so the two stay on one side.
            is_copy = may_be_copies & (batch["copies"] <= MOST_COPIES) & (batch["copy"] > 0)
            sides = self._side({**batch, "row": np.where(is_copy, batch["original"], batch["row"])}, cut)
            held_out = gated & self._is_gates(batch, np.where(is_copy, 0, batch["copy"]))
            keys.splits[batch["row"]] = np.where(held_out, np.where(is_copy, COPY, GATE), sides)
        return cut

    def _is_gates(self, batch: Keys, copy: np.ndarray | int = 0) -> np.ndarray:
        """`copy` counts the earlier rows with the same features. Changing the rule breaks the gate."""
        if self.gate_by_group:
            return batch["unit"] % GATE_EVERY == 0
        return (batch["identity"] % GATE_EVERY + np.asarray(copy, np.uint64) + 1) % GATE_EVERY == 0

    def _cut(self, keys: RowKeys, rows: int) -> Cut:
        first, last = period_of(keys) if self.schema.time else (0.0, 0.0)
        if self.schema.time and first == last:
            logger.info("All rows have the same time, so validation rows are drawn at random.")
        top, least, count = np.empty(0), np.inf, validation_rows(rows)
        for batch in keys.batches():
            values = batch["time"].clip(first, last) if first < last else self._draws(batch)
            top, least = np.sort(np.concatenate([top, values]))[-count:], values.min(initial=least)
        # Rows that tie stay together, and the earliest are always left to train on.
        return Cut(max(np.nextafter(top[0], -np.inf), least), first < last)

    def _side(self, batch: Keys, cut: Cut) -> np.ndarray:
        return np.where((batch["time"] if cut.by_time else self._draws(batch)) > cut.above, VALIDATION, TRAIN)

    def _draws(self, batch: Keys) -> np.ndarray:
        units = batch["unit" if self.by_group else "row"]
        return mix(units.view(np.uint64) ^ mix(np.array([self.seed + 1], np.uint64))) / 2.0**64

    def _check_groups(self, keys: RowKeys) -> None:
        column = f'--group column "{self.schema.group}"'
        advice = "Name the column of the request, query or user."
        if keys.one("SELECT min(unit) = max(unit) FROM keys")[0]:
            raise InputError(
                f"The {column} has the same value in every row. A group stays whole, so no row could be set "
                f"aside to validate on. {advice}"
            )
        if self.schema.objective.by_group and keys.one("SELECT count(DISTINCT unit) = count(*) FROM keys")[0]:
            raise InputError(
                f"The {column} has another value in each row, so there is nothing to rank. {advice}"
            )
