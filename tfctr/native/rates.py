"""Each id's mean label and count, as they were before each row."""

import numpy as np

from tfctr.native.compiling import compiled, inlined

SUM, WEIGHT, TOTAL = range(3)  # of the centred labels so far, of their weights, and of all rows' weights
SMOOTHING = 6.0  # rows at the log's mean label that each id starts with


@compiled
def rates_before(
    rows: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    is_counted: np.ndarray,
    additions: np.ndarray,
    groups: np.ndarray,
    by_group: np.ndarray,
    by_id: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each row's rates and counts by field to `out`, and then its `additions` to `by_id`.

    A group is the rows with the same features. Its share of `by_id` is taken out while one of them reads.
    """
    for row in range(len(rows)):
        own = by_group[groups[row]]
        _add(by_id, rows[row], values[row], fields[row], is_counted, own, -1.0)
        for slot in range(rows.shape[1]):
            if rows[row, slot] >= 0:
                known, value = by_id[rows[row, slot]], values[row, slot]
                # Rounded, or what the subtraction leaves of a label could be seen.
                rate = np.rint(known[SUM] * 2.0**20) / 2.0**20 / (known[WEIGHT] + SMOOTHING)
                out[row, fields[row, slot], 0] += value * rate
                out[row, fields[row, slot], 1] += value * (np.rint(known[TOTAL] * 2.0**20) / 2.0**20)
        own[SUM] += additions[row, SUM]
        own[WEIGHT] += additions[row, WEIGHT]
        _add(by_id, rows[row], values[row], fields[row], is_counted, own, 1.0)


@compiled
def add_rows(
    rows: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    is_counted: np.ndarray,
    additions: np.ndarray,
    by_id: np.ndarray,
) -> None:
    for row in range(len(rows)):
        _add(by_id, rows[row], values[row], fields[row], is_counted, additions[row], 1.0)


@inlined
def _add(
    by_id: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    is_counted: np.ndarray,
    sums: np.ndarray,
    sign: float,
) -> None:
    for slot in range(len(rows)):
        if rows[slot] >= 0 and is_counted[fields[slot]]:
            value = np.float64(values[slot])
            by_id[rows[slot], SUM] += sign * value * sums[SUM]
            by_id[rows[slot], WEIGHT] += sign * value * value * sums[WEIGHT]
            by_id[rows[slot], TOTAL] += sign * value * value * sums[TOTAL]
