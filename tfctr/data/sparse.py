"""A sparse design matrix as a model's batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.layout import PADDING


def from_sparse(matrix: Any, *, fields: Any = None, slots: int | None = None) -> dict[str, np.ndarray]:
    """Convert a sparse design matrix to a model's batch of "ids", "values" and "fields".

    Args:
        matrix: A SciPy sparse matrix or a `tf.SparseTensor`, `[rows, columns]`.
        fields: The field of each column. Ids then count in column order within their field, and the model's
            layout is `np.bincount(fields)`. By default each column is an id of one field, and the layout is
            `[columns]`.
        slots: Rows are padded to this many entries. By default, as many as the fullest row has.

    Examples:
        >>> from scipy.sparse import csr_array
        >>> batch = from_sparse(csr_array([[1.0, 0.0, 0.5], [0.0, 2.0, 0.0]]))
        >>> batch["ids"].tolist(), batch["values"].tolist()
        ([[0, 2], [1, -1]], [[1.0, 0.5], [2.0, 0.0]])
    """
    rows, columns, values, shape = _entries(matrix)
    if not np.isfinite(values).all():
        raise InputError(
            f"Row {rows[~np.isfinite(values)][0]:,} of the matrix has a value that is not finite."
        )
    counts = np.bincount(rows, minlength=shape[0])
    fullest = int(counts.max(initial=1))
    if slots is not None and slots < fullest:
        raise InputError(
            f"Row {counts.argmax():,} of the matrix has {fullest:,} entries, and slots is {slots:,}."
        )
    at = rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    size = shape[0], slots or fullest
    batch = {
        "ids": np.full(size, PADDING, np.int32),
        "values": np.zeros(size, np.float32),
        "fields": np.zeros(size, np.int32),
    }
    batch["ids"][at], batch["values"][at] = columns, values
    if fields is not None:
        fields = np.asarray(fields)
        if fields.shape != (shape[1],) or fields.dtype.kind not in "iu" or (fields < 0).any():
            raise InputError(f"fields must give a whole number from 0 for each of the {shape[1]:,} columns.")
        batch["ids"][at], batch["fields"][at] = _rank_within(fields)[columns], fields[columns]
    return batch


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, ...]]:
    """The non-zero entries' rows, columns and values, row by row, and the matrix's shape."""
    if hasattr(matrix, "tocoo"):
        entries = matrix.tocoo()
        indices, values, shape = entries.coords, entries.data, entries.shape
    elif hasattr(matrix, "dense_shape"):
        indices, values = np.asarray(matrix.indices).T, np.asarray(matrix.values)
        shape = tuple(np.asarray(matrix.dense_shape).tolist())
    else:
        raise InputError(f"Pass a SciPy sparse matrix or a tf.SparseTensor, not a {type(matrix).__name__}.")
    if len(shape) != 2 or shape[1] >= 2**31:
        raise InputError(
            f"The matrix must be [rows, columns], with fewer than 2³¹ columns, not {list(shape)}."
        )
    # Repeated entries add up, as in the matrix. Left apart, they would form a pair.
    cells, cell_of = np.unique(indices[0].astype(np.int64) * shape[1] + indices[1], return_inverse=True)
    with np.errstate(over="ignore"):
        sums = np.bincount(cell_of, values, len(cells)).astype(np.float32)
    rows, columns = np.divmod(cells[sums != 0], max(shape[1], 1))
    return rows, columns, sums[sums != 0], shape


def _rank_within(fields: np.ndarray) -> np.ndarray:
    order = np.argsort(fields, kind="stable")
    ranks = np.empty(len(fields), np.int32)
    ranks[order] = np.arange(len(fields)) - np.searchsorted(fields[order], fields[order])
    return ranks
