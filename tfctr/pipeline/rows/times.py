"""The period that a log covers, whatever a few rows with a wrong clock say."""

from __future__ import annotations

import numpy as np

from tfctr.pipeline.rows.keys import RowKeys

DAY = 86_400
_STRAY_SHARE, _STRAY_ROWS = 0.02, 2  # At most the larger number of rows is stray, at either end.


def period_of(keys: RowKeys) -> tuple[float, float]:
    """The first and the last time. A few rows beyond a gap that is far longer than any other do not count."""
    first, last, rows = keys.whole(
        f"SELECT min(time), max(time), count(*) FROM keys GROUP BY floor(time / {DAY}) ORDER BY 1"
    )
    stray = min(max(_STRAY_SHARE * rows.sum(), _STRAY_ROWS), rows.sum() / 10)
    gaps, rows_before = first[1:] - last[:-1], np.cumsum(rows)[:-1]
    early, late = rows_before <= stray, rows.sum() - rows_before <= stray
    long = gaps > 3 * gaps[~early & ~late].max(initial=DAY)
    start = np.flatnonzero(long & early).max(initial=-1) + 1
    end = np.flatnonzero(long & late).min(initial=len(gaps))
    return float(first[start]), float(last[end])
