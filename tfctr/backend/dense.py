"""The backend functions where gradients are dense, as in JAX. `sparse.py` describes each."""

from collections.abc import Callable
from typing import Any

from keras import ops

Tensor = Any


def gather_rows(table: Any, rows: Tensor, scale: Tensor | None = None) -> Tensor:
    scale = ops.cast(rows >= 0, table.dtype) if scale is None else scale
    return ops.take(table, ops.maximum(rows, 0), axis=0) * scale[..., None]


def touched_rows(gradient: Tensor) -> tuple[None, Tensor]:
    return None, gradient


def row_gradient(rows: None, values: Tensor, like: Tensor) -> Tensor:
    return values


def read_rows(variable: Any, rows: None) -> Tensor:
    return variable.value


def write_rows(variable: Any, rows: None, values: Tensor) -> None:
    variable.assign(values)


def fused_adam(*arguments: Any) -> bool:
    return False


def fused_sparse_adam(*arguments: Any) -> bool:
    return False


def is_zero_where_masked(x: Tensor, mask: Tensor) -> bool:
    return False


def with_gradient(
    function: Callable[..., Tensor], gradient: Callable[..., Tensor], x: Tensor, kernel: Any = ()
) -> Tensor:
    return function(x)


def needs_static_shapes() -> bool:
    return True


def needs_dense_penalty() -> bool:
    return True
