"""Complex arithmetic, tests that skip zeros, and settings in memory. Each nest runs before and after."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.generating import random
from scop_tests.passes.normalizing import FOR, Optimized

PRODUCT = """long f(int n, T *a, T *b, T *c) {
  FOR(i,0,n) FOR(j,0,n) { T s = 0; FOR(k,0,n) s += a[i*n+k] * b[k*n+j]; c[i*n+j] = s / a[i]; }
  return 0; }"""


@pytest.mark.parametrize(
    ("start", "language", "dtype"),
    [
        ("typedef _Complex double T;", "c", np.float64),
        ('#include <complex>\ntypedef std::complex<float> T; extern "C"', "c++", np.float32),
    ],
    ids=["c", "c++"],
)
def test_complex_products_keep_their_infinities(start, language, dtype):
    code = Optimized(f"{start} {PRODUCT}", language)
    assert "complex arithmetic without branches" in code.said and "vectorized" in code.said
    for n in (0, 1, 37):
        a, b, c = (random(2 * n * n + 2 + k).astype(dtype) for k in range(3))
        code.agrees(n, a, b, c)
        b[:2] = np.inf, np.nan  # The formula gives two NaNs for this, and C an infinity.
        code.agrees(n, a, b, c)


def test_complex_arithmetic_has_exact_dependences():
    [scop] = ps.parse(f"{FOR}typedef _Complex double T; {PRODUCT}").scops()
    assert all(access.exact for statement in scop.statements for access in statement.accesses)
    assert len(scop.dependences().loops) == 3


SKIPPING = """long f(int n, double *a, double *b, double *c) {
  FOR(i,0,n) FOR(k,0,n) { if (a[i*n+k] == 0) continue; FOR(j,0,n) c[i*n+j] += a[i*n+k] * b[k*n+j]; }
  return 0; }"""


def test_zeros_are_skipped_where_the_source_skips_them():
    code = Optimized(SKIPPING)
    assert "skips no inner loop" in code.said and "packed" in code.said
    for n in (0, 1, 41):
        a, b, c = (random(n * n + 1 + k) for k in range(3))
        code.agrees(n, a, b, c)
        a[max(0, n * n - 1)], b[max(0, n * n - 1)] = 0, np.inf
        code.agrees(n, a, b, c)


def test_a_zero_that_the_nest_itself_writes_is_skipped_too():
    code, n = Optimized(SKIPPING), 41
    a, b = np.ones(n * n), np.full(n * n, -1.0)
    b[n:] = np.inf  # The first step clears a row of `a`, so the later ones must not run.
    code.agrees(n, a, b, a)


def test_a_test_of_what_the_nest_writes_is_left_alone():
    assert "skips" not in Optimized(SKIPPING.replace("(a[i*n+k] == 0)", "(c[i*n+k] == 0)")).said


CONFIGURED = """struct options { int n, flipped; };
long f(int m, struct options *o, double *a, double *b, double *c) {
  FOR(i,0,m) FOR(j,0,i) FOR(k,0,o->n) c[i*m+j] += (o->flipped ? a[k*m+i] : a[i*o->n+k]) * b[k*m+j];
  return 0; }"""


def test_a_flag_in_a_struct_gets_versions_and_is_read_only_if_the_source_reads_it():
    code = Optimized(CONFIGURED)
    assert "settings are read once" in code.said and "a version for each value" in code.said
    arrays = [random(2000 + k) for k in range(3)]
    for flipped in (0, 1):
        code.agrees(41, np.array([37, flipped], np.int32), *arrays)
    code.agrees(1, 0, *arrays)
    code.agrees(41, np.array([0], np.int32), *arrays)  # The flag would lie on a page that faults.


def test_a_pilot_never_branches_on_a_test_that_it_has_dropped():
    assert "br i1 poison" not in Optimized(CONFIGURED).text


def test_a_flag_is_found_in_a_function_that_never_returns():
    serving = CONFIGURED.replace("long f", "__attribute__((noinline)) void serve")
    serving = serving.replace("FOR(i,0,m)", "for (;; next()) FOR(i,0,m)").replace("return 0;", "")
    code = Optimized(f"""#include <setjmp.h>
      static jmp_buf end;
      __attribute__((noinline)) void next(void) {{ longjmp(end, 1); }}
      {serving}
      long f(int m, struct options *o, double *a, double *b, double *c) {{
        if (!setjmp(end)) serve(m, o, a, b, c);
        return 0; }}""")
    assert "settings are read once" in code.said
    code.agrees(41, np.array([37, 1], np.int32), *(random(2000 + k) for k in range(3)))


def test_a_flag_that_the_nest_may_write_stays_inside():
    assert "settings" not in Optimized(CONFIGURED.replace("double *c", "int *c")).said


def test_a_float_test_around_an_inner_loop_becomes_a_parameter():
    code = Optimized("""long f(int n, double *a, double *b, double *c) {
      double beta = a[0];
      FOR(i,0,n) {
        if (beta != 1) FOR(j,0,n) c[i*n+j] *= beta;
        FOR(j,0,n) FOR(k,0,n) c[i*n+j] += a[i*n+k] * b[k*n+j]; }
      return 0; }""")
    assert "settings are read once" in code.said and "packed" in code.said and code.versions == 1
    for n, beta in ((0, 1), (41, 1), (41, 0.5)):
        code.agrees(n, np.r_[beta, random(n * n)], random(n * n + 1), random(n * n + 2))
