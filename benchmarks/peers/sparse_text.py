"""Write ids as the text that xLearn reads, as fast as Arrow can."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_CHUNK_ROWS = 65_536


def write_sparse(
    path: Path | str,
    model: str,
    sizes: list[int],
    ids: np.ndarray,
    labels: np.ndarray,
    values: np.ndarray | None = None,
    slots: list[int] | None = None,
) -> None:
    """libffm text for "ffm", and otherwise libsvm text. `slots` has the number of each field's columns."""
    tokens = []
    for field, (end, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        parts = [*[str(field)] * (model == "ffm"), pa.array(np.arange(end - size, end)).cast(pa.string())]
        tokens += [pc.binary_join_element_wise(*parts, "1" * (values is None), ":")] * (
            slots[field] if slots else 1
        )
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with pa.output_stream(str(path)) as stream:
        for start in range(0, len(ids), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            columns = list(map(pc.take, tokens, ids[rows].T))
            if values is not None:
                numbers = (pa.array(column).cast(pa.string()) for column in values[rows].T)
                columns = [
                    pc.binary_join_element_wise(*pair, "") for pair in zip(columns, numbers, strict=True)
                ]
            table = pa.table([labels[rows].astype(np.int8), *columns], names=[""] * (len(columns) + 1))
            pyarrow.csv.write_csv(table, stream, options)
