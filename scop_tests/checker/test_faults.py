"""Put a fault into the scheduler or a rewrite. The checker must keep the original loops, and say why.

The first group are the faults of that kind that version 0.1.0 had.
"""

import re
from dataclasses import replace

import pytest

import polyscop as ps
from polyscop.loops import affine, building, checks, scanning
from polyscop.loops.ir import ForLoop, Home, Team, descendants, map_nodes
from polyscop.loops.rewrites import forwarding, packing, registers
from polyscop.native import Target
from polyscop.schedule.marks import Jam, Pack, Parallel, Vectorize, insert_mark
from polyscop.schedule.scalars import (
    cleanup,
    coalescing,
    contract_temporaries,
    remove_scalar_dependences,
    work_arrays,
)
from polyscop.verify import checker
from scop_tests.generating import timed

FOR = "#define FOR(i, from, to) for (int i = from; i < to; i++)\n"
PRODUCT = """void f(int n, int m, double a[n][n], double b[n][m], double c[n][m]) {
  FOR(i,0,n) FOR(j,0,m) FOR(k,0,n) c[i][j] += a[i][k] * b[k][j]; }"""
SWEEP = "void f(int n, double a[n][n]) { FOR(i,1,n) FOR(j,1,n-1) a[i][j] += a[i-1][j+1] + a[i][j-1]; }"
TILED = timed(["i, j, k"], {0: [Jam(3)], 1: [Vectorize(4, 2)]})


@pytest.fixture
def refusal(monkeypatch):
    """Why the checker refuses the new loops once `fault` is in place. Before, it must accept them."""

    def find(source, schedule, fault, **options):
        def reasons():
            program = ps.parse(FOR + source)
            generated = program.apply(schedule(*program.scops()), **options)
            found = [r.message for r in generated.remarks if "checker" in r.message and not r.applied]
            assert ("polyscop.optimized" in str(generated)) != bool(found)
            return "".join(found)

        assert not reasons()
        monkeypatch.setattr(*fault)
        return reasons()

    return find


def rewritten(rewrite):
    return lambda scop: ps.Schedule(rewrite(scop))


def test_a_scratch_row_that_loses_its_own_subscript(refusal):
    source = """void f(int n, float a[restrict n][n], float b[restrict n][n], float *y) {
      FOR(i,0,n) { float w[600], top = -1, z = 0;
        FOR(j,0,n) { float s = 0; FOR(k,0,n) s += a[i][k] * b[j][k]; w[j] = s; if (s > top) top = s; }
        FOR(j,0,n) z += w[j] - top;
        y[i] = z; } }"""
    right = work_arrays.temporary_for

    def all_dimensions_are_copies(*arguments):
        array, elements = right(*arguments)
        return replace(array, copy_dimensions=len(array.shape)), elements

    def schedule(scop):
        private = work_arrays.expand_work_arrays(scop, scop.arrays)
        assert private is not scop
        return ps.Schedule(contract_temporaries(private, private.schedule))

    assert "another value" in refusal(
        source, schedule, (work_arrays, "temporary_for", all_dimensions_are_copies)
    )


def test_two_scalars_merged_over_a_copy_whose_source_is_still_used(refusal):
    source = """void f(int n, double C[n][n], double A[n][n]) { FOR(i,0,n) FOR(j,0,n) { double y, z;
      if (i < j) { z = A[i][j] / 3; y = C[i][j] / 5; } else { y = C[i][j] / 7; z = A[i][j] / 9; }
      C[i][j] = z;
      if (i >= j) { y = z; A[j][i] = 0; }
      A[i][j] = y; } }"""
    fault = coalescing, "_has_other_use", lambda *_: False
    assert "another value" in refusal(source, rewritten(remove_scalar_dependences), fault)


def test_an_overlap_test_that_forgets_a_dropped_store(refusal):
    source = "void f(int n, double *c, double *d) { FOR(i,0,n) { double old = c[i]; d[i] = 0; c[i] = old; } }"
    right = checks._extent
    fault = checks, "_extent", lambda scop, *rest: right(replace(scop, _source=None), *rest)
    assert "lie apart" in refusal(source, rewritten(cleanup.remove_dead_code), fault)


def test_no_overlap_test_between_two_types(refusal):
    source = "void f(int n, const float *in, int *out) { FOR(i,0,n) out[i] = in[i]; }"
    fault = (
        building,
        "disjoint_pairs",
        lambda scop, *rest: checks.disjoint_pairs(replace(scop, apart_by_type=()), *rest),
    )
    assert "lie apart" in refusal(source, ps.Schedule, fault)


def test_a_long_loop_whose_counter_claims_the_range_of_a_short_one(refusal):
    source = """void f(double *restrict a, double *restrict b) { FOR(t,0,4) {
      FOR(j,0,3) a[j] += b[j] * a[199999];
      FOR(j,1,200000) a[j] = a[j] * 0.5 + a[j - 1] * 0.25; } }"""

    def own_range(_, name, lower, upper):
        return affine.Variable(name, affine.magnitude(lower, upper) + (1 << 17))

    assert "is read after its element has changed" in refusal(
        source, ps.Schedule, (scanning._Bindings, "counter", own_range)
    )


def test_threads_that_fill_a_panel_through_one_register(refusal):
    source = """void f(int n, int m, double alpha, double a[n][m], double *b, double c[n][8]) {
      FOR(i,0,n) FOR(j,0,8) FOR(k,0,m) c[i][j] += (alpha * b[2 * j + 8 * k]) * a[i][k]; }"""

    def schedule(scop):
        outer = insert_mark(insert_mark(scop.schedule.get_root().child(0), Pack("MemRef_b")), Parallel())
        return ps.Schedule(scop, insert_mark(outer.child(0), Vectorize(4, 2)).get_schedule())

    def also_on_threads(nodes):
        def change(node, _):
            is_straight = isinstance(node, ForLoop) and all(
                isinstance(run, forwarding.Run) for run in node.body
            )
            return forwarding._forward(node, list(node.body)) if is_straight and node.hints.threads else None

        return map_nodes(nodes, change)

    fault = "polyscop.loops.lowering.forward_values", also_on_threads
    assert refusal(source, schedule, fault, threads=2)


def test_a_parameter_that_is_taken_for_a_counter(refusal):
    def like_a_counter(self, name, magnitude):
        affine.Variable.__init__(self, name, magnitude)

    source = re.sub(r"\bm\b", "vector", PRODUCT)
    assert refusal(source, TILED, (affine.ParameterVariable, "__init__", like_a_counter))


def test_registers_for_an_element_that_another_access_reaches(refusal):
    source = "void f(int n, double *a) { FOR(i,0,n) FOR(j,0,n) a[i] += a[j]; }"
    assert "not written back" in refusal(source, ps.Schedule, (registers, "_is_alone", lambda *_: True))


def test_a_conditional_store_that_becomes_certain(refusal):
    source = "void f(int n, double *a, double *b) { FOR(i,0,n) FOR(j,0,n) if (a[i] < b[j]) a[i] = b[j]; }"
    fault = registers, "replace", lambda item, only_changes=None, **fields: replace(item, **fields)
    assert "touches more of a" in refusal(source, ps.Schedule, fault)


def test_a_packed_copy_of_elements_that_change(refusal):
    source = "void f(int n, double a[n][n]) { FOR(i,1,n) FOR(j,0,n) a[i][j] += a[i-1][j]; }"
    schedule = timed(["i, j"], {0: [Pack("MemRef_a")]})
    assert "has changed" in refusal(source, schedule, (packing, "may_meet", lambda *_: False))


def test_a_panel_that_all_threads_share(refusal):
    schedule = timed(["i, j, k"], {0: [Parallel()], 1: [Pack("MemRef_b")]})
    fault = packing, "Home", type("Homes", (), {"PRIVATE": Home.SHARED})
    assert "threads would race" in refusal(PRODUCT, schedule, fault, threads=2)


@pytest.mark.parametrize(
    "unordered", [{"team": Team(2, 2, ())}, {"independent": True}], ids=["threads", "independent"]
)
def test_a_loop_that_carries_a_dependence_taken_as_unordered(refusal, unordered):
    right = building.lower

    def lower(*arguments):
        loop, fields = next(n for n in descendants(right(*arguments)) if isinstance(n, ForLoop)), unordered
        if "team" not in fields:
            fields = {"hints": replace(loop.hints, **fields)}
        return (replace(loop, **fields),)

    assert "in no order" in refusal(SWEEP, ps.Schedule, (building, "lower", lower))


def test_a_missing_test_of_an_assumption(refusal):
    source = "void f(long h, long w, long pitch, int *a) { FOR(r,1,h) FOR(c,0,w) a[r * pitch + c] += 1; }"
    assert "nothing tests that" in refusal(source, ps.Schedule, (building, "assumption_tests", lambda *_: []))


def test_a_rewritten_model_is_checked_against_the_source():
    program = ps.parse(FOR + SWEEP)
    [scop] = program.scops()
    band = scop.schedule.get_root().child(0)
    order = band.delete().insert_partial_schedule(band.band_get_partial_schedule().neg()).get_schedule()
    with pytest.warns(UserWarning, match="checker could not prove"):
        assert "polyscop.optimized" not in str(program.optimize(ps.Schedule(replace(scop, schedule=order))))


def test_a_reordered_sum_needs_the_permission_of_the_user():
    [scop] = ps.parse(
        FOR + "void f(int n, double *s, double a[n][n]) { FOR(i,0,n) FOR(j,0,n) *s += a[j][i]; }"
    ).scops()
    routine = building.build_routine(
        ps.Schedule(scop, reassociate=True).interchange("i", "j"), Target.host(), 1
    )
    checker.check(routine, reassociate=True)
    with pytest.raises(checker.Unproven, match="has to follow"):
        checker.check(routine)


def test_the_original_loops_stay_when_the_checker_runs_out_of_budget(monkeypatch):
    program = ps.parse(FOR + PRODUCT)
    monkeypatch.setattr(checker, "OPERATIONS", 100)
    generated = program.apply(TILED(*program.scops()))
    assert "polyscop.optimized" not in str(generated)
    assert "budget exceeded while checking the new loops" in generated.remarks[0].message


def test_a_sum_that_skips_any_number_of_iterations_is_followed_by_induction():
    program = ps.parse(
        FOR
        + """void f(int n, int w, int pad, float a[n][n], float b[w][w], float c[n][n]) {
      FOR(y,0,n) FOR(x,0,n) { float s = 0;
        FOR(u,0,w) FOR(v,0,w) { int i = y + u - pad, j = x + v - pad;
          if (i >= 0 && i < n && j >= 0 && j < n) s += a[i][j] * b[u][v]; }
        c[y][x] = s; } }"""
    )
    generated = program.apply(rewritten(remove_scalar_dependences)(*program.scops()))
    assert not generated.remarks and "polyscop.optimized" in str(generated)
