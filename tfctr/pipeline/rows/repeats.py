"""Rows with the same features: whether they are separate events, copies of one event, or counted.

The labels tell. Separate events disagree about as often as any two rows do, and copies never disagree.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfctr.pipeline.rows.keys import COPY, Earlier, RowKeys

_COPIES, _EVENTS = 0.25, 0.6  # disagreement, as a share of what chance gives
MOST_COPIES = 8  # More rows with the same features are taken for separate events, unless all are as many.
_FEWEST_ROWS = 200  # distinct ones. A few may well be a small table whose labels follow a rule.
_ENOUGH = 10  # disagreements that chance would give
_TRIAL_PIECES = 50_000  # For --trials, that number for each label.
_PIECES, _PIECES_A_ROW = 1_000_000, 4  # Counted rows become at most the larger number of rows.

_BY_SIZE = """
    WITH by_label AS (SELECT identity, label, sum({size})::DOUBLE AS n FROM ({rows}) GROUP BY ALL),
    alike AS (SELECT sum(n) AS size, sum(n * (n - 1)) AS agreeing FROM by_label GROUP BY identity)
    SELECT size, count(*) AS sets, sum(1 - agreeing / (size * (size - 1))) AS disagreeing
    FROM alike WHERE size > 1 GROUP BY size"""
_CHANCE = "SELECT 1 - sum(n * n) / sum(n) ^ 2 FROM (SELECT sum({size})::DOUBLE AS n FROM keys GROUP BY label)"
REPEATED = "FROM keys WHERE identity IN (SELECT identity FROM again GROUP BY 1 HAVING count(*) > 1)"


class Repeats(NamedTuple):
    sizes: np.ndarray  # the numbers of times that the same features occur, from 2
    sets: np.ndarray  # how many sets of rows have each size
    disagreement: float  # how often two rows of a set differ in label, over chance. NaN if too few show it

    @classmethod
    def of(
        cls, keys: RowKeys, rows: str = REPEATED, size: str = "1", earlier: Earlier | None = None
    ) -> Repeats:
        """`rows` is SQL for the rows to look at, and `size` for how many events each stands for."""
        if not (found := keys.whole(_BY_SIZE.format(rows=rows, size=size), earlier=earlier)):
            return cls(np.empty(0), np.empty(0), np.nan)
        (sizes, sets, disagreeing), (chance,) = found, keys.one(_CHANCE.format(size=size))
        shown = sets @ (sizes - 1) * chance >= _ENOUGH
        return cls(sizes, sets, disagreeing.sum() / sets.sum() / chance if shown else np.nan)

    @property
    def are_events(self) -> bool:
        return self.disagreement >= _EVENTS

    @property
    def are_copies(self) -> bool:
        return self.disagreement < _COPIES and self.sets.sum() >= _FEWEST_ROWS

    @property
    def times_logged(self) -> int:
        """How many copies of each event the log has. Where that varies, the most that there may be."""
        if not self.are_copies:
            return 1
        times, total = int(self.sizes[np.argmax(self.sets)]), self.sets.sum()
        if self.sets[self.sizes % times == 0].sum() > 0.7 * total:
            return times
        # Large sets of all sizes are a narrow log's, whose labels follow a rule.
        return MOST_COPIES if self.sets[self.sizes <= MOST_COPIES].sum() > 0.9 * total else 1


def drop_copies(keys: RowKeys, times: int) -> None:
    """Keep one in `times` of the rows with the same features, evenly over their labels.

    Keeping one for each label would raise the click rate wherever some of them are separate events.
    """
    place = "row_number() OVER (PARTITION BY identity ORDER BY label, row) - 1 AS place"
    sql = f"SELECT row, identity, {place}, count(*) OVER (PARTITION BY identity) AS size {REPEATED}"
    for found in keys.query(sql):
        size, kept = found["size"], -(-found["size"] // times)
        step = found["place"] * kept + (found["identity"] >> 8).astype(np.int64) % size
        keys.splits[found["row"][(step + kept) // size == step // size]] = COPY


def events_a_piece(keys: RowKeys) -> tuple[float, float] | None:
    """If each weight counts the events with that row's features and label: how many to put in one row.

    As it is, such a row would take all of its clicks to one side of the split, and leave the others none.
    """
    whole, rows, events = keys.one("SELECT bool_and(weight = round(weight)), count(*), sum(weight) FROM keys")
    if not whole or events <= rows:
        return None
    (distinct,) = keys.one("SELECT count(DISTINCT (part, time, identity, label)) FROM keys")
    if distinct < 0.98 * rows or not Repeats.of(keys, "FROM keys", "weight").disagreement >= _COPIES:
        return None
    return (max(events / max(_PIECES, _PIECES_A_ROW * rows), 1.0),) * 2


def trials_a_piece(keys: RowKeys) -> tuple[float, float]:
    """The same for failures and for successes. Successes are rarer, so their pieces are finer."""
    rows, *events = keys.one("SELECT count(*), sum(weight * (1 - label)), sum(weight * label) FROM keys")
    failures, successes = (max(count / max(_TRIAL_PIECES, _PIECES_A_ROW * rows / 2), 1.0) for count in events)
    return failures, successes
