"""The chain of memory states, and how far a walk along it gets."""

import pytest

from polyscop.analysis.alias import MemoryLocation
from polyscop.analysis.memory_ssa import WALK_BUDGET, MemoryDef, MemoryPhi, memory_ssa
from polyscop.ir import Load, read_module
from scop_tests.support import c_to_ir


def last_load(source):
    """MemorySSA, the state that the last load sees, and its clobber."""
    function = read_module(c_to_ir(source)).function("f")
    load = [i for i in function.instructions() if isinstance(i, Load)][-1]
    memory = memory_ssa(function)
    return memory, memory.before[load], memory.clobber(MemoryLocation.of(load), memory.before[load])


def test_the_walk_stops_at_the_store_that_may_alias():
    _, seen, clobber = last_load("int f(int *a) { a[0] = 1; a[1] = 2; return a[0]; }")
    assert isinstance(clobber, MemoryDef) and seen.previous is clobber


@pytest.mark.parametrize(("index", "passes"), [(1, True), (0, False)])
def test_a_join_is_passed_only_if_no_arm_writes(index, passes):
    memory, seen, clobber = last_load(f"int f(int *a, int c) {{ if (c) a[{index}] = 1; return a[0]; }}")
    assert isinstance(seen, MemoryPhi) and len(seen.incoming) == 2
    assert clobber is (memory.entry if passes else seen)


def test_a_store_of_an_earlier_iteration_is_a_clobber():
    _, seen, clobber = last_load(
        "int f(int *a, long n) { int s = 0; for (long i = 0; i < n; i++) a[i + 1] = 1, s += a[i]; return s; }"
    )
    assert isinstance(clobber, MemoryPhi) and seen.previous is clobber


def test_a_loop_that_writes_elsewhere_is_passed():
    memory, _, clobber = last_load(
        "void f(int *restrict a, int *b, int n) { for (int i = 0; i < n; i++) a[i] = b[i]; }"
    )
    assert clobber is memory.entry


def test_a_long_walk_is_cut_short():
    stores = "".join(f"a[{index}] = 1;" for index in range(1, 2 * WALK_BUDGET))
    _, seen, clobber = last_load(f"int f(int *a) {{ {stores} return a[0]; }}")
    assert isinstance(clobber, MemoryDef) and clobber is not seen
