"""The names that a manifest's `arguments` may use. Inputs are seeded, so every build gets the same ones."""

from typing import Any

import numpy as np

SCALAR_TYPES = {
    **{f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
    "f32": np.float32,
    "f64": np.float64,
}
_ALIGNMENT = 64


def make_arguments(expression: str, sizes: dict[str, int]) -> list[Any]:
    rng = np.random.default_rng(0)

    def random(*shape: int, dtype: type = np.float64, low: float = 0.5, high: float = 1.5) -> np.ndarray:
        """Uniform in [low, high); the default keeps clear of zero and of denormals."""
        if np.issubdtype(dtype, np.integer):
            return rng.integers(int(low), int(high), shape, dtype)
        return rng.uniform(low, high, shape).astype(dtype, copy=False)

    def zeros(*shape: int, dtype: type = np.float64) -> np.ndarray:
        return np.zeros(shape, dtype)

    def dominant(n: int) -> np.ndarray:
        """Symmetric and diagonally dominant, so factorizations and solvers are stable without pivoting."""
        matrix = random(n, n)
        return (matrix + matrix.T) / (4 * n) + np.eye(n)

    def planted(array: np.ndarray, index: Any, value: Any) -> np.ndarray:
        """The array with one element set: what a search should find, or a string's terminator."""
        array[index] = value
        return array

    helpers = {helper.__name__: helper for helper in (random, zeros, dominant, planted)}
    values = eval(f"[{expression}]", {"np": np, **SCALAR_TYPES, **helpers, **sizes})
    return [_aligned(value) if isinstance(value, np.ndarray) else value for value in values]


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, so that timings do not depend on the allocator's mood."""
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
