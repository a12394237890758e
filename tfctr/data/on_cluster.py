"""Reading a log on a cluster: workers parse pieces of files, and the driver gets the results in order."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfctr.data.bad_rows import Tally
from tfctr.data.rows import Rows
from tfctr.data.table import Table
from tfctr.distributed.workers import Workers
from tfctr.errors import InputError
from tfctr.terminal import logger

PIECE_BYTES = 2**25, 2**28  # at least, and at most
_PIECES_A_WORKER = 4


class _Piece(NamedTuple):
    table: Table
    found: dict[str, str]
    top: Table | None
    path: Any
    file_bytes: int
    share: float  # of them


class _End(NamedTuple):
    tally: Tally | None  # None if the piece could not be read
    worker: str


def mapped(
    rows: Rows, function: Callable[[pa.RecordBatch], Any], workers: Workers | None
) -> Iterator[tuple[Table, Any]]:
    """`function` of each batch, in order, after the batch's table."""
    if workers is None:
        yield from ((table, function(batch)) for table, batch in rows.with_tables())
        return
    sizes = [table.path.stat().st_size if table.path else 0 for table, _ in rows.tables]
    size = int(np.clip(sum(sizes) / (_PIECES_A_WORKER * workers.count), *PIECE_BYTES))
    by_table = []
    for (table, found), file_bytes in zip(rows.tables, sizes, strict=True):
        own = table.pieces(size)
        by_table.append(
            [
                _Piece(
                    x,
                    found,
                    own[0] if i else None,
                    table.path and table.path.absolute(),
                    file_bytes,
                    1 / len(own),
                )
                for i, x in enumerate(own)
            ]
        )
    results = workers.map(
        functools.partial(_read, rows.without_tables(), function), (x for own in by_table for x in own)
    )
    tally, parsed = rows.new_tally(), Counter[str]()
    for (table, found), pieces in zip(rows.tables, by_table, strict=True):
        own_tally, done, has_failed = rows.new_tally(), 0, not pieces
        for piece in pieces:
            while not isinstance(result := next(results), _End):
                if not has_failed:
                    done += result[0]
                    yield table, result[1]
            if not (has_failed := has_failed or result.tally is None):
                own_tally.merge(result.tally)
                parsed[result.worker] += round(piece.file_bytes * piece.share)
        if has_failed:  # From the top, a fault gets its true line, and a value may span two pieces.
            logger.info(f"{table.name} is read on this machine.")
            for _, batch in rows.converted([(table, found)], own_tally := rows.new_tally()):
                if done < len(batch):
                    yield table, function(batch[done:])
                done = max(done - len(batch), 0)
        tally.merge(own_tally)
    if parsed:
        logger.info(
            f"Each worker parsed: {', '.join(f'{count / 1e6:,.1f} MB' for _, count in parsed.most_common())}."
        )
    rows.conclude(tally)


def _read(rows: Rows, function: Callable[[pa.RecordBatch], Any], piece: _Piece) -> Iterator[Any]:
    import ray

    tally, worker = rows.new_tally(), ray.get_runtime_context().get_worker_id()
    try:
        if piece.path.stat().st_size != piece.file_bytes:
            raise InputError("This machine has another file under that name.")
        for _, batch in rows.converted([(piece.table, piece.found)], tally, piece.top):
            yield len(batch), function(batch)
    except (InputError, OSError):
        yield _End(None, worker)
    else:
        yield _End(tally, worker)
