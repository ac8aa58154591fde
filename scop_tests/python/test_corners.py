"""Where the interpreter and NumPy do something that a compiler would not expect."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers

MIDDLE = np.arange(9.0)[3:7]
CLIP = "return np.clip(a, b, c)"
CASES = {
    "store before a failed check": (
        "for i in range(len(a)):\n        a[i] = 0.0\n        a[i] += b[c[i]]",
        (np.full(3, 9.0), np.ones(3), np.array([0, 7, 1])),
    ),
    "index from hypot": (
        "a[int(np.hypot(b, c)) - 1] = -1",
        (MIDDLE, 0.26604958508551146, 0.9639593447214603),
    ),
    "index from a rounded zero": ("return a[int(math.copysign(b, np.ceil(c)))]", (MIDDLE, 1.0, -0.5)),
    "clip copies": ("t = np.clip(a, b, c)\n    t *= 2", (np.ones(2), None, None)),
    "clip beyond the type": (CLIP, (np.ones(2, np.uint8), -1, 256)),
    "clip promotes all three": (CLIP, (np.ones(2, np.int16), 0.5, np.float32(2))),
    "clip of a Python float": (CLIP, (0.1, np.float32(0), np.float32(2))),
    "power raises first": ("a[:] = b**c", (np.zeros(3, int), np.full(3, 2), np.array([1, -1, 2]))),
    "power in place": ("a **= b", (np.full(3, 2), np.arange(3), 0)),
    "masked store wraps": ("a[a > b] = c", (np.ones(2, np.int8), 0, np.int64(300))),
    "read-only and out of range": ("a[b] = c", (np.broadcast_to(1.0, (2,)), 5, 1)),
    "maximum in float32": ("return math.sqrt(max(float(a[b]), c))", (np.array([-1e-50]), 0, np.float32(0))),
    "layout of a broadcast": (
        "return ((a[:, None, :] - b[None, :, :]) * c).sum(axis=2)",
        (np.asfortranarray(numbers(9, 40)), np.asfortranarray(numbers(7, 40)), 0.3),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_kernel_does_as_the_interpreter(name):
    body, arguments = CASES[name]
    assert_agrees(ps.jit(define(f"def kernel(a, b, c):\n    {body}\n")), *arguments)


@pytest.mark.parametrize("iterator", ["zip(t, t)", "enumerate(t)", "reversed(t)"])
def test_an_iterator_over_tuples_is_not_taken_for_a_tuple(iterator):
    loop = "def kernel(t):\n    {}\n    n = 0\n    for item in {}:\n        n += 1\n    return n\n"
    assert ps.jit(define(loop.format("pass", iterator)))((1, 2)) == 2
    with pytest.raises(ps.KernelError, match="cannot be kept in a variable"):
        ps.jit(define(loop.format(f"kept = {iterator}", "kept")))((1, 2))
