"""The loop kernels in Python, timed beside Numba."""
