"""Write ids as the text that xLearn reads, as fast as Arrow can."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_CHUNK_ROWS = 65_536


def write_sparse(path: Path | str, model: str, sizes: list[int], ids: np.ndarray, labels: np.ndarray) -> None:
    """libffm text for "ffm", and otherwise libsvm text."""
    tokens = []
    for field, (end, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        numbers = pa.array(np.arange(end - size, end)).cast(pa.string())
        tokens.append(pc.binary_join_element_wise(*[str(field)] * (model == "ffm"), numbers, "1", ":"))
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with pa.output_stream(str(path)) as stream:
        for start in range(0, len(ids), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            columns = [labels[rows].astype(np.int8), *map(pc.take, tokens, ids[rows].T)]
            pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), stream, options)
