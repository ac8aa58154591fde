import ctypes
import sys

import islpy as isl
import pytest

import polyscop as ps
from polyscop.cli import main
from polyscop.polyhedra import watchdog
from polyscop.polyhedra.budget import budget
from polyscop.scop import detection, limits
from polyscop.scop.dependences import queries as dependences
from polyscop.support.effort import budget_factor
from polyscop.support.processes import Child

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


SHIFT = """void f(int n, int a[n][n]) {
  for (int i = 1; i < n; i++) for (int j = 0; j < n; j++) a[i][j] = a[i - 1][j]; }"""


def test_what_was_too_hard_is_tried_again_with_the_budget_that_the_error_names():
    program = ps.parse(SHIFT)
    with ps.work_budget(1e-5):
        assert not program.scops()
        assert "--budget 10" in program.explain()[0].rejection.hint
    [scop] = program.scops()
    with ps.work_budget(1e-5), pytest.raises(ps.BudgetExceeded, match=r"polyscop.work_budget\(10\)"):
        scop.dependences()
    with ps.work_budget(10):
        assert not scop.dependences().raw.is_empty()
        with pytest.raises(ps.BudgetExceeded, match="--budget 100`"), budget(10, "counting"):
            isl.Set("{ [i, j] : 0 <= j <= i < 300 }").count_val()


def test_child_processes_get_the_budget(monkeypatch):
    monkeypatch.setenv("POLYSCOP_BUDGET", "3")
    with Child(["polyscop.support.effort"]) as child:
        with ps.work_budget(7):
            assert child.call(budget_factor) == 7
        assert child.call(budget_factor) == 3


def test_the_option_of_the_commands(tmp_path, capsys):
    (tmp_path / "f.c").write_text(SHIFT)
    for factor, status, words in (
        ("0.00001", 0, "budget exceeded"),
        ("10", 0, "parallel"),
        ("-1", 1, "above 0"),
    ):
        assert main(["explain", str(tmp_path / "f.c"), f"--budget={factor}"]) == status
        assert words in "".join(capsys.readouterr())


@pytest.mark.parametrize("factor", [0, "10", float("nan"), 1e9])
def test_a_budget_is_a_positive_factor(factor):
    with pytest.raises(ps.ArgumentError), ps.work_budget(factor):
        pass
