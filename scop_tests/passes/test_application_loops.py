"""Loops as applications write them get new loops for AVX2, and keep their bits."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.scev import Wrap, scalar_evolution
from polyscop.passes.complex_parts import is_quotient_part
from polyscop.passes.normalize import REWRITES, normalize
from polyscop.passes.normalize.complex_numbers import complex_calls
from polyscop.passes.normalize.versions import flags
from polyscop.scop import find_scops
from scop_tests.cpus import AVX2
from scop_tests.generating import FALLBACK, OPTIMIZED, generated
from scop_tests.passes.normalizing import FOR, Optimized

SIZES = ((0, 0), (1, 1), (3, 70), (70, 3), (75, 141))


def _random(*counts, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.uniform(0.1, 1, count + 1).astype(dtype) for count in counts]


def _automatic(source):
    return generated(FOR + source, lambda scop: ps.auto_schedule(scop, cpu="haswell"), target=AVX2)


def _script(source):
    [scop] = ps.parse(FOR + source).scops()
    return ps.auto_schedule(scop, cpu="haswell").to_script()


CLAMPED = """#define CLAMP(v, n) ((v) < 0 ? 0 : (v) > (n) - 1 ? (n) - 1 : (v))
long f(int h, int w, int k, float *x, float *taps, float *y) { int r = k / 2;
  FOR(i,0,h) FOR(j,0,w) { float s = 0;
    FOR(u,-r,r+1) FOR(v,-r,r+1) s += taps[(u+r)*k + v+r] * x[CLAMP(i+u, h)*w + CLAMP(j+v, w)];
    y[i*w + j] = s; } return 0; }"""


def test_a_clamped_window_of_unknown_size_gets_an_interior():
    code = Optimized(CLAMPED)
    assert "vectorized" in code.said and code.versions and "borders split off" in code.said
    for h, w in SIZES:
        for k in (1, 5, 9):
            code.agrees(h, w, k, *_random(h * w, k * k, h * w))


DILATED = """void f(int c, int n, int k, int gap, float *x, float *taps, float *y) {
  FOR(o,0,c) FOR(t,0,n) { float s = 0;
    FOR(i,0,c) FOR(u,0,k) { int at = t - (k-1-u)*gap; if (at >= 0) s += taps[(o*c + i)*k + u] * x[i*n + at]; }
    y[o*n + t] = s; } }"""


@pytest.mark.parametrize("gap", [0, 1, 4, 100])
def test_any_dilation_runs_the_new_loops_if_the_result_lies_just_before_the_input(gap):
    assert "vectorize" in _script(DILATED)
    code, (c, n, k) = _automatic(DILATED), (33, 70, 3)
    both, taps = _random(2 * c * n, c * c * k)
    assert code.run(c, n, k, gap, (both, c * n), taps, (both, 0)) == OPTIMIZED
    assert code.run(c, n, k, gap, (both, c * n - 1), taps, (both, 0)) == FALLBACK
    assert code.run(c, n, k, gap, (both, 0), taps, (both, c * n - 1)) == FALLBACK


def test_rows_of_a_table_around_half_a_window():
    code = Optimized("""long f(int h, int w, int k, float *x, float *taps, float *y) {
      float *in[80], *out[80]; FOR(i,0,h) { in[i] = x + i*w; out[i] = y + i*w; }
      FOR(j,0,w) FOR(i,k/2,h-k/2) { float s = 0;
        FOR(u,0,k) s += taps[u] * in[i + u - k/2][j]; out[i][j] = s; }
      return 0; }""")
    assert "reordered" in code.said or "vectorized" in code.said
    for h, w in SIZES:
        for k in (0, 4, 7):
            code.agrees(h, w, k, *_random(h * w, k, h * w))


SOLVES = """void f(int n, int m, double *k, double *u, double *last) { double own[200], *w = WORK;
  FOR(j,0,m) { w[0] = u[j];
    FOR(i,1,n) w[i] = 1 / (2 + k[i*m + j] * w[i-1]);
    u[(n-1)*m + j] = w[n-1];
    for (int i = n - 2; i >= 0; i--) u[i*m + j] = w[i] - u[(i+1)*m + j]; } }"""


@pytest.mark.parametrize("work", ["own", "last"])
def test_columns_through_a_scratch_array_run_side_by_side(work):
    source = SOLVES.replace("WORK", work)
    assert "privatize" in _script(source)
    assert _automatic(source).run(90, 141, *_random(90 * 141, 90 * 141, 90, dtype=float)) == OPTIMIZED


def test_privatizing_assumes_that_a_read_at_the_end_finds_what_was_written():
    source = """void f(int n, int m, double *a, double *w, double *y) {
      FOR(j,0,m) { FOR(i,0,n) w[i] = a[i*m + j]; y[j] = w[n - 1] + w[0]; } }"""
    code = generated(FOR + source, lambda scop: ps.Schedule(scop).privatize("w"))
    a, w, y = _random(20, 6, 4, dtype=float)
    assert code.run(5, 4, a, (w, 1), y) == OPTIMIZED
    assert code.run(0, 4, a, (w, 1), y) == FALLBACK


def test_copies_of_scratch_arrays_are_laid_out_across_the_columns():
    source = """long f(int n, int m, double *q) { double column[128], slope[128];
      FOR(j,0,m) { FOR(k,0,n) column[k] = q[k*m + j];
        FOR(k,1,n) slope[k] = column[k] - column[k-1];
        FOR(k,2,n) q[k*m + j] = column[k] + slope[k] * slope[k-1]; } return 0; }"""
    assert "layout" in _script(source)
    code = Optimized(source)
    for n, m in (*SIZES, (128, 1100)):
        code.agrees(n, m, *_random(n * m, dtype=float))


@pytest.mark.parametrize("loops", ["FOR(i,0,n*m)", "FOR(r,0,n) FOR(i,r*m,r*m+m)"])
def test_square_roots_get_vectors(loops):
    code = Optimized(
        f"long f(int n, int m, float *x) {{ {loops} x[i] = __builtin_sqrtf(x[i] - .3f); return 0; }}"
    )
    assert "@llvm.sqrt.v8f32" in code.text
    for n, m in SIZES:
        code.agrees(n, m, *_random(n * m))


def test_a_square_by_pow_is_a_product():
    source = """double pow(double, double); long f(int n, int m, double *a, double *y) {
      FOR(i,0,n) FOR(j,0,n) { double s = 0; FOR(k,0,m) s += pow(a[i*m + k] - a[j*m + k], 2); y[i*n + j] = s; }
      return 0; }"""
    code = Optimized(source)
    assert "vectorized" in code.said and "call double @pow" not in code.text
    assert "@pow" in ps.parse("double pow(float, double); double f(float x) { return pow(x, 2); }").text
    assert "call double @pow" in ps.parse(FOR + source, flags=["-fno-builtin"]).text
    for n, m in SIZES:
        code.agrees(n, m, *_random(n * m, n * n, dtype=float))


@pytest.mark.parametrize("index", ["unsigned", "unsigned long"])
def test_an_unrolled_sum_that_counts_down_to_its_tail(index):
    code = Optimized(f"""long f(int n, int m, float *a, float *c) {{ FOR(i,0,n) FOR(j,0,n) {{
      float *x = a + i*m, *y = a + j*m, s = 0, t = 0; {index} left = m;
      for (; left >= 2; left -= 2, x += 2, y += 2) {{ s += x[0] * y[0]; t += x[1] * y[1]; }}
      while (left--) s += *x++ * *y++;
      c[i*n + j] = s + t; }} return 0; }}""")
    assert "vectorized" in code.said
    assert all(scop.depth == 1 for scop in find_scops(code.program.module.function("f"), plain=True).scops)
    for n, m in SIZES:
        code.agrees(n, m, *_random(n * m, n * n))


def test_a_pointer_through_a_triangle_with_unsigned_counters():
    [scop] = ps.parse("""void f(unsigned n, double *p, double *y) {
      for (unsigned i = 0; i < n; i++) for (unsigned j = 0; j < i; j++) y[i] += *p++; }""").scops()
    assert scop.depth == 2 and all(access.exact for s in scop.statements for access in s.accesses)


@pytest.mark.parametrize(
    ("test", "wraps"), [("i < n", False), ("n > i", False), ("i <= n", True), ("i != n", True)]
)
def test_only_a_strict_test_keeps_an_unsigned_counter_from_wrapping(test, wraps):
    source = f"void f(unsigned s, unsigned n, char *p) {{ for (unsigned i = s; {test}; i++) p[i] = 0; }}"
    function = ps.parse(source).module.function("f")
    [step] = [instruction for instruction in function.instructions() if instruction.opcode == "add"]
    assert isinstance(scalar_evolution(function).unsigned(step).atom, Wrap) == wraps


def test_the_smallest_of_a_list_in_a_table_of_two_rows():
    code = Optimized("""long f(int n, int m, double *a, double *above, double *row) {
      FOR(i,0,n) { FOR(j,1,m) { double three[3] = {above[j], above[j-1], row[j-1]}, *best = three;
          for (double *at = three; ++at != three + 3;) best = *at < *best ? at : best;
          row[j] = *best + a[i] * a[j]; }
        double *old = above; above = row; row = old; } return 0; }""")
    assert "skewed" in code.said and "@llvm.arithmetic.fence" in code.text
    for n, m in (*SIZES, (41, 300)):
        code.agrees(n, m, *_random(n + m, m, m, dtype=float))


def test_a_flag_that_chooses_between_two_sums_gets_versions():
    code = Optimized("""long f(int n, int mode, double *a, double *b, double *c) {
      FOR(i,0,n) FOR(j,0,n) { double s = 0;
        if (mode > 1) FOR(k,0,n) s += a[i*n + k] * b[k*n + j]; else FOR(k,0,n) s += a[k*n + i] * b[k*n + j];
        c[i*n + j] = s; } return 0; }""")
    assert "a version for each value" in code.said and code.versions == 2
    for n in (0, 1, 70):
        for mode in (0, 2):
            code.agrees(n, mode, *_random(n * n, n * n, n * n, dtype=float))


def test_a_flag_that_is_tested_in_two_places_splits_a_nest_once():
    function = ps.parse(
        FOR
        + """void f(int n, int mode, double *a, double *b) { FOR(i,0,n) FOR(j,0,n) {
          if (i & 1) a[j] += mode > 1 ? b[i] : b[j] * 2; else b[j] += mode > 1 ? a[i] : a[j] * 3; } }"""
    ).module.function("f")
    [nest] = loop_forest(function).top_level
    assert len({flag for _, flag in flags(nest)}) == 2
    assert len(normalize(nest.header, [each for each in REWRITES if each.applies is flags]).headers) == 2


@pytest.mark.parametrize("source", [CLAMPED, SOLVES.replace("WORK", "own")], ids=["borders", "scratch"])
def test_the_tree_and_the_jscop_file_of_an_automatic_schedule_open_again(source):
    [scop] = ps.parse(FOR + source).run_passes("fold-phis", "gvn", "selects").scops()
    schedule = ps.auto_schedule(scop, cpu="haswell")
    assert len(schedule.scop.statements) > 4 and "__" in schedule.to_script()
    for opened in (ps.Schedule(scop, str(schedule.tree)), ps.Schedule.from_jscop(scop, schedule.to_jscop())):
        assert {s.name for s in opened.scop.statements} >= {s.name for s in schedule.scop.statements}


def test_a_complex_substitution_upwards_is_tiled():
    code = Optimized("""long f(int n, int m, double _Complex a[n][n], double _Complex b[m][n]) {
      FOR(j,0,m) for (int k = n - 1; k >= 0; k--) { b[j][k] /= a[k][k];
        FOR(i,0,k) b[j][i] -= b[j][k] * a[k][i]; }
      return 0; }""")
    assert "packed" in code.said
    for n, m in ((0, 0), (5, 3), (530, 13)):
        a = _random(2 * n * n, dtype=float)[0] / (n + 1)
        a[: 2 * n * n : 2 * n + 2] = 1
        code.agrees(n, m, a, *_random(2 * n * m, dtype=float))


def test_a_window_that_its_bounds_cut_off_gets_versions_for_its_stride():
    code = Optimized("""long f(int n, int w, int k, int step, float *x, float *y) {
      int m = (w - 1) / step + 1;
      FOR(i,0,n) FOR(j,0,m) { int from = j*step - 1, to = from + k < w ? from + k : w; float s = 0;
        FOR(v, from < 0 ? 0 : from, to) s += x[i*w + v];
        y[i*m + j] = s; } return 0; }""")
    assert "versions for strides of 1 and 2" in code.said
    for n, w in SIZES:
        for step in (1, 2, 3):
            code.agrees(n, w, 3, step, *_random(n * w, n * w + n))


@pytest.mark.parametrize(
    "source",
    [
        """void f(int n, int m, int far, unsigned char *p, int counts[][256][256]) {
          FOR(d,1,far) FOR(i,0,n) FOR(j,0,m) counts[d][p[i*m + j]][p[(i+d)*m + j]]++; }""",
        """void f(int n, double a[n][n]) { FOR(k,0,n) FOR(i,k+1,n) { double s = a[i][k] /= a[k][k];
          FOR(j,k+1,n) if (s != 0) a[i][j] -= s * a[k][j]; } }""",
    ],
    ids=["histogram", "results that may be skipped"],
)
def test_what_registers_cannot_hold_gets_no_register_tile(source):
    script = _script(source)
    assert "vectorize" not in script and "unroll_and_jam" not in script


@pytest.mark.parametrize("sizes", ["long w, long k", "long k, long w", "unsigned long w, unsigned long k"])
def test_rows_whose_length_is_a_difference_have_a_shape_in_any_order_of_arguments(sizes):
    source = f"""void f({sizes}, float *x, float *y) {{ __typeof__(w) i, j, m = w - k + 1;
      for (i = 0; i < m; i++) for (j = 0; j < m; j++) y[i*m + j] = x[j*w + i]; }}"""
    [scop] = ps.parse(source).scops()
    assert all(access.exact for statement in scop.statements for access in statement.accesses)
    code = generated(source, lambda scop: ps.Schedule(scop).interchange("i", "j"))
    w_and_k = (3, 9) if sizes.endswith("w") else (9, 3)
    assert code.run(*w_and_k, *_random(81, 49)) == OPTIMIZED


def test_a_pointer_that_runs_to_the_end_of_its_row():
    source = """void f(int n, int m, float *x, float *y) {
      FOR(i,0,n) { float *row = x + i*m; for (float *p = row; p != row + m; p++) y[i] += *p; } }"""
    code = generated(FOR + source, lambda scop: ps.Schedule(scop).interchange("i", "p"))
    assert code.run(5, 7, *_random(35, 5)) == OPTIMIZED
    code.run(5, 0, *_random(0, 5))


def test_both_parts_of_a_complex_quotient_stay_in_one_statement():
    function = ps.parse(
        FOR
        + """void f(int n, double _Complex *a, double *re, double *im) { FOR(i,0,n) FOR(j,0,n) {
          double _Complex x = a[i], y = a[j]; if (n > 9) re[0] = 0;
          x /= y; re[j] = __real__ x; im[j] = __imag__ x; } }"""
    ).module.function("f")
    normalize(loop_forest(function).top_level[0].header, [r for r in REWRITES if r.applies is complex_calls])
    [scop] = find_scops(function).scops
    counts = [sum(map(is_quotient_part, statement.instructions)) for statement in scop.statements]
    assert [count for count in counts if count] == [2]
