"""Named tuples, nested functions, optional arrays, `ndindex` and computed messages."""

from typing import NamedTuple

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers

pytestmark = pytest.mark.usefixtures("llvm_alone")


class Best(NamedTuple):
    value: float
    position: int = -1


START = Best(-np.inf)


def test_named_tuples():
    @ps.jit
    def search(a, floor):
        best = START
        for i in range(len(a)):
            if a[i] > max(best.value, floor[0]):
                best = Best(position=i + floor.position, value=a[i])
        value, _ = best
        return best, Best(value)

    for floor in (Best(0.0, 10), Best(99.0)):
        assert_agrees(search, numbers(9), floor)
        assert [type(result) for result in search(numbers(9), floor)] == [Best, Best]


class Reversed(NamedTuple):
    x: float
    y: float

    def __getitem__(self, index):
        return tuple.__getitem__(self, 1 - index)


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


def test_a_named_tuple_with_its_own_methods_is_not_taken_for_a_plain_one():
    with pytest.raises(ps.PolyscopError, match="Reversed has a __getitem__ of its own"):
        ps.jit(lambda pair: pair[0])(Reversed(1.0, 2.0))
    with pytest.raises(ps.PolyscopError, match="Vector has a __add__ of its own"):
        ps.jit(lambda pair: pair + pair)(Vector(1.0, 2.0))
    assert_agrees(ps.jit(lambda pair: pair.x - pair[1]), Vector(1.0, 2.0))


def twice(function, x):
    return function(function(x))


def test_nested_functions_see_variables_as_they_are_when_called():
    offset = 0.25

    @ps.jit
    def kernel(a, n):
        def put(i, by=n):
            a[i] = twice(lambda x: x * scale + by + offset, a[i])

        scale, n = 1, 100
        for i in range(len(a)):

            def previous():
                return a[i - 1]  # noqa: B023

            put(i)
            scale = previous()
        put(0, by=n)

    assert_agrees(kernel, numbers(4), 2)
    early = ps.jit(define("def kernel():\n    f = lambda: x\n    f()\n    x = 1"))
    assert assert_agrees(early) is NameError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def kernel(x):\n    def f():\n        nonlocal x\n    f()", "nonlocal"),
        ("def make(x):\n    return (lambda: x),\ndef kernel(x):\n    return make(x)[0]()", "has returned"),
    ],
)
def test_closures_that_are_refused(text, message):
    with pytest.raises(ps.KernelError, match=message):
        ps.jit(define(text))(1)


def test_optional_arrays():
    @ps.jit
    def kernel(a, keeps, uses, weights=None):
        kept = np.zeros(len(a)) if keeps else None
        for i in range(len(a)):
            a[i] += 1
            if uses:
                kept[i] += a[i] * (weights[i] if uses > 1 else kept.size)
        return kept

    results = [
        assert_agrees(kernel, numbers(3), keeps, uses) for keeps in (False, True) for uses in (0, 1, 2)
    ]
    assert [result is TypeError for result in results] == [False, True, True, False, False, True]
    assert assert_agrees(kernel, numbers(3), True, 2, numbers(3)) is not TypeError


def test_loops_over_indices():
    @ps.jit
    def kernel(a, n):
        total = 0.0
        for index, item in np.ndenumerate(a):
            total = total / 2 + item * index[0]
        for i, j in np.ndindex(len(a), n):
            if a[i, j] < 0:
                continue
            if a[i, j] > 1.5:
                break
            a[i, j] = total = total + i
        else:
            return total
        return i, j

    for a, n in [(numbers(5, 9).T, 5), (numbers(5, 9).T / 9, 4), (numbers(2, 2).T, 0), (numbers(2, 2).T, -1)]:
        assert_agrees(kernel, a, n)


def test_messages_that_are_computed():
    @ps.jit
    def kernel(a, n):
        for i in range(len(a)):
            doubled = a * 2
            assert i < 3, "at " + str(i)
            if a[i] > n:
                raise ValueError(f"a[{i}] = {a[i]:.2f} > {n!r} in {a.shape}", doubled)

    with pytest.raises(ValueError) as caught:
        kernel(np.arange(5.0), np.int8(1))
    assert caught.value.args[0] == "a[2] = 2.00 > np.int8(1) in (5,)"
    assert caught.value.args[1].tolist() == [0, 2, 4, 6, 8]
    with pytest.raises(AssertionError, match="at 3"):
        kernel(np.arange(5.0), np.int8(9))
