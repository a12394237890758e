"""What `keras.ops` cannot say: reading and writing a few rows of a large table.

TensorFlow has row-sparse gradients. Other backends get the same results from dense ones.
"""

import keras

from tfctr.backend.concrete import known_value as known_value

if keras.backend.backend() == "tensorflow":
    from tfctr.backend import sparse as _backend
else:
    from tfctr.backend import dense as _backend  # type: ignore[no-redef]

gather_rows = _backend.gather_rows
touched_rows = _backend.touched_rows
row_gradient = _backend.row_gradient
read_rows = _backend.read_rows
write_rows = _backend.write_rows
fused_adam = _backend.fused_adam
with_gradient = _backend.with_gradient
needs_static_shapes = _backend.needs_static_shapes
needs_dense_penalty = _backend.needs_dense_penalty
