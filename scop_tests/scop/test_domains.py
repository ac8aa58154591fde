"""Loops and affine branches give exactly the instances that run."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.scop.models import holds_for, kinds, model, numbers, runs_for

LOOPS = {
    "for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++)": "[i, j] : 0 <= j <= i < n",
    "for (int i = 1; i <= n; i += 3)": "[i] : 0 <= 3i < n",
    "for (int i = n - 1; i >= m; i--)": "[i] : 0 <= i < n - m",
    "for (unsigned long i = n; i-- > 0;)": "[i] : 0 <= i < n",
    "for (unsigned i = 2; i < n; i++)": "[i] : 0 <= i < n - 2",
    "for (unsigned char i = 250; i != 4; i++)": "[i] : 0 <= i < 10",
    "for (int i = 0; i < n && i < m; i++)": "[i] : 0 <= i < n and i < m",
    "for (int i = 0; i < (n > m ? n : m); i++)": "[i] : 0 <= i and (i < n or i < m)",
    "for (int i = 0; i < n / 2; i++)": "[i] : 0 <= 2i < n - 1",
    "for (int i = 0; i < n; i++) if (i % 3 == 1 || i > m)": "[i] : 0 <= i < n and (i mod 3 = 1 or i > m)",
    "for (int i = 0; i < n; i++) if ((unsigned)(i - 2) < 3)": "[i] : 2 <= i < 5 and i < n",
    "for (int i = 0; i < n; i++) if (i == m) break; else": "[i] : 0 <= i < n and (i < m or m < 0)",
    "for (int i = 0; i < n; i++) switch (i & 3) case 0: case 3:": "[i] : 0 <= i < n and (i + 1) mod 4 < 2",
}


@pytest.mark.parametrize("header", LOOPS)
def test_domain(header):
    scop = model(f"void f(int n, int m, double *a) {{ {header} a[i] += 1; }}")
    [statement] = scop.statements
    assert runs_for(scop, statement, LOOPS[header])
    assert ps.validate(scop, 9, 4, numbers(256)).instances


def test_a_loop_that_may_miss_its_bound_is_assumed_to_end():
    scop = model("void f(long n, double *a) { for (long i = 0; i != n; i += 2) a[i] = 0; }")
    assert kinds(scop) == {"bounded"}
    assert [holds_for(scop, n=n) for n in (-2, 0, 5, 6)] == [False, True, False, True]


def test_a_narrow_counter_is_assumed_not_to_wrap():
    scop = model("void f(int n, double *a) { for (unsigned char i = 0; i < n; i++) a[i] = 0; }")
    assert holds_for(scop, n=255) and not holds_for(scop, n=256)


def test_a_narrow_unsigned_parameter_keeps_its_upper_half():
    scop = model("void f(unsigned char n, double *a) { for (int i = 0; i < n; i++) a[i] = 0; }")
    assert ps.validate(scop, 200, numbers(200)).instances == 200


def test_bounds_that_are_computed_in_the_loop_become_parameters():
    scop = model("""void f(int n, int d, int k, double *a) {
        for (int i = 0; i < n / d; i++) for (int j = 0; j < 1 << k; j++) a[j] += i; }""")
    assert [parameter.source_name for parameter in scop.parameters] == ["(n / d)", "(1 << k)"]
    assert ps.validate(scop, 7, 2, 3, numbers(8)).instances == 24


def test_loops_map_their_counters_to_the_variables():
    scop = model("""void f(int n, float a[][64]) {
        for (int row = 1; row < n; row += 2)
            for (int column = 9; column > row; column--) a[row][column] = 0; }""")
    assert [(loop.name, loop.formula) for loop in scop.loops] == [
        ("row", "2 * i0 + 1"),
        ("column", "-i1 + 9"),
    ]
    assert ps.validate(scop, 8, numbers(8, 64, dtype=np.float32)).instances == 20


def test_a_promise_is_part_of_the_model():
    scop = model("""void f(int n, double *a) {
        for (int i = 0; i < n; i++) { __builtin_assume(n <= 8); a[i] = a[i + 8]; } }""")
    assert scop.dependences().war.intersect_params(scop.assumed_context).is_empty()
