"""Which rows are for training, for validation and for the gate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfctr.data import GROUP, TIME, database
from tfctr.errors import InputError
from tfctr.preprocessing.strings import fingerprint_column
from tfctr.schema import Schema, Tokens, Vector
from tfctr.terminal import logger

TRAIN, VALIDATION, GATE, TOO_RECENT = range(4)
GATE_EVERY = 50
_FEWEST_TO_VALIDATE, FEWEST_TO_GATE = 50, 1000
KEYS = pa.schema(
    [("row", pa.int64()), ("identity", pa.uint64()), ("draw", pa.float64()), ("time", pa.float64())]
)
_Query = Callable[..., list[np.ndarray]]  # from SQL about the table `keys`, and its parameters, to columns


class AllTooRecentError(InputError):
    """--label-delay leaves no row."""


class Plan(NamedTuple):
    """The cut-offs between the splits."""

    newest: float  # A later row is too recent for its label.
    gate: np.ndarray  # the numbers of the gate's rows, in order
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
    def _gate_by_group(self) -> bool:
        """Not where the group is a feature, such as the user: no version would ever learn 1 user in 50."""
        is_feature = any(feature.name == self.schema.group for feature in self.schema.features)
        return self.by_group and (self.schema.task == "ranking" or not is_feature)

    def keys(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        rows = np.arange(first_row, first_row + len(batch))
        whole = self._gate_by_group
        identity = fingerprint_column(batch[GROUP]).view(np.uint64) if whole else self._identity(batch)
        return pa.record_batch([rows, identity, self._draws(batch, rows), _times(batch)], schema=KEYS)

    def plan(self, keys_file: Path, validate: bool, label_delay: float | None) -> Plan:
        with database.connect(memory_limit="256MB", spill=keys_file.parent / "spill") as db:

            def query(sql: str, *values: Any) -> list[np.ndarray]:
                with pa.OSFile(str(keys_file)) as file:
                    db.register("keys", pa.ipc.open_stream(file))
                    return [
                        column.to_numpy() for column in db.sql(sql, params=values).to_arrow_table().columns
                    ]

            (newest,) = query("SELECT max(time) FROM keys")[0] - (label_delay or 0)
            usable = "FROM keys WHERE time <= ?"
            (rows,), (oldest,), (latest,) = query(f"SELECT count(*), min(time), max(time) {usable}", newest)
            if not rows:
                raise AllTooRecentError(
                    "--label-delay leaves no rows: all of them are within that time of the latest. "
                    "Add older rows, or shorten it."
                )
            if self.by_group and rows >= _FEWEST_TO_VALIDATE:
                self._check_groups(query)
            gate = self._gate_rows(query) if rows >= FEWEST_TO_GATE else np.empty(0, np.int64)
            if not validate or rows < _FEWEST_TO_VALIDATE:
                return Plan(newest, gate)
            by_time = bool(oldest < latest)
            if self.schema.time and not by_time:
                logger.info("All rows have the same time, so validation rows are drawn at random.")
            key = "time" if by_time else "draw"
            (top,) = query(f"SELECT {key} {usable} ORDER BY 1 DESC LIMIT {validation_rows(rows)}", newest)
            (least,) = query(f"SELECT min({key}) {usable}", newest)[0]
        # Rows that tie stay together, and the earliest are always left to train on.
        return Plan(newest, gate, max(np.nextafter(top[-1], -np.inf), least), by_time)

    def assign(self, batch: pa.RecordBatch, first_row: int, plan: Plan) -> np.ndarray:
        rows, times = np.arange(first_row, first_row + len(batch)), _times(batch)
        keys = times if plan.by_time else self._draws(batch, rows)
        splits = np.where(keys > plan.above, VALIDATION, TRAIN).astype(np.uint8)
        splits[plan.gate[slice(*np.searchsorted(plan.gate, [rows[0], rows[-1] + 1]))] - first_row] = GATE
        splits[times > plan.newest] = TOO_RECENT
        return splits

    def _check_groups(self, query: _Query) -> None:
        """A group has one draw, so draws tell the groups apart."""
        column = f'--group column "{self.schema.group}"'
        advice = "Name the column of the request, query or user."
        if query("SELECT min(draw) = max(draw) FROM keys")[0].item():
            raise InputError(
                f"The {column} has the same value in every row. A group stays whole, so no row could be set "
                f"aside to validate on. {advice}"
            )
        if (
            self.schema.task == "ranking"
            and query("SELECT count(DISTINCT draw) = count(*) FROM keys")[0].item()
        ):
            raise InputError(
                f"The {column} has another value in each row, so there is nothing to rank. {advice}"
            )

    def _gate_rows(self, query: _Query) -> np.ndarray:
        copy = "0" if self._gate_by_group else "row_number() OVER (PARTITION BY identity ORDER BY row)"
        numbered = f"SELECT row, identity % {GATE_EVERY} + {copy} AS turn FROM keys"
        return query(f"SELECT row FROM ({numbered}) WHERE turn % {GATE_EVERY} = 0 ORDER BY row")[0]

    def _draws(self, batch: pa.RecordBatch, rows: np.ndarray) -> np.ndarray:
        units = fingerprint_column(batch[GROUP]) if self.by_group else rows
        return _mix(units.view(np.uint64) ^ _mix(np.array([self.seed + 1], np.uint64))) / 2.0**64

    def _identity(self, batch: pa.RecordBatch) -> np.ndarray:
        identity = np.zeros(len(batch), np.uint64)
        for feature in sorted(self.schema.features, key=lambda feature: feature.name):
            column = batch[feature.name]
            if isinstance(feature, Tokens):
                bits = fingerprint_column(column)
            else:
                numbers = (
                    column.flatten().to_numpy()[:: feature.dim] if isinstance(feature, Vector) else column
                )
                bits = np.fmax(np.asarray(numbers, np.float64), -np.inf)  # NaN has many bit patterns.
            identity = (identity ^ identity >> 32 ^ bits.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        return _mix(identity)


def _times(batch: pa.RecordBatch) -> np.ndarray:
    return batch[TIME].to_numpy() if TIME in batch.schema.names else np.zeros(len(batch))


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Changing it would move the gate's rows into what published models learnt."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31
