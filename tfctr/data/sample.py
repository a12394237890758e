"""A bounded sample of a source's raw columns."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfctr.data.formats.memory import to_arrow
from tfctr.data.names import match_names
from tfctr.data.table import RawRows, Table, plain
from tfctr.errors import InputError

SAMPLE_ROWS = 65_000
_SAMPLE_BYTES = 64 * 2**20
_SAMPLE_FILES = 4


@dataclass
class Sample:
    columns: dict[str, pa.Array]
    whole: bool  # Whether these are all the rows that there are.


def draw_sample(tables: Sequence[Table], names: Sequence[str], skip_bad_rows: bool) -> Sample:
    """The first rows of files spread evenly over the source: a few files, or many if they are small."""
    pieces: dict[str, list[pa.Array]] = {name: [] for name in names}
    quota = SAMPLE_ROWS // min(len(tables), _SAMPLE_FILES)
    rows, size, whole = 0, 0, True
    for table in _spread(tables):
        if rows >= SAMPLE_ROWS or size >= _SAMPLE_BYTES:
            whole = False
            break
        found, taken = match_names(names, table.all_columns), 0
        with contextlib.closing(_parsed(table, list(found.values()), skip_bad_rows)) as parsed:
            for raw in parsed:
                length = len(raw.columns[found[names[0]]])
                count = min(length, quota - taken)
                for name, column in found.items():
                    pieces[name].append(plain(raw.columns[column].slice(0, count)))
                    size += pieces[name][-1].nbytes
                taken += count
                if count < length or taken == quota or size >= _SAMPLE_BYTES:
                    whole = False
                    break
        rows += taken
    if not rows:
        raise InputError(f"{tables[0].name} has no rows.")
    return Sample({name: _joined(arrays) for name, arrays in pieces.items()}, whole)


def _parsed(table: Table, columns: Sequence[str], skip_bad_rows: bool) -> Generator[RawRows, None, None]:
    for part in table.parts_with_partitions(columns):
        raw = part()
        if raw.malformed and not skip_bad_rows:
            raise InputError(raw.malformed[0])
        yield raw


def _spread(tables: Sequence[Table]) -> list[Table]:
    first = np.linspace(0, len(tables) - 1, _SAMPLE_FILES).round().astype(int)
    rest = np.random.default_rng(0).permutation(len(tables))
    return [tables[i] for i in dict.fromkeys([*first, *rest])]


def _joined(arrays: Sequence[pa.Array]) -> pa.Array:
    """One column from files that may store it in different types."""
    try:
        tables = [pa.table({"values": array}) for array in arrays if len(array)]
        return plain(pa.concat_tables(tables, promote_options="permissive")["values"])
    except pa.ArrowException:
        return plain(to_arrow([value for array in arrays for value in array.to_pylist()]))
