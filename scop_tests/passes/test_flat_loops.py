"""Loops whose counter is taken apart by `/` and `%`. Each runs before and after."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.analysis.loops import loop_forest
from polyscop.passes.normalize.versions import strides
from scop_tests.generating import random
from scop_tests.passes.normalizing import FOR, Optimized

NESTED = "a loop for each part of the counter"


@pytest.mark.parametrize("index", ["int", "unsigned long"])
def test_a_flat_product_gets_register_tiles(index):
    code = Optimized(f"""long f({index} n, {index} m, double *a, double *b, double *c) {{
      {index} p = 0;
      for (; p < n * m; p++) {{
        {index} i = p / m, j = p - i * m; double s = 0;
        for ({index} k = 0; k < n; k++) s += a[i*n + k] * b[k*m + j];
        c[p] = s; }}
      return p; }}""")
    assert NESTED in code.said and "i unrolled and jammed" in code.said
    for n, m in [(0, 3), (3, 0), (1, 1), (41, 29)]:
        code.agrees(n, m, random(n * n + 1), random(n * m + 2), random(n * m + 1))


@pytest.mark.parametrize(
    "parts",
    [
        "x = p % w, y = p / w % h, c = p / w / h",
        "c = p / (w * h), y = p % (w * h) / w, x = p % w",
        "c = p / (w * h), rest = p - c * w * h, y = rest / w, x = rest - y * w",
    ],
)
@pytest.mark.parametrize("loop", ["for (; p < n; p++) { BODY }", "if (p < n) do { BODY } while (++p < n);"])
def test_a_count_that_is_no_multiple_runs_the_flat_loop(parts, loop):
    body = f"int {parts}; *b++ = a[(y*w + x)*3 + c]; sum = 3 * sum + x + 5 * y + 7 * c;"
    code = Optimized(f"""long f(int n, int h, int w, double *a, double *b) {{
      unsigned long sum = 0; int p = 0; {loop.replace("BODY", body)} return sum + p; }}""")
    assert NESTED in code.said
    for n, h, w in [(0, 0, 0), (-6, 2, -3), (60, 4, 5), (53, 4, 5), (3, 1, 1), (7, 4, 5)]:
        code.agrees(n, h, w, random(60), random(61))


def test_a_periodic_border_is_left_alone():
    code = Optimized("long f(int n, int m, double *a, double *b) { FOR(i,0,n) a[i] = b[i % m]; return 0; }")
    assert NESTED not in code.said


def test_a_python_kernel_needs_no_check_on_the_quotient():
    def outer(a, b, c):
        rows, columns = c.shape
        for p in range(rows * columns):
            c[p // columns, p % columns] = a[p // columns] * b[p % columns]

    a, b, c, kernel = random(5), random(7), np.zeros((5, 7)), ps.jit(outer)
    kernel(a, b, c)
    np.testing.assert_array_equal(c, np.outer(a, b))
    assert NESTED in str(kernel.program(a, b, c).explain())
    with pytest.raises(IndexError):
        kernel(a[:4].copy(), b, c)


def test_a_size_that_a_test_names_is_no_stride():
    source = f"""{FOR}void f(int n, int height, int stride, double *a) {{
      FOR(c,0,n) FOR(y,0,n) if (y*stride < height) a[c*height + y*stride] = 0; }}"""
    [function] = ps.parse(source).select("f")
    assert [stride.name for stride in strides(loop_forest(function).loops[0])] == ["stride"]
