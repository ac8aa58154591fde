"""Nests in which the order of two accesses matters in a way that is easy to overlook."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.schedule.marks import Pack, Parallel, Vectorize, insert_mark
from scop_tests.generating import FALLBACK, OPTIMIZED, generated, random


def assert_same(source, make_arguments):
    program = ps.parse(source, "c")
    assert any(remark.stage == "polyhedral" and remark.applied for remark in program.optimize().remarks)
    ours, theirs = make_arguments(), make_arguments()
    program.compile().f(*ours)
    program.compile(optimize=False).f(*theirs)
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    "between", ["c[i][j] = a[i][j][p];", "if (b[i][j] > 1.5) a[i][j][0] = c[i][j];"], ids=["load", "store"]
)
def test_strided_stores_are_not_joined_past_another_access(between):
    source = f"""void f(int n, int p, double a[n][n][2], double b[n][n], double c[n][n]) {{
      for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) {{ a[i][j][0] = b[i][j] * 2; {between} a[i][j][1] = b[i][j] * 3; }}
    }}"""
    assert_same(source, lambda: (300, 0, random(300, 300, 2), random(300, 300), random(300, 300)))


def test_a_long_loop_beside_a_short_one_reaches_far_elements():
    source = """void f(int n, double *restrict a, double *restrict b, double *restrict c) {
      for (int t = 0; t < 4; t++) {
        for (int j = 0; j < 3; j++) a[j] += b[j] * a[199999];
        for (int j = 1; j < 200000; j++) a[j] = a[j] * 0.5 + a[j - 1] * 0.25;
      }
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) c[j * n + i] += 1;
    }"""
    assert_same(source, lambda: (1000, random(200_000), random(3), random(1_000_000)))


def test_a_product_that_wraps_in_a_bound_also_wraps_in_a_subscript():
    source = """void f(unsigned w, unsigned h, long n, float *restrict a, float *b) {
      unsigned long size = (unsigned short)(w * h);
      for (long c = 0; c < n; c++) {
        long i = 0;
        do a[i * n + c] = b[size + i] + 1; while (++i < (long)size);
      }
    }"""
    code, a, b = generated(source), np.zeros(600, np.float32), random(70_000, dtype=np.float32)
    assert code.run(25, 8, 3, a, b) == OPTIMIZED
    assert code.run(2**13 + 25, 8, 3, a, b) == FALLBACK


def test_a_fixed_load_is_checked_for_all_blocks_that_it_serves():
    source = """void f(int n, int d, const int *t, int *a, int *b) {
      for (int c = 0; c < n; c++) {
        for (int i = 0; i < d && i < t[d > 0 ? d : 0]; i++) b[i * n + c] = 1;
        for (int i = 0; i < n; i++) a[i * n + c] += t[d > 0 ? d : 0] + 1;
      }
    }"""
    code, (t, a, b) = generated(source), (np.zeros(30, np.int32) for _ in range(3))
    assert code.run(5, -1, (t, 2), a, b) == OPTIMIZED
    assert code.run(5, -1, (a, 2), (a, 2), b) == FALLBACK


def test_memory_may_be_reused_for_another_type():
    source = "void f(int n, const float *in, int *out) { for (int i = 0; i < n; i++) out[i] = in[i]; }"
    code, floats = generated(source), random(9, dtype=np.float32)
    assert code.run(9, floats, np.zeros(9, np.int32)) == OPTIMIZED
    assert code.run(9, floats, floats) == FALLBACK


def test_a_store_does_not_hide_what_was_put_in_its_padding():
    [scop] = ps.parse("""void f(int n, long double *a, long double *b) {
      for (int i = 0; i < n; i++) { __builtin_memset(a + i, 7, sizeof *a); a[i] = i; }
      for (int i = 0; i < n; i++) __builtin_memcpy(b + i, a + i, sizeof *a);
    }""").scops()
    flows = [d for d in scop.dependences().per_access if d.kind == "RAW"]
    sources = {source.value.opcode for d in flows for source, _ in d.accesses}
    assert sources == ({"call", "store"} if np.finfo(np.longdouble).nmant == 63 else {"store"})


def test_threads_that_fill_a_panel_share_no_register():
    program = ps.parse("""void f(int n, int m, double alpha, double a[n][m], double *b, double c[n][8]) {
      for (int i = 0; i < n; i++)
        for (int j = 0; j < 8; j++)
          for (int k = 0; k < m; k++) c[i][j] += (alpha * b[2 * j + 8 * k]) * a[i][k];
    }""")
    [scop] = program.scops()
    outer = insert_mark(insert_mark(scop.schedule.get_root().child(0), Pack("MemRef_b")), Parallel())
    schedule = ps.Schedule(scop, insert_mark(outer.child(0), Vectorize(lanes=4, copies=2)).get_schedule())
    ours, theirs = np.zeros((2, 4, 8))
    for c, compiled in (
        (ours, program.compile(schedule, threads=2)),
        (theirs, program.compile(optimize=False)),
    ):
        compiled.f(4, 20_000, 1.5, random(4, 20_000), random(160_016), c)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("call", ["step", "indirectly"])
@pytest.mark.parametrize("optimize", [False, True])
def test_restrict_holds_for_one_step_between_swapped_buffers(call, optimize):
    source = f"""
    static void step(const double *restrict in, double *restrict out, double m[restrict 256][256]) {{
      for (int j = 0; j < 2; j++) out[j] = 1;
      for (int j = 0; j < 256; j++) for (int i = 0; i < 256; i++) out[j] += in[0] * m[i][j];
    }}
    static void indirectly(double *in, double *out, double m[256][256]) {{ step(in, out, m); }}
    void f(int steps, double *in, double *out, double m[restrict 256][256]) {{
      for (int t = 0; t < steps; t++) {{ {call}(in, out, m); double *old = in; in = out; out = old; }}
    }}"""
    a, b = np.ones((2, 256))
    ps.parse(source).compile(optimize=optimize).f(3, a, b, np.ones((256, 256)))
    assert b[0] == 1 + 256 * (1 + 256 * (1 + 256))


def test_a_search_keeps_the_order_of_stores_of_different_types():
    program = ps.parse("""void f(const int *stop, void *memory, long d) {
      int *ints = memory;
      float *floats = (float *)ints + d;
      for (long i = 0; i < 400; i++) { if (stop[i] < 0) break; ints[i] = 1; floats[i] = 2; }
    }""")
    assert any(remark.stage == "vectorize-exits" and remark.applied for remark in program.optimize().remarks)
    memory = np.zeros(500, np.int32)
    program.compile().f(np.zeros(400, np.int32), memory, 1)
    assert (memory[:400] == 1).all()
