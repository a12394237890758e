"""Reports of clicks out of impressions, as the weighted rows that they stand for."""

import numpy as np
import pyarrow as pa

from tfctr.data.outputs import LABEL, TRIALS, WEIGHT
from tfctr.terminal import logger
from tfctr.values.faults import refuse

_FEWEST_TO_TOTAL = 10  # rows. Fewer could add up to the next by chance.


class CountedRows:
    """Turns each row of a file into one of label 1 that weighs the successes, and one of label 0."""

    def __init__(self, trials_column: str) -> None:
        self._trials_column = trials_column
        self._rows, self._sums = 0, np.zeros(2)

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        successes = batch[LABEL].to_numpy()
        if TRIALS in batch.schema.names:
            trials, cause = batch[TRIALS].to_numpy(), f'is more than the row\'s "{self._trials_column}"'
        else:
            trials, cause = np.float32(1), f'is more than 1, and there is no column "{self._trials_column}"'
        refuse(successes > trials, batch[LABEL].cast(pa.int64()), cause)
        counts = np.column_stack([successes, trials - successes])
        rows, failed = np.nonzero(counts[:-1] if self._ends_in_total(counts) else counts)
        others = batch.select([name for name in batch.schema.names if name not in (LABEL, TRIALS)]).take(rows)
        labelled = others.append_column(LABEL, pa.array(1 - failed, pa.float32()))
        return labelled.append_column(WEIGHT, pa.array(counts[rows, failed]))

    def _ends_in_total(self, counts: np.ndarray) -> bool:
        """A spreadsheet's last row may be the sum of the others."""
        self._rows, self._sums = self._rows + len(counts), self._sums + counts.sum(axis=0, dtype=np.float64)
        last = counts[-1]
        is_total = (
            self._rows > _FEWEST_TO_TOTAL and last.all() and np.allclose(2 * last, self._sums, rtol=1e-6)
        )
        if is_total:
            logger.info("The last row is the total of the others, so it is left out.")
        return bool(is_total)
