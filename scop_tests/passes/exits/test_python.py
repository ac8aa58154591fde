"""Python kernels, whose loops also leave for bounds checks and wrap negative indices around."""

import numpy as np
import pytest

import polyscop as ps


def find(a, b, start):
    i = start
    while a[i] != b[0]:
        i += 1
    return i


def mismatch(a, b, start):
    for i in range(start, len(a)):
        if a[i] > 0 and a[i] != b[i]:
            return i
    return -1


def copy_from_the_end(a, b, start):
    for i in range(1, len(a) + 1):
        if a[-i] == start:
            break
        b[-i] = a[-i]
    return i


def above_one_element(a, b, start):
    for i in range(len(a)):
        if a[i] > b[start]:
            return i
    return -1


def outcome(function, a, b, start):
    b = b.copy()
    try:
        return function(a, b, start), b.tolist()
    except IndexError:
        return IndexError, b.tolist()


@pytest.mark.parametrize("function", [find, mismatch, copy_from_the_end, above_one_element])
def test_like_the_interpreter(function):
    kernel, a = ps.jit(function), np.arange(1, 301, dtype=np.int16)
    assert any(r.applied and r.stage == "vectorize-exits" for r in kernel.program(a, a, 0).optimize().remarks)
    absent, late = np.zeros_like(a), np.where(a == 280, 0, a)
    outcomes = []
    for b in (a, a[:200], a[250:], absent, late):
        for start in (0, 20, -4, -100):
            outcomes.append(outcome(function, a, b, start))
            assert outcome(kernel, a, b, start) == outcomes[-1]
    assert {result is IndexError for result, _ in outcomes} == {True, False}
