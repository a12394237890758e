"""What the numba kernels are made of: SIMD primitives, and TensorFlow's own memory."""
