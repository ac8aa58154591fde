"""Statements, subregions and the scalars that pass between them."""

import numpy as np

import polyscop as ps
from polyscop.scop.kinds import AccessKind
from scop_tests.scop.models import detection, explicit, implicit, model, numbers, touches

TWO_STORES = """void f(int n, double *restrict a, double *restrict b) {
    for (int i = 0; i < n; i++) { a[i] += 1; b[i] *= 2; } }"""


def test_granularity():
    assert [s.name for s in model(TWO_STORES).statements] == ["Stmt_for_body", "Stmt_for_body_b"]
    assert [s.name for s in model(TWO_STORES, granularity="bb").statements] == ["Stmt_for_body"]


def test_interleaved_accesses_stay_in_one_statement():
    scop = model("""void f(int n, double *a, double *b) {
        for (int i = 0; i < n; i++) { double old = a[i]; a[i] = 0; b[i] = old; } }""")
    assert len(scop.statements) == 1


def test_an_accumulator_has_phi_and_scalar_accesses():
    scop = model("""double f(int n, double w, double *a) {
        double s = 0; for (int i = 0; i < n; i++) s += w * a[i]; return s; }""")
    header, body = scop.statements
    assert implicit(header) == {("PHI", "read", "s"), ("SCALAR", "write", "s")}
    assert implicit(body) == {("SCALAR", "read", "w"), ("SCALAR", "read", "s"), ("PHI", "write", "s")}
    assert [value.opcode for value in scop.escaping] == ["phi"]


def test_what_can_be_recomputed_needs_no_access():
    scop = model("""void f(int n, int *a) {
        for (int i = 0; i < n; i++) { int k = 3 * i + n; for (int j = 0; j < n; j++) a[j] = k; } }""")
    [statement] = scop.statements
    [store] = statement.instructions
    assert not implicit(statement) and len(scop.recomputed(store.value, statement).terms) == 2


def test_an_exit_phi_is_only_written_and_only_by_blocks_that_run():
    scop = model("""define i32 @f(ptr %v) {
    entry:
      br label %head
    head:
      %i = phi i64 [ 0, %entry ], [ %i1, %latch ]
      %far = icmp sgt i64 %i, 99
      br i1 %far, label %never, label %latch
    never:
      br label %out
    latch:
      %got = load i32, ptr %v
      %i1 = add nsw i64 %i, 1
      %more = icmp slt i64 %i1, 9
      br i1 %more, label %head, label %out
    out:
      %r = phi i32 [ 1, %never ], [ %got, %latch ]
      ret i32 %r
    }""")
    [statement] = scop.statements
    assert implicit(statement) == {("EXIT_PHI", "write", "r")} and not scop.escaping


def test_a_branch_on_data_is_a_subregion():
    scop = model("""void f(int n, double *restrict a, double *restrict b) {
        for (int i = 0; i < n; i++) { a[i] -= 1; if (a[i] > 0) b[i] = 0; } }""")
    [statement] = scop.statements
    assert "__TO__" in statement.name and statement.exit is not None
    assert explicit(scop, "a")[1].kind is AccessKind.MUST_WRITE
    assert explicit(scop, "b")[0].kind is AccessKind.MAY_WRITE and explicit(scop, "b")[0].conditional
    assert ps.validate(scop, 9, numbers(9), numbers(9)).instances == 9


SPARSE = """void f(int n, int *start, double *restrict v, double *restrict y) {
    for (int i = 0; i < n; i++) { y[i] = 0; for (int j = start[i]; j < start[i + 1]; j++) y[i] += v[j]; } }"""


def test_a_loop_with_bounds_from_data_goes_into_a_statement():
    found = detection(SPARSE)
    [scop], [rejection] = found.scops, found.rejections.values()
    assert scop.dependences().loop("i").is_parallel
    assert rejection.code == "data-dependent-exit" and "read from start" in rejection.message
    assert ps.validate(scop, 3, np.array([0, 2, 2, 5], np.int32), numbers(5), numbers(3)).instances == 3


def test_without_approximation_the_inner_loop_is_the_scop():
    [scop] = detection(SPARSE, approximate=False).scops
    assert [loop.name for loop in scop.loops] == ["j"]


def test_a_counted_loop_under_a_branch_keeps_its_range():
    scop = model("""void f(int n, int m, double a[restrict n][m], double *restrict x) {
        for (int i = 0; i < n; i++) if (x[i] > 0) for (int j = 1; j < m; j++) a[i][j] = 0; }""")
    assert touches(scop, explicit(scop, "a")[0], "[i] -> [i, j] : 0 < j < m")
