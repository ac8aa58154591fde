"""`array[mask] = number` stores to the chosen elements and to no others."""

import mmap
import subprocess
import sys

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers


@ps.jit
def mark(a, mask, value):
    a[mask] = value


@ps.jit
def halve_large(a):
    a[a > 0.5] = 0.25


def test_a_view_that_overlaps_itself_keeps_every_store():
    windows = np.ndarray((20, 5), float, numbers(24), 0, (8, 8))
    assert_agrees(mark, windows, numbers(20, 5) > 1, 3)
    assert_agrees(halve_large, windows)


@pytest.mark.parametrize("part", ["a[a[::-1]]", "a[1:][a[:-1]]", "a[1:][~a[:-1]]", "a[a]"])
def test_a_mask_that_overlaps_its_array(part):
    kernel = ps.jit(define(f"def kernel(a, value):\n    {part} = value"))
    for value in (False, True):
        assert_agrees(kernel, numbers(40) > -0.5, value)


def test_shapes_and_values_are_checked_even_if_nothing_is_chosen():
    a, nothing = np.zeros(4, np.int8), np.zeros(4, bool)
    assert assert_agrees(mark, a, nothing[:3], 1) is IndexError
    assert assert_agrees(mark, a, nothing, 300) is OverflowError
    assert_agrees(mark, a[:0], nothing[:0], 1)


def test_a_test_on_the_array_itself_needs_one_modelled_loop():
    [scop] = halve_large.program(numbers(8, 8)).scops()
    assert len(scop.loops) == 2


_WITH_A_PROTECTED_PAGE = """
import ctypes, mmap, numpy as np, polyscop as ps
@ps.jit
def rectify(a, mask):
    a[mask] = 1
    a[a > 0] = 2
a = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE))
half = len(a) // 2
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(a[half:].ctypes.data), mmap.PAGESIZE, mmap.PROT_READ) == 0
rectify(a[3:], np.arange(3, len(a)) < half)
print(a.sum())
"""


def test_other_elements_are_not_even_stored_back():
    """Such a store would undo another thread's. Here it would hit a read-only page and end the process."""
    done = subprocess.run([sys.executable, "-c", _WITH_A_PROTECTED_PAGE], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{2.0 * (mmap.PAGESIZE // 8 - 3)}\n"), done.stderr
