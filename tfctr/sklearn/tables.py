"""scikit-learn's `X` as columns that tfctr reads."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from sklearn.utils.validation import validate_data

from tfctr.data.formats.memory import collected
from tfctr.features.sparse_row import SparseRow

SPARSE = SparseRow(field_aware=False)


def checked(estimator: Any, rows: Any, reset: bool) -> Any:
    """A frame as it is, so that its columns keep their types. Anything else as an array or a CSR matrix."""
    if hasattr(rows := collected(rows), "columns"):
        return validate_data(estimator, rows, reset=reset, skip_check_array=True)
    if isinstance(rows, list) and any(
        isinstance(cell, str) for row in rows for cell in np.ravel(np.array(row, object))
    ):
        rows = np.array(rows, object)  # NumPy would make its numbers text.
    return validate_data(
        estimator, rows, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite="allow-nan"
    )


def column_names(estimator: Any) -> list[str]:
    return list(getattr(estimator, "feature_names_in_", [f"x{i}" for i in range(estimator.n_features_in_)]))


def as_columns(rows: Any, names: list[str], sparse: bool) -> dict[str, Any]:
    """With `sparse`, one column of libsvm text, as a request to the export has it."""
    if sparse:
        return {SPARSE.name: _libsvm_lines(scipy.sparse.csr_array(rows, dtype=np.float32, copy=True))}
    if scipy.sparse.issparse(rows):
        rows = rows.toarray()
    if hasattr(rows, "iloc"):
        return {name: rows.iloc[:, i] for i, name in enumerate(names)}
    return dict(zip(names, pa.table(rows).columns if hasattr(rows, "columns") else rows.T, strict=True))


def _libsvm_lines(matrix: Any) -> pa.Array:
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    ids, values = (pa.array(part).cast(pa.string()) for part in (matrix.indices, matrix.data))
    entries = pc.binary_join_element_wise(ids, values, ":")
    return pc.binary_join(pa.ListArray.from_arrays(matrix.indptr, entries), " ")
