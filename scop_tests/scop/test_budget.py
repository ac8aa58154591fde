import ctypes
import sys

import islpy as isl
import pytest

import polyscop as ps
from polyscop.polyhedra import watchdog
from polyscop.polyhedra.budget import budget
from polyscop.scop import detection, limits
from polyscop.scop.dependences import queries as dependences

EXPLODING = """void f(long n, long m, long p, long q, float *a) {
  for (long i = p; i < n; i++) for (long j = q; j < m; j++) for (long k = 0; k < n; k++)
    a[i*37 + j*101 + k*331] = a[i*41 + j*7 + k*13 + 3] + a[i*5 + j*331 + k*17 + 7] + a[i*19 + j*23 + k*29];
}"""


def test_a_partial_answer_is_never_returned():
    triangle = isl.Set("{ [i, j, k] : 0 <= k <= j <= i < 300 }")
    with pytest.raises(ps.BudgetExceeded, match="while counting"), budget(100, "counting"):
        triangle.count_val()
    assert triangle.count_val().to_python() == 300 * 301 * 302 // 6


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX timers")
def test_few_operations_on_huge_numbers_are_stopped_too():
    [scop] = ps.parse(EXPLODING).scops()
    with pytest.raises(ps.BudgetExceeded):
        scop.dependences()
    assert not isl.Set("{ [i] : 0 <= i < 3 }").is_empty()


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX timers")
def test_the_watchdog_takes_no_other_address_for_the_context():
    library, context = ctypes.PyDLL(isl._isl.__file__), watchdog._abort_event()[1].argument
    assert watchdog._is_context(library, context)
    other = ctypes.create_string_buffer(4096)
    for address in (0, 8, 2**63, context + 8, id(isl.DEFAULT_CONTEXT), ctypes.addressof(other)):
        assert not watchdog._is_context(library, address)


def test_operations_are_counted_where_the_context_is_not_found(monkeypatch):
    monkeypatch.setattr(watchdog, "_is_context", lambda *_: False)
    monkeypatch.setattr(watchdog, "_abort_event", watchdog._abort_event.__wrapped__)
    assert watchdog._abort_event() is None
    with pytest.raises(ps.BudgetExceeded), budget(100, "counting"):
        isl.Set("{ [i, j, k] : 0 <= k <= j <= i < 300 }").count_val()


def test_dependences_that_were_too_hard_are_not_tried_again(monkeypatch):
    [scop] = ps.parse("void f(int n, int *a) { for (int i = 0; i < n; i++) a[i + 1] = a[i]; }").scops()
    with monkeypatch.context() as patch, pytest.raises(ps.BudgetExceeded):
        patch.setattr(dependences, "FLOW_OPERATIONS", 10)
        scop.dependences()
    with pytest.raises(ps.BudgetExceeded, match="computing the dependences"):
        scop.dependences()


def test_the_loops_in_a_nest_that_was_too_hard_get_less(monkeypatch):
    granted = []

    def too_little(operations, task):
        granted.append(operations)
        return budget(10, task)

    monkeypatch.setattr(detection, "budget", too_little)
    nest = "".join(f"for (int {i} = 0; {i} < n; {i}++) " for i in "ijklpqrs") + "a[i] += s;"
    assert ps.parse(f"void f(int n, int *a) {{ {nest} }}").scops() == []
    assert granted[0] == limits.MAX_OPERATIONS and granted[-1] == limits.MAX_OPERATIONS // 16
