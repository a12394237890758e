"""Reports of clicks out of impressions, as the weighted rows that they stand for."""

import numpy as np
import pyarrow as pa

from tfctr.data.outputs import LABEL, TRIALS, WEIGHT
from tfctr.values.faults import refuse


def as_weighted_rows(batch: pa.RecordBatch, trials_column: str) -> pa.RecordBatch:
    """A row of label 1 that weighs the successes, and one of label 0 that weighs the other trials."""
    successes = batch[LABEL].to_numpy()
    if TRIALS in batch.schema.names:
        trials, cause = batch[TRIALS].to_numpy(), f'is more than the row\'s "{trials_column}"'
    else:
        trials, cause = np.float32(1), f'is more than 1, and there is no column "{trials_column}"'
    refuse(successes > trials, batch[LABEL].cast(pa.int64()), cause)
    counts = np.column_stack([successes, trials - successes])
    rows, failed = np.nonzero(counts)
    others = batch.select([name for name in batch.schema.names if name not in (LABEL, TRIALS)]).take(rows)
    return others.append_column(LABEL, pa.array(1 - failed, pa.float32())).append_column(
        WEIGHT, pa.array(counts[rows, failed])
    )
