"""Vector code touches no page that the scalar loop would not. Here, doing so would be fatal."""

import numpy as np
import pytest

from scop_tests.passes.exits.harness import HOST, TYPES, Kernel, placed
from scop_tests.support import PAGE, fenced

SIZES = ["signed char", "short", "int", "double"]
LEAD_IN = 64  # Vector code starts after this many iterations at the latest.


def lanes(type):
    return HOST.vector_bits // 8 // np.dtype(TYPES[type]).itemsize


def lengths(type):
    """Every alignment, both for data within one page and for data that has just crossed into it."""
    few = range(1, 2 * lanes(type) + 12)
    return [*range(1, LEAD_IN + few.stop), *(PAGE // np.dtype(TYPES[type]).itemsize + count for count in few)]


def exits(type, length):
    """Every position within two vectors of the end, or of where vector code starts."""
    near = 2 * lanes(type) + 10
    return [position for position in range(length) if min(position - LEAD_IN, length - 1 - position) < near]


@pytest.mark.parametrize("type", SIZES)
@pytest.mark.parametrize(
    "header", ["for (; i < n + (1L << 40); i++)", "for (;; i++)", "for (i = n - 1;; i--)"]
)
def test_a_fence_where_the_data_ends(type, header):
    """After the data, or before it for a downward loop. A loop bound is not a buffer size."""
    kernel = Kernel.of(f"{header} if (a[i] == x) break; return i;", type)
    for length in lengths(type):
        a = placed(0, type, np.ones(length), at_start="i--" in header)
        for position in exits(type, length):
            a[position] = 0
            assert kernel.vector(a.ctypes.data, None, None, length, 0) == position
            a[position] = 1


@pytest.mark.parametrize("type", SIZES)
def test_the_second_stream_ends_where_the_first_exits(type):
    kernel = Kernel.of("while (a[i] && b[i]) i++; return i;", type)
    for length in lengths(type):
        b = placed(1, type, np.ones(length))
        for gap in range(lanes(type) + 1):
            a = placed(0, type, np.append(np.ones(length), 0), gap)
            assert kernel.vector(a.ctypes.data, b.ctypes.data, None, 0, 0) == length


@pytest.mark.parametrize("type", SIZES)
def test_the_destination_ends_at_the_exit(type):
    kernel = Kernel.of("for (; a[i]; i++) out[i] += a[i]; return i;", type)
    for length in lengths(type):
        for gap in range(0, lanes(type), 3):
            a, out = placed(0, type, np.append(np.ones(length), 0), gap), placed(1, type, np.ones(length))
            assert kernel.vector(a.ctypes.data, None, out.ctypes.data, 0, 0) == length
            assert (out == 2).all()


@pytest.mark.parametrize("type", ["signed char", "int"])
def test_a_guarded_stream_is_mapped_only_where_it_is_read(type):
    """`b` starts in the fence before its pages and runs on into the one after them."""
    kernel = Kernel.of("for (; i < n; i++) if (a[i] && b[i] == x) break; return i;", type)
    b = fenced(1, pages=1).view(TYPES[type])
    for lead in range(0, 3 * lanes(type), 5):
        a = placed(0, type, np.zeros(len(b) + 400), gap=lead // 2)
        a[lead : lead + len(b) : 1 + lead % 7] = b[:] = 1
        arguments = a.ctypes.data, b.ctypes.data - lead * b.itemsize, None, len(a)
        assert kernel.vector(*arguments, 0) == len(a)
        a[lead + len(b) - 1], b[-1] = 1, 0
        assert kernel.vector(*arguments, 0) == lead + len(b) - 1


def test_a_neighbour_that_is_not_read_may_lie_in_the_next_page():
    kernel = Kernel.of("for (; i < n; i++) if (a[i] == 2 && a[i + 3] == 2) break; return i;", "signed char")
    for length in lengths("signed char"):
        assert kernel.check(placed(0, "signed char", np.ones(length)), None, None, length, 0) == length


@pytest.mark.parametrize("shift", [1, 2, 3])
def test_elements_that_straddle_pages(shift):
    body = "struct __attribute__((packed)) S { int v; } *p = (void *)a; while (p[i].v > 0) i++; return i;"
    kernel = Kernel.of(body)
    for length in lengths("int"):
        a = placed(0, "signed char", np.append(np.ones(4 * length), np.zeros(4)), shift)
        assert kernel.check(a, None, None, 0, 0) == length


@pytest.mark.parametrize("guard", ["a[i] < 0 || a[i] == *b", "a[i] < 0 || (a[i] == 5 && *b)"])
def test_an_invariant_behind_an_exit_is_not_loaded_early(guard):
    kernel = Kernel.of(f"for (; i < n; i++) if ({guard}) break; return i;", "short")
    a = placed(0, "short", np.full(300, -1))
    assert kernel.check(a, None, None, 300, 0) == 0
    if "&&" in guard:
        a[:250] = 1
        assert kernel.check(a, None, None, 300, 0) == 250
