"""Checks on floats from arrays leave the loops, and the kernel still raises where the interpreter does."""

import math

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers

NEST = """
def kernel(out, a):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            {}
"""


@pytest.mark.parametrize(
    ("expression", "bad", "error"),
    [
        ("math.sqrt(a[i, j])", -1.0, ValueError),
        ("math.log(a[i, j] * a[0, j])", 0.0, ValueError),
        ("1.0 / float(a[i, j])", -0.0, ZeroDivisionError),
        ("1.0 / (1.0 + math.exp(-a[i, j]))", -710.0, OverflowError),
        ("float(a[i, j]) ** 2", 2.0**512, OverflowError),
        ("math.sqrt(a[i, j]) if a[i, 0] > 0 else 1.0", -1.0, ValueError),
    ],
)
def test_the_nest_is_modelled_and_raises_after_the_same_stores(expression, bad, error):
    kernel = ps.jit(define(NEST.format(f"out[i, j] += {expression}")))
    out, a = numbers(9, 11), abs(numbers(9, 11, seed=1))
    program = kernel.program(out, a)
    [scop] = program.scops()
    scheduled = program.compile(ps.Schedule(scop).interchange("i", "j").parallelize("j"), threads=2).kernel
    for value in (1.0, math.nan, math.inf, math.nextafter(bad, 1.0), bad):
        a[5, 3] = value
        result = assert_agrees(kernel, out, a)
        assert_agrees(kernel, out, a, compiled=scheduled)
    assert result is error


def test_what_the_kernel_writes_cannot_be_foreseen():
    a = np.ones((3, 4))
    in_place = ps.jit(define(NEST.format("out[i, j] = math.sqrt(out[i, j - 1]) - 1.5")))
    assert assert_agrees(in_place, a, a.copy()) is ValueError
    overlapping = ps.jit(define(NEST.format("out[i, j] = math.sqrt(a[i, j - 1]) - 1.5")))
    assert assert_agrees(overlapping, a, a) is ValueError
    assert assert_agrees(overlapping, a, a.copy()) is not ValueError


@pytest.mark.parametrize("name", ["exp", "expm1", "exp2", "sinh", "cosh"])
def test_overflow_begins_where_the_interpreter_says(name):
    kernel = ps.jit(define(f"def kernel(a): return math.{name}(a[0])"))
    edge = {"exp2": 1024.0, "sinh": 710.4758600739439, "cosh": 710.4758600739439}.get(name, 709.782712893384)
    near = [math.nextafter(edge, 0), edge, math.nextafter(edge, math.inf), math.inf]
    results = [assert_agrees(kernel, np.array([sign * x])) for sign in (1, -1) for x in near]
    assert results[0] is not OverflowError and results[2] is OverflowError
