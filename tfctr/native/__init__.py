"""numba kernels, and what they are made of: SIMD primitives, and TensorFlow's own memory."""
