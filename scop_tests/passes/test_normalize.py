"""Nests that need a rewrite before they can be scheduled. Each runs before and after, at sizes from 0 up."""

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from polyscop.passes import normalize
from scop_tests.generating import random
from scop_tests.passes.normalizing import FOR, Optimized


def test_each_combination_of_flags_gets_a_version():
    code = Optimized("""long f(int ta, int n, double *a, double *b, double *c, double *gain) {
      long count = 0;
      FOR(i,0,n) FOR(j,0,n) {
        FOR(k,0,n) c[i*n+j] += (ta ? a[k*n+i] : a[i*n+k]) * (gain ? gain[k] : b[k*n+j]);
        count = j; }
      return count; }""")
    assert "a version for each value" in code.said and "vectorized" in code.said and code.versions == 4
    for n in (0, 1, 41):
        for ta in (0, 1):
            for gain in (0, random(n + 1)):
                code.agrees(ta, n, random(n * n + 1), random(n * n + 2), random(n * n + 3), gain)


def test_tests_of_one_mode_make_no_impossible_versions():
    code = Optimized("""long f(int mode, int n, double a[n][n], double b[n][n]) {
      FOR(j,0,n) FOR(i,0,n) {
        switch (mode) {
          case 1: a[i][j] += b[i][j]; break; case 2: a[i][j] *= b[i][j]; break; default: a[i][j] = 1; }
        if (mode == 1) b[i][j] = 0; }
      return 0; }""")
    assert code.versions == 3
    for mode in range(4):
        code.agrees(mode, 300, random(300, 300), random(301, 300))


def test_the_number_of_versions_is_bounded(monkeypatch):
    monkeypatch.setattr(normalize, "MAX_VERSIONS", 3)
    tests = "".join(f"if (mask & {1 << bit}) a[i][j] += a[i][j] / {bit + 2};" for bit in range(5))
    code = Optimized(
        f"long f(int mask, int n, double a[n][n]) {{ FOR(j,0,n) FOR(i,0,n) {{ {tests} }} return 0; }}"
    )
    assert "a version" in code.said and 1 <= code.versions <= 3
    for mask in (0, 5, 31):
        code.agrees(mask, 300, random(300, 300))


def test_a_test_that_could_trap_stays_in_its_loop():
    code = Optimized("""long f(int n, int d, double a[n][n]) {
      FOR(j,0,n) FOR(i,0,n) if (n / d > 2) a[i][j] += 1;
      return 0; }""")
    assert "a version" not in code.said
    code.agrees(0, 0, random(1))


def test_usual_strides_get_versions_and_others_the_nest_as_written():
    code = Optimized("""long f(long n, long width, long taps, long step, double *in, double *w, double *out) {
      for (long r = 0; r < n; r++) for (long c = 0; c < n; c++)
        for (long u = 0; u < taps; u++) for (long v = 0; v < taps; v++)
          out[r * n + c] += w[u * taps + v] * in[(r * step + u) * width + c * step + v];
      return 0; }""")
    assert "strides of 1 and 2" in code.said and code.versions >= 2
    for n in (0, 37):
        for step in (0, 1, 2, 3):
            width = n * step + 5
            code.agrees(n, width, 5, step, random(width, width), random(5, 5), random(n * n + 1))


@pytest.mark.parametrize(("rotation", "period"), [("a = b; b = old;", 2), ("a = b; b = c; c = old;", 3)])
def test_buffers_that_rotate_are_tiled_over_time(rotation, period):
    code = Optimized(f"""long f(int steps, int n, double *a, double *b, double *c) {{
      double *first = a;
      FOR(t,0,steps) {{
        FOR(i,1,n-1) FOR(j,1,n-1) b[i*n+j] = (a[(i-1)*n+j] + a[(i+1)*n+j] + a[i*n+j+1]) / 3;
        double *old = a; {rotation} }}
      return a == first; }}""")
    assert f"unrolled by {period}" in code.said and "tiled t" in code.said
    for steps, n in ((0, 9), (1, 300), (2, 300), (3, 3), (4, 0), (5, 600), (70, 300)):
        code.agrees(steps, n, random(n * n + 1), random(n * n + 2), random(n * n + 3))
    same = random(600, 600)
    code.agrees(3, 600, same, same, random(600, 600))


def test_short_loops_and_small_arrays_make_way_for_vectors():
    code = Optimized("""long f(int n, double p[n][3], double force[n][3]) {
      FOR(i,0,n) { double sum[3] = {0};
        FOR(j,0,n) { double gap[3], square = 1;
          FOR(d,0,3) { gap[d] = p[j][d] - p[i][d]; square += gap[d] * gap[d]; }
          FOR(d,0,3) sum[d] += gap[d] / square; }
        FOR(d,0,3) force[i][d] = sum[d]; }
      return 0; }""")
    assert "short inner loops unrolled" in code.said and "i vectorized" in code.said
    for n in (0, 1, 131):
        code.agrees(n, random(n + 1, 3), random(n + 2, 3))


def test_a_window_on_a_torus_gets_an_affine_interior():
    code = Optimized("""long f(int n, int *a, int *b) {
      FOR(y,0,n) FOR(x,0,n) { int s = 0;
        FOR(u,-1,2) FOR(v,-1,2) if (u || v) s += a[(y + u + n) % n * n + (x + v + n) % n];
        b[y * n + x] = s; }
      return 0; }""")
    assert "short inner loops unrolled" in code.said and "borders split off" in code.said
    for n in (0, 1, 2, 90):
        code.agrees(n, random(n * n + 1, dtype=np.int32), random(n * n + 2, dtype=np.int32))


def test_a_rewrite_that_gains_nothing_is_not_kept():
    source = """long f(int up, int n, double a[n][n], double b[n][n]) {
      FOR(i,0,n) FOR(j,0,n) if (up) a[i][j] += 1; else a[i][j] -= 2;
      return 0; }"""
    code = Optimized(source)
    assert not code.said and "fence" not in code.text and code.text.count("fadd double") == 1


def test_explain_reports_the_normalized_model():
    program = ps.parse(
        FOR
        + """void f(int steps, int n, double *a, double *b) {
      FOR(t,0,steps) {
        FOR(i,1,n-1) FOR(j,1,n-1) b[i*n+j] = (a[(i-1)*n+j] + a[(i+1)*n+j]) / 3;
        double *old = a; a = b; b = old; } }"""
    )
    time, rows, _ = program.explain(cpu="haswell" if native.Target.host().is_x86 else None)
    assert time.modelled and time.parallel is False and rows.parallel
    assert any("unrolled by 2" in remark.message for remark in time.remarks)


def test_an_update_is_parted_from_a_reduction_that_shares_its_load():
    code = Optimized("""long f(int n, double a[n][n], double b[n][n], double c[n][n]) {
      FOR(j,0,n) FOR(i,0,n) {
        double s = 0;
        FOR(k,0,i) { double x = a[i][k]; c[j][k] += b[j][i] * x; s += b[j][k] * x; }
        c[j][i] += s; }
      return 0; }""")
    assert "an update parted from a reduction" in code.said and "packed" in code.said
    for n in (0, 1, 43):
        a, c = random(n * n + 1), random(n * n + 3)
        code.agrees(n, a, random(n * n + 2), c)
        code.agrees(n, a, c, c)


@pytest.mark.parametrize(("start", "end", "is_undone"), [("c[i][j]", "=", True), ("0", "+=", False)])
def test_tiles_by_hand_are_undone_unless_they_shape_a_sum(start, end, is_undone):
    code = Optimized(f"""#define TILES(t) for (int t = 0; t < n; t += 16)
    #define WITHIN(i, t) for (int i = t; i < t + 16 && i < n; i++)
    long f(int n, double a[n][n], double b[n][n], double c[n][n]) {{
      TILES(ii) TILES(jj) TILES(kk) WITHIN(i,ii) WITHIN(j,jj) {{
        double s = {start}; WITHIN(k,kk) s += a[i][k] * b[k][j]; c[i][j] {end} s; }}
      return 0; }}""")
    assert ("its own tiles undone" in code.said) == is_undone and "vectorized" in code.said
    for n in (0, 1, 16, 53):
        code.agrees(n, random(n * n + 1), random(n * n + 2), random(n * n + 3))


SWEEP = "FOR(y,1,n-1) FOR(x,1,n-1) to[y*n+x] = from[y*n+x-1] + from[(y-1)*n+x] - from[(y+1)*n+x];"


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("int now = 0;", "double *from = both[now], *to = both[1 - now]; SWEEP now = 1 - now;"),
        ("_Bool odd = 0;", "double *from = odd ? b : a, *to = odd ? a : b; SWEEP odd = !odd;"),
        ("", "double *from = t % 2 ? b : a, *to = (t + 1) & 1 ? b : a; SWEEP"),
    ],
    ids=["toggled", "flag", "remainder"],
)
def test_buffers_that_a_number_picks_stay_in_place(start, step):
    code = Optimized(f"""long f(int steps, int n, double *a, double *b) {{
      double *both[2] = {{a, b}}; {start} FOR(t,0,steps) {{ {step.replace("SWEEP", SWEEP)} }} return 0; }}""")
    assert "unrolled by 2" in code.said and "skewed" in code.said
    for steps, n in ((0, 5), (1, 0), (3, 9), (4, 600)):
        code.agrees(steps, n, random(n * n + 1), random(n * n + 2))


def test_pointers_that_are_swapped_in_a_struct_end_up_there():
    code = Optimized(f"""struct grid {{ double *now, *next; }};
    long f(int steps, int n, double *a, double *b, struct grid *g) {{
      g->now = a, g->next = b; __asm__ volatile("" ::: "memory");
      FOR(t,0,steps) {{ double *from = g->now, *to = g->next; {SWEEP} g->now = to, g->next = from; }}
      __asm__ volatile("" ::: "memory");
      long is_back = g->now == a; g->now = g->next = 0;
      return is_back; }}""")
    assert "kept in registers" in code.said and "skewed" in code.said
    for steps, n in ((0, 5), (1, 0), (3, 600), (4, 600)):
        code.agrees(steps, n, random(n * n + 1), random(n * n + 2), np.zeros(2, np.int64))


def test_a_filter_gets_versions_for_the_usual_numbers_of_channels():
    code = Optimized("""long f(int n, int channels, float *in, float *out) {
      FOR(y,0,n-2) FOR(x,0,n-2) FOR(c,0,channels) {
        float s = 0;
        FOR(u,0,3) FOR(v,0,3) s = s * 2 + in[((y + u) * n + x + v) * channels + c];
        out[(y * n + x) * channels + c] = s; }
      return 0; }""")
    assert "3 and 4 channels" in code.said
    for n, channels in ((0, 3), (70, 3), (70, 4), (70, 2)):
        code.agrees(n, channels, *(random(n * n * channels + k).astype(np.float32) for k in (1, 2)))


@pytest.mark.parametrize("length", ["width", "m"])
def test_an_array_of_variable_length_is_allocated_once(length):
    code = Optimized(f"""long f(int n, int m, double *a, double *b, double *c) {{
      const int width = 4;
      FOR(i,0,n) FOR(j,0,n) {{
        double sums[{length}];
        FOR(r,0,{length}) sums[r] = 0;
        FOR(k,0,n) FOR(r,0,{length}) sums[r] += a[(i*{length} + r)*n + k] * b[k*n + j];
        FOR(r,0,{length}) c[(i*{length} + r)*n + j] = sums[r]; }}
      return 0; }}""")
    assert "allocated once" in code.said and "vectorized" in code.said
    for n, m in ((0, 2**30), (1, 1), (37, 4), (33, 9)):
        code.agrees(n, m, *(random(9 * n * n + k) for k in (1, 2, 3)))


@pytest.mark.parametrize(
    "body",
    [
        "FOR(t,0,m) { FOR(i,1,n) b[i] = a[i - 1] + a[i]; double *old = a; a = b; b = old; }",
        "FOR(p,0,n*m) a[p % m * n + p / m] += b[p];",
        "FOR(i,0,n) FOR(j,0,n) a[i*n + j] += *(m & 1 ? &b[j*n + i] : &b[i*n + j]);",
    ],
    ids=["swap", "flat counter", "flag"],
)
def test_the_pass_gives_analysis_an_exact_model(body):
    def is_exact(scop):
        return scop.depth == 2 and all(a.exact for statement in scop.statements for a in statement.accesses)

    program = ps.parse(f"{FOR}void f(int n, int m, double *a, double *b) {{ {body} }}")
    normalized = program.run_passes("normalize")
    assert not any(map(is_exact, program.scops())) and any(map(is_exact, normalized.scops()))
    results = [(random(25), random(26)) for _ in "ab"]
    for each, arrays in zip((program, normalized), results, strict=True):
        each.compile(optimize=False).f(5, 5, *arrays)
    np.testing.assert_equal(*results)
