"""Compiled kernels that take and return arrays. They depend only on NumPy and Numba."""
