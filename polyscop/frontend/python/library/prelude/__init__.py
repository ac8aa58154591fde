"""Library functions that are easiest to say as kernels. They are inlined like a user's, and never run here.

Tests on `ndim`, `dtype` and None are settled at compile time. A form of a function that is not written out
here goes to `by_numpy`.
"""

from types import FunctionType


def defines(function: FunctionType) -> bool:
    """Whether a function is one of the prelude's rather than the user's."""
    return str(function.__module__).startswith(__name__)
