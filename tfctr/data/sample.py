"""A bounded sample of a source's raw columns, from all over it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tfctr.data.formats.memory import to_arrow
from tfctr.data.reservoir import Reservoir
from tfctr.data.table import Table, rows_to_sample
from tfctr.errors import InputError
from tfctr.names import match_names
from tfctr.values.columns import WINDOW_ROWS, plain

SAMPLE_ROWS = 65_000
_SAMPLE_FILES = 16
_SCAN_BYTES = 64 * 2**20  # How far to read into sources that can only be read from the top, such as gzip.


@dataclass
class Sample:
    columns: dict[str, pa.Array] = field(default_factory=dict)
    whole: bool = True  # Whether these are all the rows that there are.
    throughout: bool = True  # Whether they come from all over each sampled file, and not only from its top.


def draw_sample(tables: Sequence[Table], ignored: Collection[str], skip_bad_rows: bool) -> Sample:
    """Rows from all over files that are spread evenly. A column is missing in the files that lack it.

    A column that first shows in the sample, such as a late key of JSON, is added to its table's `columns`.
    """
    sample, drawn, room = Sample(), {}, SAMPLE_ROWS
    first, rest = _choose_tables(tables, ignored)
    for done, table in enumerate([*first, *rest]):
        if done >= len(first) and (room < WINDOW_ROWS or not sample.whole):
            sample.whole = False
            break
        rows = max(room // max(len(first) - done, 1), 8 * WINDOW_ROWS)
        drawn[table] = _draw(table, ignored, rows, _SCAN_BYTES // len(first), sample, skip_bad_rows)
        room -= sum(map(len, drawn[table]))
    batches = [batch for table in tables for batch in drawn.get(table, ())]
    if not batches:
        raise InputError(f"{tables[0].name} has no rows.")
    names = [name for name in every_column(tables) if name not in ignored]
    spellings = [match_names(names, batch.schema.names) for batch in batches]
    for name in names:
        pairs = zip(batches, spellings, strict=True)
        sample.columns[name] = _joined(
            [b[found[name]] if name in found else pa.nulls(len(b)) for b, found in pairs]
        )
    return sample


def every_column(tables: Sequence[Table]) -> dict[str, Table]:
    """Each column as it is first spelt, with the first table that has it."""
    found: dict[str, Table] = {}
    for table in tables:
        known = set(match_names(found, table.all_columns).values())
        found |= {name: table for name in table.all_columns if name not in known}
    return found


def _choose_tables(tables: Sequence[Table], ignored: Collection[str]) -> tuple[list[Table], list[Table]]:
    """Those that are always sampled, and those that are while there is room."""
    even = np.linspace(0, len(tables) - 1, _SAMPLE_FILES).round().astype(int)
    adding_a_column = [table for name, table in every_column(tables).items() if name not in ignored]
    first = dict.fromkeys([*(tables[i] for i in even), *adding_a_column])
    rest = [tables[i] for i in np.random.default_rng(0).permutation(len(tables)) if tables[i] not in first]
    # Small files go first, so that the larger ones get the room that they leave.
    return sorted(first, key=lambda table: table.path.stat().st_size if table.path else 0), rest


def _draw(
    table: Table, ignored: Collection[str], rows: int, scan_bytes: int, sample: Sample, skip_bad_rows: bool
) -> list[pa.RecordBatch]:
    """About that many of one table's rows. Notes in `sample` how much of the table they stand for."""
    unwanted = match_names(ignored, table.all_columns).values()
    stored = [name for name in table.columns if name not in unwanted] or [table.columns[0]]
    table.seeks_every_column = True
    spread = table.spread(stored, rows)
    reservoir, scanned = Reservoir(rows), 0
    late: dict[str, None] = {}
    for raw in spread or (parse() for parse in table.parts(stored)):
        if scanned > scan_bytes and spread is None:
            sample.whole = sample.throughout = False
            break
        if raw.malformed and not skip_bad_rows:
            raise InputError(raw.malformed[0])
        late |= dict.fromkeys(raw.unlisted)
        if len(batch := pa.record_batch(table.with_partitions(raw, table.partitions).columns)):
            scanned += batch.nbytes
            reservoir.size = rows_to_sample(rows, scanned / (reservoir.seen + len(batch)))
            reservoir.add(batch)
    if late:
        table.columns = [*table.columns, *late]
        return _draw(table, ignored, rows, scan_bytes, sample, skip_bad_rows)
    sample.whole &= spread is None and reservoir.share == 1
    return reservoir.batches()


def _joined(arrays: Sequence[pa.Array]) -> pa.Array:
    """One column from files that may store it in different types."""
    try:
        tables = [pa.table({"values": array}) for array in arrays]
        return plain(pa.concat_tables(tables, promote_options="permissive")["values"])
    except pa.ArrowException:
        return plain(to_arrow([value for array in arrays for value in array.to_pylist()]))
